"""The rows that a step trains on, and those that it holds out."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from upland.learners.protocol import ByClass, Memory

JOINED_VALUES = 2**25
"""Up to this many values, one joined copy of the rows is worth the faster look-ups."""


class TrainingRows:
    """The rows of several classes, numbered as if joined in the mapping's order.

    A class may come in several parts, so that wide features never have to be copied to join them.
    """

    def __init__(self, parts: Mapping[int, Sequence[Tensor]], held: Tensor) -> None:
        self.parts = [part for class_parts in parts.values() for part in class_parts]
        self.counts = [sum(map(len, class_parts)) for class_parts in parts.values()]
        self.classes = torch.tensor(list(parts)).repeat_interleave(torch.tensor(self.counts))
        self.held = held
        self.width = self.parts[0].shape[1]
        self._ends = torch.tensor([len(part) for part in self.parts]).cumsum(0)

    def take(self, positions: Tensor) -> Tensor:
        """A copy of the rows at `positions`."""
        if len(self.classes) * self.width <= JOINED_VALUES:
            return self._joined.index_select(0, positions)
        rows = torch.empty(len(positions), self.width)
        parts = torch.bucketize(positions, self._ends, right=True)
        from_end = positions - self._ends[parts]
        for row, part, at in zip(rows, parts.tolist(), from_end.tolist(), strict=True):
            row.copy_(self.parts[part][at])
        return rows

    def through(self, module: nn.Module) -> Tensor:
        """The module's outputs for all rows."""
        if len(self.classes) * self.width <= JOINED_VALUES:
            return torch.cat([module(rows) for rows in self._joined.split(4096)])
        return torch.cat([module(part) for part in self.parts])

    @cached_property
    def _joined(self) -> Tensor:
        return torch.cat(self.parts)


def with_memory(new: ByClass, memory: Memory) -> dict[int, list[Tensor]]:
    """All rows of the classes in `new`, the known ones first."""
    return {
        column: [memory.exemplars(column), rows] if column < len(memory) else [rows]
        for column, rows in new.items()
    }
