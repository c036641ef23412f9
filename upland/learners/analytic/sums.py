"""The running sums of `analytic`, in which every class has the same total weight."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from upland.learners.analytic.ridge import add_rows
from upland.learners.exemplars import joined, remaining, without
from upland.learners.outer_sum import OuterSum, Term
from upland.learners.protocol import ByClass, Memory, State

WAITING_ROWS = 512
"""The most rows that wait beside the Gram matrix. Four times as many may while there is none."""

BLOCK_ROWS = 1024

_TENSORS = ("counts", "means", "energies", "waiting", "waiting_columns")


@dataclass(frozen=True)
class Sums:
    """For each class the count, mean h and mean |h|², and the sum over classes of the mean h hᵀ.

    A class's rows are either all in `gram` or all `waiting`. Each method gives new sums.
    """

    expand: Callable[[Tensor], Tensor]
    gram: OuterSum
    counts: Tensor
    means: Tensor
    energies: Tensor
    waiting: Tensor
    waiting_columns: Tensor

    @classmethod
    def load(
        cls, state: State, expand: Callable[[Tensor], Tensor], features: int, width: int
    ) -> Sums:
        gram = OuterSum.load(state, "gram", partial(add_rows, width))
        if "counts" in state:
            return cls(expand, gram, *(state[name] for name in _TENSORS))
        none = torch.zeros(0)
        return cls(
            expand, gram, none, none.view(0, width), none, none.view(0, features), none.long()
        )

    def state(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in _TENSORS} | self.gram.state("gram")

    def rows_of(self, column: int, memory: Memory) -> Tensor | None:
        """All rows of a class, or None if not all of them were kept."""
        rows = self.waiting[self.waiting_columns == column]
        if len(rows) < self.counts[column]:
            rows = memory.exemplars(column)
        return rows if len(rows) == self.counts[column] else None

    def waiting_terms(self) -> Iterator[Term]:
        """The waiting rows, expanded and weighted as they would be in the Gram matrix."""
        blocks = self.waiting.split(BLOCK_ROWS), self.waiting_columns.split(BLOCK_ROWS)
        for rows, columns in zip(*blocks, strict=True):
            expanded = self.expand(rows)
            yield 1, expanded.mul_(self.counts[columns].rsqrt()[:, None].to(expanded.device))

    def folded(self, terms: Iterable[Term] | None = None) -> Sums:
        """With no row waiting. `terms`, if given, stand for those rows."""
        gram = self.gram.folded(terms or self.waiting_terms())
        waiting, columns = self.waiting[:0].clone(), self.waiting_columns[:0].clone()
        return replace(self, gram=gram, waiting=waiting, waiting_columns=columns)

    def select(self, columns: Sequence[int]) -> Sums:
        """Only these classes, in this order. No row of another may be left."""
        chosen, places = torch.tensor(columns).long(), torch.zeros(len(self.counts)).long()
        places[chosen] = torch.arange(len(chosen))
        by_class = {name: getattr(self, name)[chosen] for name in _TENSORS[:3]}
        sums = replace(self, **by_class, waiting_columns=places[self.waiting_columns])
        # With all rows waiting, only rounding errors would be left in the Gram matrix.
        all_wait = sums.counts.sum() == len(sums.waiting)
        return replace(sums, gram=OuterSum(self.gram.add)) if all_wait else sums

    def revised(
        self, added: ByClass, removed: ByClass, dropped: Mapping[int, int | None], memory: Memory
    ) -> tuple[Sums, bool]:
        """With rows added and removed, and classes dropped; and whether that is exact.

        A class's weight depends on its size, so a changed class is taken out and waits afresh. If
        not all its rows were kept, its mean changes exactly and its old scatter not at all. A
        dropped class of that kind may name an heir to its mean.
        """
        sums = self._with_room(max([len(self.counts) - 1, *added]) + 1)
        stays, nothing = torch.ones(len(self.waiting), dtype=torch.bool), self.waiting[:0]
        arriving, sizes, exact = {}, memory.sizes(), True
        terms: list[Iterable[Term]] = []
        for column in {**added, **removed, **dropped}:
            more, less = added.get(column, nothing), removed.get(column, nothing)
            if (waits := self.waiting_columns == column).sum() == sums.counts[column]:
                stays[waits] = remaining(self.waiting[waits], less) & (column not in dropped)
                arriving[column] = more
            elif sizes[column] == sums.counts[column]:
                terms.append(self._leaving(column, memory))
                rows = nothing if column in dropped else without(memory.exemplars(column), less)
                arriving[column] = torch.cat([rows, more])
            elif column in dropped:
                terms.append(sums._dissolve(column, dropped[column]))
                exact = False
            else:
                terms.append(sums._shift(column, self.expand(more), self.expand(less)))
                exact = False
        rows, columns = joined({-1: self.waiting[stays], **arriving})
        columns[: int(stays.sum())] = self.waiting_columns[stays]
        sums = replace(sums, waiting=rows, waiting_columns=columns)
        changed = torch.tensor(list(arriving)).long()
        sums.counts[changed] = columns.bincount(minlength=len(sums.counts))[changed].float()
        if len(rows) > WAITING_ROWS * (4 if self.gram.base is None else 1):
            sums = sums.folded(itertools.chain(*terms, sums._recount(changed, every=True)))
        else:
            list(sums._recount(changed, every=False))
            sums = replace(sums, gram=self.gram.plus(itertools.chain(*terms)))
        return sums.select([c for c in range(len(sums.counts)) if c not in dropped]), exact

    def _leaving(self, column: int, memory: Memory) -> Iterator[Term]:
        rows = memory.exemplars(column)
        yield from ((-1, self.expand(block) / len(rows) ** 0.5) for block in rows.split(BLOCK_ROWS))

    # The methods below fill in the copies that `_with_room` made, before `revised` returns them.

    def _with_room(self, classes: int) -> Sums:
        def padded(known: Tensor) -> Tensor:
            return torch.cat([known, known.new_zeros(classes - len(known), *known.shape[1:])])

        counts, means, energies = map(padded, (self.counts, self.means, self.energies))
        return replace(self, counts=counts, means=means, energies=energies)

    def _recount(self, changed: Tensor, *, every: bool) -> Iterator[Term]:
        """Sum up waiting classes, and give their terms, or `every` class's, from one expansion."""
        self.means[changed], self.energies[changed] = 0, 0
        places = (torch.isin(self.waiting_columns, changed) | every).nonzero()[:, 0]
        for block in places.split(BLOCK_ROWS):
            columns, expanded = self.waiting_columns[block], self.expand(self.waiting[block])
            share = 1 / self.counts[columns].to(expanded.device)
            present = changed[torch.isin(changed, columns)]
            shares = (present[:, None] == columns).to(share.device) * share
            self.means[present] += (shares @ expanded).cpu()
            self.energies[present] += (shares @ expanded.norm(dim=1).square()).cpu()
            yield 1, expanded.mul_(share.sqrt()[:, None])

    def _shift(self, column: int, more: Tensor, less: Tensor) -> list[Term]:
        terms = self._move_mean(column, (more.sum(0) - less.sum(0)).cpu(), len(more) - len(less))
        return [*terms, (1, (more - more.mean(0)).cpu() / self.counts[column].sqrt())]

    def _dissolve(self, column: int, heir: int | None) -> list[Term]:
        count, mean = self.counts[column], self.means[[column]]
        inherited = [] if heir is None else self._move_mean(heir, count * mean[0], int(count))
        return [(-1, mean), *inherited]

    def _move_mean(self, column: int, total: Tensor, rows: int) -> list[Term]:
        before = self.means[[column]]
        total = total + self.counts[column] * before[0]
        self.counts[column] += rows
        self.means[column] = total / self.counts[column]
        return [(-1, before), (1, self.means[[column]])]
