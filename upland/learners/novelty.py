"""Novelty detection: how near an image's features lie to those learned, by whichever learner."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from upland.learners.outer_sum import OuterSum, Term
from upland.learners.protocol import ByClass, Memory, State
from upland.sittings import by_size

ROWS_PER_COLUMN = 4
"""A scatter matrix from fewer rows would only recognise those rows and their near twins."""
MAX_RESIDUAL_ROWS = 2000
"""A `Residual` is made from the exemplars whenever a version is loaded, so they must be few."""
MAX_COLUMNS = 2048
"""Wider features are averaged down to this."""
SHRINKAGE = 0.1
"""What is added to the scatter's diagonal, as a share of that diagonal's mean."""
LONE_SHARE = 0.1
"""If fewer rows are without a twin, they are too few to go by."""
NO_ROW = 0.1
"""A sum of unit rows that is shorter holds only rounding errors."""


class NearestCentroid(nn.Module):
    """The cosine to the nearest class centre."""

    def __init__(self, centres: Tensor) -> None:
        super().__init__()
        self.centres = nn.Buffer(normalize(centres))

    def forward(self, features: Tensor) -> Tensor:
        return (normalize(features) @ self.centres.T).amax(1)


class Residual(nn.Module):
    """Minus the length of what the learned rows cannot account for: a Gaussian process's deviation.

    It is the Mahalanobis length in its dual form, which suits fewer rows than features.
    """

    def __init__(self, rows: Tensor) -> None:
        super().__init__()
        unit, identity = normalize(rows), torch.eye(len(rows))
        lower = torch.linalg.cholesky(unit @ unit.T + SHRINKAGE * identity)
        self._whitening = torch.linalg.solve_triangular(lower, identity, upper=False).T
        self.basis = nn.Buffer(unit.T @ self._whitening)

    def forward(self, features: Tensor) -> Tensor:
        explained = (normalize(features) @ self.basis).square().sum(1)
        return -(1 - explained).clamp_min(0).sqrt()

    def anonymous(self) -> Residual:
        """The same function, from whose principal axes no single row can be read back."""
        turned, (axes, lengths, _) = copy.deepcopy(self), torch.linalg.svd(self.basis, False)
        turned.basis = nn.Buffer(axes * lengths)
        return turned

    def left_out(self, places: Tensor, sittings: Tensor) -> Tensor:
        """Of the rows at `places`, each without its sitting."""
        variances = torch.zeros(len(places))
        for members in by_size(sittings):
            own = self._whitening[places[members]]
            variances[members] = torch.linalg.inv(own @ own.mT).diagonal(dim1=1, dim2=2)
        return -(variances - SHRINKAGE).clamp_min(0).sqrt()


class Mahalanobis(nn.Module):
    """Minus the Mahalanobis length: low along directions that the learned rows seldom take."""

    def __init__(self, scatter: Tensor) -> None:
        super().__init__()
        self.scale, identity = max(1, float(scatter.diagonal().mean())), torch.eye(len(scatter))
        lower = torch.linalg.cholesky(scatter / self.scale + SHRINKAGE * identity)
        self.whitening = nn.Buffer(torch.linalg.solve_triangular(lower, identity, upper=False).T)

    def forward(self, features: Tensor) -> Tensor:
        return -(_narrow_unit(features) @ self.whitening).square().sum(1).sqrt()

    def left_out(self, features: Tensor) -> Tensor:
        near: Tensor = self(features)
        leverage = near.square() / self.scale
        return near / (1 - leverage).clamp_min(0.01).sqrt()


@dataclass(frozen=True)
class Moments:
    """Sums over unit rows: each class's own, and, once there are enough, all outer products."""

    centres: Tensor
    scatter: OuterSum | None = None

    @classmethod
    def load(cls, state: State) -> Moments:
        if not state:
            return cls(torch.zeros(0, 0))
        scatter = OuterSum.load(state, "scatter", _add_outer)
        return cls(state["centres"], None if scatter.base is None else scatter)

    def state(self) -> dict[str, Tensor]:
        return {"centres": self.centres} | (self.scatter.state("scatter") if self.scatter else {})

    def module(self) -> NearestCentroid | Mahalanobis:
        if self.scatter is None:
            return NearestCentroid(self.centres)
        return Mahalanobis(_total(self.scatter))

    def rarity(self) -> Tensor:
        """For each class, about one over the root of its number of rows; at most a half."""
        rarity: Tensor = self.centres.norm(dim=1).clamp_min(4).rsqrt()
        return rarity

    def left_out(
        self, features: Tensor, columns: Tensor, sittings: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The nearness of learned rows as if each had not been learned, and which of them tell.

        A class's only sitting is its centre, and says nothing of how far others would lie from it.
        """
        unit, alone = normalize(features), sittings.bincount()[sittings] == 1
        if self.scatter is not None:  # It takes out single rows, whose twins would flatter them.
            near = Mahalanobis(_total(self.scatter)).left_out(features)
            return near, alone | (alone.float().mean() < LONE_SHARE)
        others = (
            self.centres[columns] - torch.zeros_like(unit).index_add(0, sittings, unit)[sittings]
        )
        cosines, own = unit @ normalize(self.centres).T, (unit * normalize(others)).sum(1)
        near = cosines.scatter(1, columns[:, None], own[:, None]).amax(1)
        return near, others.norm(dim=1) > NO_ROW

    def are_empty(self, columns: Sequence[int]) -> bool:
        return bool((self.centres[list(columns)].norm(dim=1) < NO_ROW).all())

    def with_rows(self, new: ByClass, memory: Memory) -> Moments:
        first, known = next(iter(new.values())), len(self.centres)
        added = first.new_zeros(max(0, max(new) + 1 - known), first.shape[1])
        centres = torch.cat([self.centres.view(known, first.shape[1]), added])
        for column, rows in new.items():
            centres[column] += normalize(rows).sum(0)
        if self.scatter is not None:
            return Moments(centres, self.scatter.plus(_terms(1, new.values())))
        width = _narrow_unit(first[:1]).shape[1]
        if sum(memory.sizes()) + sum(map(len, new.values())) < ROWS_PER_COLUMN * width:
            return Moments(centres)
        every = itertools.chain(map(memory.exemplars, range(len(memory))), new.values())
        return Moments(
            centres, OuterSum(_add_outer, torch.zeros(width, width)).folded(_terms(1, every))
        )

    def without_rows(self, gone: ByClass) -> Moments:
        centres, scatter = self.centres.clone(), self.scatter
        for column, rows in gone.items():
            centres[column] -= normalize(rows).sum(0)
        if scatter is not None:
            total = _total(scatter := scatter.plus(_terms(-1, gone.values())))
            if total.trace().round() < ROWS_PER_COLUMN * len(total):
                scatter = None
        return Moments(centres, scatter)

    def select(self, columns: Sequence[int]) -> Moments:
        return replace(self, centres=self.centres[list(columns)])

    def compacted(self) -> Moments:
        return replace(self, scatter=self.scatter and self.scatter.folded())

    def merged(self, source: int, target: int) -> Moments:
        centres = self.centres.clone()
        centres[target] += centres[source]
        return replace(self, centres=centres)


def _narrow_unit(features: Tensor) -> Tensor:
    if (group := -(-features.shape[1] // MAX_COLUMNS)) > 1:
        features = nn.functional.avg_pool1d(features[:, None], group)[:, 0]
    return normalize(features)


def _terms(sign: float, parts: Iterable[Tensor]) -> Iterator[Term]:
    return ((sign, _narrow_unit(rows)) for rows in parts if len(rows))


def _add_outer(base: Tensor | None, terms: Iterable[Term]) -> Tensor:
    assert base is not None
    total = base.clone()
    for sign, rows in terms:
        total.addmm_(rows.T, rows, alpha=sign)
    return total


def _total(scatter: OuterSum) -> Tensor:
    total = scatter.folded().base
    assert total is not None
    return total
