"""The running sums of `analytic`, in which every class has the same total weight."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from upland.learners.ridge import add_rows

WAITING_ROWS = 512
"""The most rows that wait beside the Gram matrix. Four times as many may while there is none."""

BLOCK_ROWS = 1024


@dataclass
class Sums:
    """For each class the count, mean h and mean |h|², and the sum over classes of the mean h hᵀ.

    A class's rows are either all in `gram` or all `waiting`. A change runs from `begin`,
    which copies what it will alter, to `end`.
    """

    expand: Callable[[Tensor], Tensor]
    counts: Tensor
    means: Tensor
    energies: Tensor
    waiting: Tensor
    waiting_columns: Tensor
    gram: Tensor | None = None
    _leaving: list[Tensor] = field(default_factory=list)
    _corrections: list[tuple[float, Tensor]] = field(default_factory=list)

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def begin(self, classes: int) -> None:
        """Start a change, after which there are at least so many classes."""
        self.counts, self.means, self.energies = (
            torch.cat([known, known.new_zeros(max(0, classes - len(known)), *known.shape[1:])])
            for known in (self.counts, self.means, self.energies)
        )

    def take(self, column: int, exemplars: Callable[[int], Tensor]) -> Tensor | None:
        """Remove a class from the sums and return its rows. None if not all of them were kept."""
        waits = self.waiting_columns == column
        rows = self.waiting[waits]
        if len(rows) < self.counts[column]:
            rows = exemplars(column)
            if len(rows) != self.counts[column]:
                return None
            self._leaving.append(rows)
        elif len(rows):
            self.waiting, self.waiting_columns = self.waiting[~waits], self.waiting_columns[~waits]
        return rows

    def put(self, classes: dict[int, Tensor]) -> None:
        """Add whole classes, each new or just taken."""
        self.waiting = torch.cat([self.waiting, *classes.values()])
        columns = (torch.full((len(rows),), column) for column, rows in classes.items())
        self.waiting_columns = torch.cat([self.waiting_columns, *columns])
        for column, rows in classes.items():
            self.counts[column] = len(rows)

    def shift(self, column: int, added: Tensor, removed: Tensor) -> None:
        """Change a class that cannot be taken: its mean exactly, its old scatter not at all."""
        more, less = self.expand(added).cpu(), self.expand(removed).cpu()
        self._move_mean(column, more.sum(0) - less.sum(0), len(more) - len(less))
        self._corrections.append((1, (more - more.mean(0)) / self.counts[column].sqrt()))

    def dissolve(self, column: int, heir: int | None = None) -> None:
        """Remove the mean of a class that cannot be taken, and perhaps give it to another."""
        self._corrections.append((-1, self.means[[column]]))
        if heir is not None:
            self._move_mean(
                heir, self.counts[column] * self.means[column], int(self.counts[column])
            )

    @property
    def will_fold(self) -> bool:
        """Whether ending this change rewrites the Gram matrix."""
        limit = WAITING_ROWS * (4 if self.gram is None else 1)
        return bool(self._leaving or self._corrections) or len(self.waiting) > limit

    def end(self, dropped: Sequence[int] = (), *, fold: bool = False) -> Tensor:
        """Finish a change. Returns the rows that still wait, expanded and weighted."""
        for column in self.waiting_columns.unique().tolist():
            self.means[column], self.energies[column] = 0, 0
        if fold or self.will_fold:
            self.gram = add_rows(self.gram, self.means.shape[1], self._parts())
            self.waiting, self.waiting_columns = (
                self.waiting[:0].clone(),
                self.waiting_columns[:0].clone(),
            )
            self._leaving, self._corrections = [], []
        weighted = self._weigh(self.waiting, self.waiting_columns)
        kept = torch.ones(len(self.counts), dtype=torch.bool)
        kept[list(dropped)] = False
        self.counts, self.means, self.energies = (
            self.counts[kept],
            self.means[kept],
            self.energies[kept],
        )
        self.waiting_columns = (kept.cumsum(0) - 1)[self.waiting_columns]
        if self.counts.sum() == len(self.waiting):  # Or only rounding errors would be left in it.
            self.gram = None
        return weighted

    def _move_mean(self, column: int, total: Tensor, rows: int) -> None:
        self._corrections.append((-1, self.means[[column]]))
        total = total + self.counts[column] * self.means[column]
        self.counts[column] += rows
        self.means[column] = total / self.counts[column]
        self._corrections.append((1, self.means[[column]]))

    def _parts(self) -> Iterator[tuple[float, Tensor]]:
        yield from self._corrections
        for rows in self._leaving:
            yield from (
                (-1, self.expand(block) / len(rows) ** 0.5) for block in rows.split(BLOCK_ROWS)
            )
        blocks = self.waiting.split(BLOCK_ROWS), self.waiting_columns.split(BLOCK_ROWS)
        yield from ((1, self._weigh(rows, columns)) for rows, columns in zip(*blocks, strict=True))

    def _weigh(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Expand waiting rows, add them to their means, and scale them for the Gram matrix."""
        expanded = self.expand(rows)
        share = 1 / self.counts[columns].to(expanded.device)
        present, places = columns.unique(return_inverse=True)
        shares = (torch.arange(len(present))[:, None] == places).to(share.device) * share
        self.means[present] += (shares @ expanded).cpu()
        self.energies[present] += (shares @ expanded.norm(dim=1).square()).cpu()
        return expanded.mul_(share.sqrt()[:, None])
