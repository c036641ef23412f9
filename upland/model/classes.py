"""A version's classes: their names, the images each has learned, and the exemplar memory."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from upland.errors import UplandError
from upland.model.manifest import ClassRecord
from upland.storage.blobs import Blobs, Pages

Digests = NDArray[np.uint8]


@dataclass(frozen=True)
class Members:
    """A class's images. Only the first `len(features)` of them are exemplars."""

    digests: Digests
    sources: list[str]
    features: NDArray[np.float16]

    def __len__(self) -> int:
        return len(self.sources)

    def select(self, rows: NDArray[np.intp]) -> "Members":
        """Rows that are exemplars have to come first."""
        exemplars = rows[rows < len(self.features)]
        return Members(
            self.digests[rows], [self.sources[row] for row in rows], self.features[exemplars]
        )

    def join(self, later: "Members") -> "Members":
        mine, theirs = len(self.features), len(later.features)
        digests = [
            self.digests[:mine],
            later.digests[:theirs],
            self.digests[mine:],
            later.digests[theirs:],
        ]
        sources = (
            self.sources[:mine]
            + later.sources[:theirs]
            + self.sources[mine:]
            + later.sources[theirs:]
        )
        return Members(
            np.concatenate(digests), sources, np.concatenate([self.features, later.features])
        )

    def tensor(self) -> Tensor:
        return torch.from_numpy(self.features).float()


def keys(digests: Digests) -> NDArray[np.void]:
    """Digests as single values, which NumPy can sort and compare."""
    return np.ascontiguousarray(digests).view(f"V{digests.shape[1]}")[:, 0]


class Classes:
    """The class table, which is also the learner's `Memory`. Reads only what is asked for.

    `seen` keeps digests that earlier tables of the same model have read.
    """

    def __init__(
        self, records: Sequence[ClassRecord], blobs: Blobs, seen: dict[Pages, Digests] | None = None
    ) -> None:
        self.records, self._blobs = tuple(records), blobs
        self._seen = {} if seen is None else seen
        self.columns = {record.name: column for column, record in enumerate(records)}

    def __len__(self) -> int:
        return len(self.records)

    def with_records(self, records: Sequence[ClassRecord]) -> "Classes":
        return Classes(records, self._blobs, self._seen)

    def sizes(self) -> list[int]:
        return [record.kept for record in self.records]

    def exemplars(self, column: int, limit: int | None = None) -> Tensor:
        pages = self.records[column].features
        (rows,) = self._blobs.get_arrays([pages[:1] if limit is not None else pages])
        if limit is not None and len(pages) > 1 and limit > len(rows):
            (rows,) = self._blobs.get_arrays([pages[: -(-limit // len(rows))]])
        return torch.from_numpy(rows[:limit]).float()

    def members(self, column: int) -> Members:
        record = self.records[column]
        digests, features = self._blobs.get_arrays([record.digests, record.features])
        return Members(digests, self._blobs.get_texts(record.sources), features)

    def sources(self, column: int) -> list[str]:
        return self._blobs.get_texts(self.records[column].sources)

    def record(self, name: str, members: Members, kept: int | None = None) -> ClassRecord:
        """Store `members`, with at most `kept` exemplars."""
        features = members.features[:kept]
        return ClassRecord(
            name=name,
            images=len(members),
            kept=len(features),
            digests=self._blobs.put_array(members.digests),
            sources=self._blobs.put_texts(members.sources),
            features=self._blobs.put_array(features),
        )

    def find(self, digests: Digests) -> Iterator[tuple[bytes, int, int]]:
        """The digest, column and row of each learned image that is among `digests`."""
        wanted = [record.digests for record in self.records]
        unread = [pages for pages in wanted if pages not in self._seen]
        self._seen.update(zip(unread, self._blobs.get_arrays(unread), strict=True))
        for outdated in self._seen.keys() - set(wanted):
            del self._seen[outdated]
        if not wanted or not len(digests):
            return
        learned = np.concatenate([self._seen[pages] for pages in wanted])
        starts = np.cumsum([0] + [record.images for record in self.records])
        # A table of three-byte prefixes rules out nearly all images without sorting them.
        possible = np.zeros(2**24, bool)
        possible[np.ascontiguousarray(digests).view("<u4")[:, 0] >> 8] = True
        exact = set(keys(digests).tolist())
        for place in np.flatnonzero(possible[learned.view("<u4")[:, 0] >> 8]):
            if (digest := learned[place].tobytes()) in exact:
                column = int(np.searchsorted(starts, place, side="right")) - 1
                yield digest, column, int(place - starts[column])

    def column(self, name: str) -> int:
        if name not in self.columns:
            close = difflib.get_close_matches(name, self.columns, n=1)
            remedy = f"did you mean {close[0]!r}?" if close else "`upland status` lists them"
            raise UplandError(f"the model has no class {name!r}; {remedy}")
        return self.columns[name]


def refuse_near_twins(known: Sequence[str], arriving: Sequence[str]) -> None:
    """Names that differ only in case or spacing are nearly always one class, mistyped."""
    spelled: dict[str, str] = {}
    for name in [*known, *arriving]:
        if (first := spelled.setdefault(" ".join(name.casefold().split()), name)) != name:
            raise UplandError(
                f"class {name!r} differs from {first!r} only in case or spacing; "
                f"spell it {first!r}, or give it a clearly different name"
            )
