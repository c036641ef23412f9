"""A large sum of outer products, which a small step need not store again."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from upland.learners.protocol import State

PENDING_ROWS = 512

Term = tuple[float, Tensor]
"""Stands for sign x rowsᵀ rows."""


@dataclass(frozen=True)
class OuterSum:
    """`base`, plus the terms that are pending beside it. Versions share the base until it folds."""

    add: Callable[[Tensor | None, Iterable[Term]], Tensor]
    """Gives a new base from an old one and some terms."""
    base: Tensor | None = None
    rows: Tensor | None = None
    signs: Tensor | None = None

    @classmethod
    def load(
        cls, state: State, name: str, add: Callable[[Tensor | None, Iterable[Term]], Tensor]
    ) -> OuterSum:
        return cls(add, *(state.get(name + part) for part in ("", "_rows", "_signs")))

    def state(self, name: str) -> dict[str, Tensor]:
        parts = {"": self.base, "_rows": self.rows, "_signs": self.signs}
        return {name + part: tensor for part, tensor in parts.items() if tensor is not None}

    def plus(self, terms: Iterable[Term]) -> OuterSum:
        """Many terms are folded in as they come, so they need not fit in memory."""
        rows, signs, terms = self.rows, self.signs, iter(terms)
        for sign, more in terms:
            if self.base is None or len(more) + (0 if rows is None else len(rows)) > PENDING_ROWS:
                pending = replace(self, rows=rows, signs=signs)
                return pending.folded(itertools.chain([(sign, more)], terms))
            more, more_signs = more.cpu(), torch.full((len(more),), float(sign))
            rows = more if rows is None else torch.cat([rows, more])
            signs = more_signs if signs is None else torch.cat([signs, more_signs])
        return replace(self, rows=rows, signs=signs)

    def folded(self, terms: Iterable[Term] | None = None) -> OuterSum:
        """The same sum, plus any `terms`, with nothing pending."""
        if terms is None and self.rows is None:
            return self
        return OuterSum(
            self.add, self.add(self.base, itertools.chain(self._pending(), terms or ()))
        )

    def _pending(self) -> Iterator[Term]:
        if self.rows is not None and self.signs is not None:
            yield from ((sign, self.rows[self.signs == sign]) for sign in (1, -1))
