"""Which rows an exemplar memory keeps."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from upland.examples import (
    NO_IMAGES,
    Examples,
    Fingerprints,
    Members,
    as_bytes,
    fingerprints,
    videos,
)

Selection = Literal["random", "herding"]


def quota(available: Sequence[int], bound: int | None) -> list[int]:
    """How many rows each class keeps: equal shares of `bound`, with what small classes leave over.

    >>> quota([2, 50, 50], 20)
    [2, 9, 9]
    """
    if bound is None:
        return list(available)
    kept = [0] * len(available)
    for served, column in enumerate(sorted(range(len(available)), key=available.__getitem__)):
        kept[column] = min(available[column], bound // (len(available) - served))
        bound -= kept[column]
    return kept


def ranked(examples: Examples, selection: Selection, keep: int, seed: int) -> Examples:
    """So that any prefix of up to `keep` stands for them all, whatever order they came in."""
    lots = [_lot(digest, seed) for digest in as_bytes(examples.digests)]
    examples = examples.select(np.argsort(lots, stable=True))
    if selection == "random":
        return examples
    return examples.select(herd(torch.from_numpy(examples.features), keep).numpy())


def herd(features: Tensor, keep: int) -> Tensor:
    """Herding (Rebuffi et al. 2017): an order of the rows, at a cost of keep x rows x width.

    The next row is the one that brings the mean of those taken closest to the mean of all.
    """
    unit = normalize(features.float())
    mean, taken = unit.mean(0), []
    lacking, used = mean.clone(), torch.zeros(len(unit), dtype=torch.bool)
    for _ in range(min(keep, len(unit))):
        best = int((unit @ lacking).masked_fill(used, -torch.inf).argmax())
        taken.append(best)
        used[best] = True
        lacking += mean - unit[best]
    return torch.cat([torch.tensor(taken, dtype=torch.long), (~used).nonzero()[:, 0]])


def mingled(known: Examples, new: Examples, keep: int, seed: int) -> Examples:
    """Both ranked sets as one, for a memory that will keep only the first `keep`.

    Each gets places in proportion to its images, by systematic sampling. The new ones get at least
    one, or a large class would never hear of a few.
    """
    start = _lot(as_bytes(new.digests)[0], seed + 1)
    turns = (np.arange(known.kept) + 0.5) / known.images, (np.arange(new.kept) + start) / new.images
    order = np.argsort(np.concatenate(turns), stable=True)
    if keep and new.kept and (first := int(np.argmax(order == known.kept))) >= keep:
        order[keep - 1 : first + 1] = np.roll(order[keep - 1 : first + 1], 1)
    both = known.join(new)
    return both.select(np.concatenate([order, np.arange(both.kept, both.images)]))


def _lot(digest: bytes, seed: int) -> float:
    """A number from 0 to 1 that only the image and the seed decide."""
    drawn = hashlib.sha256((seed % 2**32).to_bytes(4) + digest).digest()
    return int.from_bytes(drawn[:8]) / 2**64


def joined(rows: Mapping[int, Tensor]) -> tuple[Tensor, Tensor]:
    """All rows in one matrix, and the column of each."""
    columns = [torch.full((len(part),), column) for column, part in rows.items()]
    return torch.cat(list(rows.values())), torch.cat(columns)


def remaining(rows: Tensor, gone: Tensor) -> Tensor:
    """Marks `rows`, but for one equal row for each of `gone`."""
    kept = torch.ones(len(rows), dtype=torch.bool)
    left = Counter(row.tobytes() for row in gone.numpy())
    for place, row in enumerate(rows.numpy() if left else ()):
        if left[row.tobytes()]:
            left[row.tobytes()] -= 1
            kept[place] = False
    return kept


def without(rows: Tensor, gone: Tensor) -> Tensor:
    return rows[remaining(rows, gone)] if len(gone) else rows


class ClassMemory:
    """The `Memory` of some classes. It reads only what is asked for."""

    def __init__(self, classes: Iterable[Members], trained: Fingerprints = NO_IMAGES) -> None:
        self._classes, self._trained = list(classes), trained

    def __len__(self) -> int:
        return len(self._classes)

    def sizes(self) -> list[int]:
        return [members.kept for members in self._classes]

    def exemplars(self, column: int, limit: int | None = None) -> Tensor:
        return torch.from_numpy(self._classes[column].exemplars(limit)).float()

    def videos(self, column: int, limit: int) -> NDArray[np.int64]:
        return videos(self._classes[column].digests[:limit])

    def trained_on(self, column: int, limit: int) -> Tensor:
        """Marks those of a class's first rows that the backbone was trained on."""
        if not len(self._trained):
            return torch.zeros(limit, dtype=torch.bool)
        prints = fingerprints(self._classes[column].digests[:limit])
        return torch.from_numpy(np.isin(prints, self._trained))


@dataclass
class Rows:
    """The `Memory` of bare matrices, one a class."""

    classes: list[Tensor] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.classes)

    def sizes(self) -> list[int]:
        return [len(rows) for rows in self.classes]

    def exemplars(self, column: int, limit: int | None = None) -> Tensor:
        return self.classes[column][:limit]
