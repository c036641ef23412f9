"""Images that are nearly the same, and yet in different classes."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import normalize

from upland.curation.labels import Place
from upland.curation.similarity import BLOCK_ROWS, FITTING_ROWS, Space, in_blocks
from upland.examples import Members
from upland.learners.exemplars import quota
from upland.progress import progress

SHORT_COSINE = 0.6
"""Between the short rows of `Space`. Pairs that reach it are compared by their whole features."""


def near_duplicates(classes: Sequence[Members]) -> list[tuple[float, Place, Place]]:
    """Each exemplar with its closest twin in a later class, if it has one; closest first."""
    sizes = [members.kept for members in classes]
    some = zip(classes, quota(sizes, FITTING_ROWS), strict=True)
    space = Space.of(torch.from_numpy(np.concatenate([m.exemplars(n) for m, n in some if n])))
    every = (torch.from_numpy(members.exemplars()) for members in classes)
    points = torch.cat([space.points(block) for block in in_blocks(every)])
    columns = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    pairs = set()
    with progress("Looking for duplicates", len(points)) as advance:
        for rows in torch.arange(len(points)).split(BLOCK_ROWS):
            # Only later classes, so that each pair is met once.
            start = int(torch.searchsorted(columns, columns[rows[0]], right=True))
            if start < len(points):
                cosines = points[rows] @ points[start:].T
                best = cosines.masked_fill_(columns[rows, None] >= columns[start:], -1).max(1)
                close = torch.stack([rows, start + best.indices], 1)[best.values > SHORT_COSINE]
                pairs |= set(map(tuple, close.tolist()))
            advance(len(rows))

    wanted, firsts = {row for pair in pairs for row in pair}, np.cumsum([0, *sizes])
    whole: dict[Place, torch.Tensor] = {}
    places = {row: (int(columns[row]), row - int(firsts[columns[row]])) for row in sorted(wanted)}
    for column, own in itertools.groupby(places.values(), key=lambda place: place[0]):
        features = torch.from_numpy(classes[column].exemplars())
        whole |= {place: normalize(features[place[1]].float(), dim=0).half() for place in own}
    found = (
        (min(1, float(whole[places[a]].float() @ whole[places[b]].float())), places[a], places[b])
        for a, b in pairs
    )
    return sorted((pair for pair in found if pair[0] > space.twin_cosine), reverse=True)
