"""Groups of images that look alike, without being told how many there are."""

import torch
from torch import Tensor

from upland.curation.similarity import BLOCK_ROWS, sample

LEAST_COSINE = 0.25
"""Two groups are joined if that is the mean cosine between their images (average linkage)."""
LINKED_ROWS = 4000
"""Linkage is quadratic, so of more images the rest join the group that they are most like."""


def groups(points: Tensor) -> list[Tensor]:
    """The rows of each group, largest first. Many have only one."""
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import squareform

    if len(points) < 2:
        return [*torch.arange(len(points))[:, None]]
    linked = points[chosen := sample(len(points), LINKED_ROWS)]
    distances = squareform((1 - linked @ linked.T).clamp_min(0).numpy(), checks=False)
    flat = hierarchy.fcluster(hierarchy.linkage(distances, "average"), 1 - LEAST_COSINE, "distance")
    own = torch.from_numpy(flat).long() - 1
    sums = torch.zeros(int(own.max()) + 1, points.shape[1]).index_add(0, own, linked)
    means = sums / own.bincount()[:, None]
    numbers = torch.cat([(rows @ means.T).argmax(1) for rows in points.split(BLOCK_ROWS)])
    numbers[chosen] = own
    each = numbers.argsort(stable=True).split(numbers.bincount().tolist())
    return sorted(each, key=lambda rows: (-len(rows), int(rows[0])))
