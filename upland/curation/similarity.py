"""How alike images are, judged among themselves and without labels."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

AXES, ROWS_PER_AXIS, FITTING_ROWS = 256, 4, 2000
WHITENING = 0.6
"""Each axis is divided by this power of its deviation, or the few largest would decide all."""
NEIGHBOURS = 6
BLOCK_ROWS = 1024

TWIN_SHARE, LEAST_SPREAD = 0.1, 0.1
"""Near twins are within this share of the usual distance between two images; which counts as no
less than that, since all the images might be twins."""


@dataclass(frozen=True)
class Space:
    """The principal axes of some features."""

    centre: Tensor
    axes: Tensor
    deviations: Tensor

    @classmethod
    def of(cls, features: Tensor) -> Space:
        unit = normalize(features[sample(len(features), FITTING_ROWS)].float())
        centred = unit - unit.mean(0)
        variances, vectors = torch.linalg.eigh(centred @ centred.T)
        count = min(AXES, max(len(unit) // ROWS_PER_AXIS, 8), *unit.shape)
        deviations = variances[-count:].clamp_min(1e-4).sqrt()
        return cls(unit.mean(0), centred.T @ vectors[:, -count:] / deviations, deviations)

    @property
    def twin_cosine(self) -> float:
        """Of whole features. Copies of a picture reach it, and so may the frames of a burst."""
        return 1 - TWIN_SHARE * max(LEAST_SPREAD, 1 - float(self.centre.square().sum()))

    def points(self, features: Tensor) -> Tensor:
        """Short unit rows."""
        axes = self.axes / self.deviations**WHITENING
        blocks = (normalize(rows.float()) for rows in features.split(BLOCK_ROWS))
        return torch.cat([normalize((unit - self.centre) @ axes) for unit in blocks])


def sample(rows: int, most: int) -> Tensor:
    """Always the same."""
    return torch.randperm(rows, generator=torch.Generator().manual_seed(0))[:most].sort().values


def nearest(points: Tensor, among: Tensor, count: int = 1 + NEIGHBOURS) -> Tensor:
    """For each point, the rows of `among` with the highest cosine."""
    blocks = points.split(BLOCK_ROWS)
    return torch.cat([(rows @ among.T).topk(min(count, len(among))).indices for rows in blocks])


def smoothed(points: Tensor, among: Tensor, neighbours: Tensor) -> Tensor:
    """Halfway to their neighbours' mean, which keeps what a kind shares and drops the accidents."""
    means = torch.cat([among[rows].mean(1) for rows in neighbours.split(BLOCK_ROWS)])
    return normalize(points + normalize(means))


def in_blocks(classes: Iterable[Tensor], rows: int = BLOCK_ROWS) -> Iterable[Tensor]:
    """The same rows in blocks of about one size, however large or small the classes are."""
    waiting: list[Tensor] = []
    for part in (part for features in classes for part in features.split(rows) if len(part)):
        waiting.append(part)
        if sum(map(len, waiting)) >= rows:
            yield torch.cat(waiting)
            waiting = []
    if waiting:
        yield torch.cat(waiting)
