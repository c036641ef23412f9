"""Values stored under their own digest, so that versions share what they have in common."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from upland.errors import StoreError
from upland.records import content_key
from upland.storage.store import Store

PAGE_BYTES = 255 * 1024
"""With its header a page stays under 256 KiB. Redis's allocator would round more up to 320."""

Pages = tuple[str, ...]
"""The digests of a long value's parts."""


class Missing(StoreError):
    """A blob is gone: the version was pruned while it was being read, or the store is damaged."""


def cuts_by_content(lots: NDArray[np.uint32], rows: int) -> list[int]:
    """Where pages of about so many rows end, given a random number that goes with each row.

    A row that comes or goes then changes its own page, and does not shift all later ones.
    """
    ends: list[int] = (np.flatnonzero(lots[:-1] % max(1, rows) == 0) + 1).tolist()
    return ends


class Blobs:
    """Reads from a store, and gathers what is to be written to it by the next commit.

    `parsed` remembers what pages stand for. Being named by their content, they cannot go stale.
    """

    def __init__(self, store: Store) -> None:
        self.store = store
        self.unsaved: dict[str, bytes] = {}
        self.parsed: dict[tuple[str, Pages], Any] = {}

    def fork(self) -> Blobs:
        """A copy, to gather a change in."""
        fork = Blobs(self.store)
        fork.unsaved, fork.parsed = dict(self.unsaved), dict(self.parsed)
        return fork

    def remembered[Parsed](
        self, kind: str, values: Sequence[Pages], read: Callable[[list[Pages]], Iterable[Parsed]]
    ) -> list[Parsed]:
        """Has `read` fetch, all at once, only those values that it has not before."""
        if unread := [pages for pages in values if (kind, pages) not in self.parsed]:
            self.parsed.update(zip([(kind, pages) for pages in unread], read(unread), strict=True))
        return [self.parsed[kind, pages] for pages in values]

    def put(self, data: bytes) -> str:
        self.unsaved[key := content_key(data)] = data
        return key

    def get(self, keys: Sequence[str]) -> list[bytes]:
        found = {key: self.unsaved[key] for key in keys if key in self.unsaved}
        stored = [key for key in keys if key not in found]
        # A commit reads its blobs through here, while it holds the store's lock.
        values = self.store.get("blobs", stored) if stored else []
        for key, data in zip(stored, values, strict=True):
            if not isinstance(data, bytes) or content_key(data) != key:
                raise Missing(f"{self.store} is damaged (part {key} is lost); restore a copy")
            found[key] = data
        return [found[key] for key in keys]

    def put_array(self, array: NDArray[Any], cuts: Sequence[int] | None = None) -> Pages:
        """Store an array as safetensors files of whole rows: of even size, or ending at `cuts`."""
        if cuts is None and array.ndim:
            rows = max(1, PAGE_BYTES * len(array) // max(1, array.nbytes))
            cuts = range(rows, len(array), rows)
        pages = np.split(array, cuts) if cuts else [array]
        return tuple(
            self.put(safetensors.numpy.save({"rows": np.asarray(page, order="C")}))
            for page in pages
        )

    def get_arrays(self, arrays: Sequence[Pages]) -> list[NDArray[Any]]:
        """Several arrays in one round trip."""
        files = iter(self.get([key for pages in arrays for key in pages]))
        parts = ([safetensors.numpy.load(next(files))["rows"] for _ in pages] for pages in arrays)
        return [np.concatenate(part) if part[0].ndim else part[0].copy() for part in parts]

    def put_list(self, values: Sequence[Any], cuts: Sequence[int]) -> Pages:
        spans = itertools.pairwise([0, *cuts, len(values)]) if values else ()
        return tuple(self.put(json.dumps(values[a:b]).encode()) for a, b in spans)

    def get_list(self, pages: Pages) -> list[Any]:
        return [value for page in self.get(pages) for value in json.loads(page)]


class StoredBlobs(Mapping[str, bytes]):
    """Some blobs of a store, fetched one at a time so that a copy never holds them all."""

    def __init__(self, blobs: Blobs, keys: set[str]) -> None:
        self._blobs, self._keys = blobs, keys

    def __getitem__(self, key: str) -> bytes:
        return self._blobs.get([key])[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
