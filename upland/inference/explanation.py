"""Why an image got its answer: the learned images nearest to it, and the parts of it that count.

The heat map hides parts of the image (Zeiler and Fergus 2014), so it holds for any backbone and
learner. Each window is also shown alone, which finds evidence that the rest of the image repeats.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from upland.backbones import hardware
from upland.backbones.network import Pixels
from upland.examples import Members
from upland.images import Item, decode
from upland.images.chunks import chunked
from upland.inference.prediction import Explanation, Neighbour, cannot_read
from upland.inference.predictor import Predictor, Snapshot
from upland.progress import progress
from upland.records import Skipped
from upland.storage.history import History, VersionName
from upland.storage.repository import Repository

NEIGHBOURS = 4
"""Of each class."""
CELLS, WINDOW_CELLS = 7, 3
"""Along each side. The windows overlap, and take 50 passes through the backbone."""
GREY = 118


def explain(
    repository: Repository,
    predictor: Predictor,
    item: Item,
    top: int,
    version: VersionName | None,
    *,
    heat_map: bool = True,
) -> Explanation:
    snapshot, (chunk,) = predictor.snapshot(version), chunked([item])
    (answer,) = snapshot.predict(chunk, top)
    if isinstance(answer, Skipped):
        raise cannot_read(answer)
    image = decode(chunk[0].data, snapshot.backbone.spec.size, snapshot.backbone.spec.levels)
    features = _features(snapshot, [image])

    def neighbours(history: History) -> list[Neighbour]:
        classes = history.version(history.entry(snapshot.version)).classes
        return [n for c in answer.top for n in _nearest(c.label, classes[c.label], features)]

    return Explanation(
        **dict(answer),
        version=snapshot.version,
        neighbours=repository.reading(neighbours),
        heat_map=_heat_map(snapshot, image, answer.label).round(3).tolist() if heat_map else [],
    )


def _nearest(label: str, members: Members, features: Tensor) -> Iterator[Neighbour]:
    if members.kept:
        rows = torch.from_numpy(members.exemplars()).split(4096)
        cosines = torch.cat([torch.cosine_similarity(some.float(), features) for some in rows])
        digests, sources = members.digests, members.sources
        for row in cosines.argsort(descending=True, stable=True)[:NEIGHBOURS].tolist():
            yield Neighbour(
                id=digests[row].tobytes().hex(),
                label=label,
                source=sources[row][0],
                similarity=min(1, float(cosines[row])),
            )


@torch.no_grad()
def _heat_map(snapshot: Snapshot, image: Pixels, label: str) -> NDArray[np.float64]:
    """From the learner's own scores, since a probability near 1 would hardly move."""
    total, windows = np.zeros((CELLS, CELLS)), np.zeros((CELLS, CELLS))
    starts = list(itertools.product(range(CELLS - WINDOW_CELLS + 1), repeat=2))
    with progress("Looking for the evidence", len(starts)) as advance:
        for row, column in starts:
            window = np.zeros((CELLS, CELLS), bool)
            window[row : row + WINDOW_CELLS, column : column + WINDOW_CELLS] = True
            inside = np.asarray(Image.fromarray(window).resize(image.shape[1::-1]))[..., None]
            views = [np.where(inside, image, GREY), np.where(inside, GREY, image)]
            scores = snapshot.scorer.scorer(_features(snapshot, views))
            alone, without = scores[:, snapshot.classes.index(label)].tolist()
            total, windows = total + window * (alone - without), windows + window
            advance(1)
    heat = (mean := total / windows) - mean.min()
    return np.asarray(heat / (heat.max() or 1))


def _features(snapshot: Snapshot, images: list[Pixels]) -> Tensor:
    rows = snapshot.backbone.extract(images, hardware.precision(bulk=False))
    return torch.from_numpy(rows).float()
