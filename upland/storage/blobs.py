"""Values stored under their own digest, so that versions share what they have in common."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from upland.errors import UplandError
from upland.storage.store import Store

PAGE_BYTES = 255 * 1024
"""With its header a page stays under 256 KiB. Redis's allocator would round more up to 320."""
PAGE_TEXTS = 2048

Pages = tuple[str, ...]
"""The digests of a long value's parts. Appending to the value changes only the last of them."""


class Missing(UplandError):
    """A blob is gone: the version was pruned while it was being read, or the store is damaged."""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


class Blobs:
    """Reads from a store, and gathers what is to be written to it by the next commit."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.unsaved: dict[str, bytes] = {}

    def put(self, data: bytes) -> str:
        self.unsaved[key := digest(data)] = data
        return key

    def get(self, keys: Sequence[str]) -> list[bytes]:
        found = {key: self.unsaved[key] for key in keys if key in self.unsaved}
        stored = [key for key in keys if key not in found]
        # A commit reads its blobs through here, while it holds the store's lock.
        values = self.store.get("blobs", stored) if stored else []
        for key, data in zip(stored, values, strict=True):
            if not isinstance(data, bytes) or digest(data) != key:
                raise Missing(f"{self.store} is damaged (part {key} is lost); restore a copy")
            found[key] = data
        return [found[key] for key in keys]

    def put_array(self, array: NDArray[Any]) -> Pages:
        """Store an array as safetensors files of whole rows."""
        rows = max(1, PAGE_BYTES * len(array) // max(1, array.nbytes)) if array.ndim else 0
        pages = np.split(array, range(rows, len(array), rows)) if rows else [array]
        return tuple(
            self.put(safetensors.numpy.save({"rows": np.asarray(page, order="C")}))
            for page in pages
        )

    def get_arrays(self, arrays: Sequence[Pages]) -> list[NDArray[Any]]:
        """Several arrays in one round trip."""
        files = iter(self.get([key for pages in arrays for key in pages]))
        parts = ([safetensors.numpy.load(next(files))["rows"] for _ in pages] for pages in arrays)
        return [np.concatenate(part) if part[0].ndim else part[0].copy() for part in parts]

    def put_texts(self, texts: Sequence[str]) -> Pages:
        starts = range(0, len(texts), PAGE_TEXTS)
        return tuple(self.put(json.dumps(texts[i : i + PAGE_TEXTS]).encode()) for i in starts)

    def get_texts(self, pages: Pages) -> list[str]:
        return [text for page in self.get(pages) for text in json.loads(page)]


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
