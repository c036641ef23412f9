"""Finding the photos that come from one sitting, so that they can be held out together.

Held out alone, such a photo is recognised by its twins, far more easily than later ones will be.
"""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

RIVAL_SHARE, USUAL_SHARE = 0.55, 0.72
"""Twins are of one class, and within these shares of two distances: that from each of them to the
nearest image of another class, and the usual one inside a class."""

MAX_ROWS = 64
"""A longer chain is cut at its weakest links. Among thousands of images, chains arise by chance."""

BLOCK_ROWS = 1024


def sittings(features: Tensor, columns: Tensor, videos: NDArray[np.int64] | None = None) -> Tensor:
    """For each row, the first row of its sitting: of the chain of twins that it belongs to.

    A class of several rows has at least two sittings, so that any of them can be held out.
    Where that allows, the frames of one of the `videos` share a sitting.
    A row that is no frame has -1 there.
    """
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    unit, found = normalize(features.float()), torch.arange(len(columns))
    classes = [(columns == column).nonzero()[:, 0] for column in columns.unique()]
    if not (classes := [rows for rows in classes if len(rows) > 2]):
        return found
    usual = torch.stack([_mean_distance(unit[rows]) for rows in classes]).mean().clamp_min(1e-6)
    reach = _distance_to_rivals(unit, columns).clamp_min(1e-6).sqrt()
    for rows in classes:
        limit = (RIVAL_SHARE * reach[rows, None] * reach[rows]).clamp_max(USUAL_SHARE * usual)
        apart = (1 - unit[rows] @ unit[rows].T).clamp_min(0) / limit
        tree = hierarchy.linkage(squareform(apart.numpy(), checks=False), "single")
        links = np.where(tree[:, 3] <= min(len(rows) - 1, MAX_ROWS), tree[:, 2], np.inf)
        own = torch.from_numpy(hierarchy.fcluster(tree, 1, "monocrit", monocrit=links))
        if videos is not None:
            own = _joined_by_video(own, torch.from_numpy(videos)[rows])
        found[rows] = rows[(own[:, None] == own).byte().argmax(1)]
    return found


def by_size(sittings: Tensor) -> Iterator[Tensor]:
    """The rows of all sittings of one size, as a matrix with a sitting a line; for each size."""
    order = sittings.argsort(stable=True)
    sizes = sittings.bincount()[sittings[order]]
    return (order[sizes == size].view(-1, size) for size in sizes.unique().tolist())


def _joined_by_video(own: Tensor, videos: Tensor) -> Tensor:
    """Twins in two videos do not join those, or a class's videos could all become one sitting."""
    joined = torch.where(videos >= 0, -1 - videos, own)
    return joined if len(joined.unique()) > 1 else own


def _mean_distance(unit: Tensor) -> Tensor:
    rows = len(unit)
    return 1 - (unit.sum(0).square().sum() - rows) / (rows * (rows - 1))


def _distance_to_rivals(unit: Tensor, columns: Tensor) -> Tensor:
    blocks = zip(unit.split(BLOCK_ROWS), columns.split(BLOCK_ROWS), strict=True)
    return torch.cat(
        [
            1 - (rows @ unit.T).masked_fill(own[:, None] == columns, -1).amax(1)
            for rows, own in blocks
        ]
    )
