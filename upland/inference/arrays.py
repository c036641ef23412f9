"""Features and probabilities for users' own code: a row an image, in the images' order."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upland.backbones.cache import FeatureCache
from upland.backbones.extraction import extract_all, overlapped
from upland.errors import UsageError
from upland.images import Item
from upland.images.chunks import chunked
from upland.inference.prediction import cannot_read
from upland.inference.predictor import Snapshot
from upland.progress import progress
from upland.records import Skipped

Matrix = NDArray[np.float32]


def embed(snapshot: Snapshot, items: Sequence[Item]) -> Matrix:
    parts = extract_all(items, snapshot.backbone, bulk=False)
    return _joined(((part.features, part.skipped) for part in parts), len(items))


def probabilities(snapshot: Snapshot, items: Sequence[Item]) -> Matrix:
    parts = overlapped(partial(snapshot.classify, cache=FeatureCache()), chunked(items))
    with progress("Predicting", len(items)) as advance:

        def counted() -> Iterable[tuple[Matrix, Collection[Skipped]]]:
            for part in parts:
                advance(len(part.probabilities))
                yield part.probabilities, part.skipped.values()

        return _joined(counted(), len(items))


def _joined(parts: Iterable[tuple[NDArray[Any], Collection[Skipped]]], images: int) -> Matrix:
    """Filled in place, since joining the parts at the end would take twice the memory."""
    whole, filled = None, 0
    for rows, skipped in parts:
        for image in skipped:
            raise cannot_read(image)
        whole = np.empty((images, rows.shape[1]), np.float32) if whole is None else whole
        whole[filled : filled + len(rows)] = rows
        filled += len(rows)
    if whole is None:
        raise UsageError("the list of images is empty; give at least one")
    return whole
