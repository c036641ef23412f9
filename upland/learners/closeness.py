"""How close an image's features lie to those that were learned, whichever learner learned them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from upland.learners.protocol import ByClass, Memory

ROWS_PER_COLUMN = 4
"""A scatter matrix from fewer rows would only recognise those rows and their near twins."""
MAX_COLUMNS = 2048
"""Wider features are averaged down to this."""
SHRINKAGE = 0.1
"""What is added to the scatter's diagonal, as a share of that diagonal's mean."""
NO_ROW = 0.1
"""A sum of unit rows that is shorter holds only rounding errors."""


class ToNearestCentre(nn.Module):
    """The cosine to the nearest class centre."""

    def __init__(self, centres: Tensor) -> None:
        super().__init__()
        self.centres = nn.Buffer(normalize(centres))

    def forward(self, features: Tensor) -> Tensor:
        return (normalize(features) @ self.centres.T).amax(1)


class ToAllRows(nn.Module):
    """Minus the Mahalanobis length: low along directions that the learned rows seldom take."""

    def __init__(self, scatter: Tensor) -> None:
        super().__init__()
        self.scale, identity = max(1, float(scatter.diagonal().mean())), torch.eye(len(scatter))
        lower = torch.linalg.cholesky(scatter / self.scale + SHRINKAGE * identity)
        self.whitening = nn.Buffer(torch.linalg.solve_triangular(lower, identity, upper=False).T)

    def forward(self, features: Tensor) -> Tensor:
        return -(_narrow_unit(features) @ self.whitening).square().sum(1).sqrt()

    def left_out(self, features: Tensor) -> Tensor:
        closeness: Tensor = self(features)
        leverage = closeness.square() / self.scale
        return closeness / (1 - leverage).clamp_min(0.01).sqrt()


@dataclass(frozen=True)
class Closeness:
    """Sums over unit rows: each class's own, and, once there are enough, all outer products."""

    centres: Tensor
    scatter: Tensor | None = None

    def module(self) -> ToNearestCentre | ToAllRows:
        return ToNearestCentre(self.centres) if self.scatter is None else ToAllRows(self.scatter)

    def rarity(self) -> Tensor:
        """For each class, about one over the root of its number of rows; at most a half."""
        rarity: Tensor = self.centres.norm(dim=1).clamp_min(4).rsqrt()
        return rarity

    def left_out(self, features: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """The closeness of learned rows as if each had not been learned, and which of them tell.

        A class's only row is its centre, and says nothing of how far others would lie from that.
        """
        if self.scatter is not None:
            return ToAllRows(self.scatter).left_out(features), torch.ones_like(columns).bool()
        unit = normalize(features)
        cosines, others = unit @ normalize(self.centres).T, self.centres[columns] - unit
        own = (unit * normalize(others)).sum(1)
        near = cosines.scatter(1, columns[:, None], own[:, None]).amax(1)
        return near, others.norm(dim=1) > NO_ROW

    def are_empty(self, columns: Sequence[int]) -> bool:
        return bool((self.centres[list(columns)].norm(dim=1) < NO_ROW).all())

    def with_rows(self, new: ByClass, memory: Memory) -> "Closeness":
        first, known = next(iter(new.values())), len(self.centres)
        added = first.new_zeros(max(0, max(new) + 1 - known), first.shape[1])
        centres = torch.cat([self.centres.view(known, first.shape[1]), added])
        for column, rows in new.items():
            centres[column] += normalize(rows).sum(0)
        if self.scatter is not None:
            return Closeness(centres, _scatter(new.values(), self.scatter.clone()))
        width = _narrow_unit(first[:1]).shape[1]
        if sum(memory.sizes()) + sum(map(len, new.values())) < ROWS_PER_COLUMN * width:
            return Closeness(centres)
        scatter = _scatter(map(memory.exemplars, range(len(memory))), torch.zeros(width, width))
        return Closeness(centres, _scatter(new.values(), scatter))

    def without_rows(self, gone: ByClass) -> "Closeness":
        centres, scatter = self.centres.clone(), self.scatter
        for column, rows in gone.items():
            centres[column] -= normalize(rows).sum(0)
        if scatter is not None:
            scatter = _scatter(gone.values(), -scatter).neg_()
            if scatter.trace().round() < ROWS_PER_COLUMN * len(scatter):
                scatter = None
        return Closeness(centres, scatter)

    def merged(self, source: int, target: int) -> "Closeness":
        centres = self.centres.clone()
        centres[target] += centres[source]
        return replace(self, centres=centres)


def _narrow_unit(features: Tensor) -> Tensor:
    if (group := -(-features.shape[1] // MAX_COLUMNS)) > 1:
        features = nn.functional.avg_pool1d(features[:, None], group)[:, 0]
    return normalize(features)


def _scatter(parts: Iterable[Tensor], start: Tensor) -> Tensor:
    for unit in map(_narrow_unit, filter(len, parts)):
        start.addmm_(unit.T, unit)
    return start
