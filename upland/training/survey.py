"""A folder at one moment: its labelled files, and their contents as far as they are needed."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from upland.backbones.cache import cache_folder
from upland.errors import StoreError, UsageError
from upland.examples import DIGEST_BYTES
from upland.files import replacing
from upland.images import Item, Listing, Reading, Unreadable, scan_labelled
from upland.images.chunks import image_digest
from upland.images.names import escape, unescape
from upland.images.scanner import NoImages
from upland.progress import progress
from upland.records import Skipped, content_key
from upland.training.corrections import as_path

CLOCK_TICK_SECONDS = 2
"""The coarsest that file systems have. Within a tick, a file can change and keep its times."""

UNMOUNTED = "nothing was changed. If it is on a share or a disk, mount that first"


@dataclass(frozen=True)
class Survey:
    folder: str
    listing: Listing
    stamps: dict[str, bytes]
    """By source: a value that changes whenever the file does."""
    recent: set[str]
    """The files whose stamps cannot be trusted yet."""

    @classmethod
    def of(cls, folder: Path, labels_from: str | None = None) -> Survey:
        shown = escape(str(folder))
        if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises where access is denied)
            raise UsageError(f"{shown} is not a folder, so {UNMOUNTED}")
        try:
            listing = scan_labelled([folder], reading=Reading(labels_from, fps=0))
        except NoImages:
            raise UsageError(f"{shown} has no images in classes, so {UNMOUNTED}") from None
        stamps, recent, settled = {}, set(), time.time() - CLOCK_TICK_SECONDS
        for source in (item.source for item in listing.items):
            with contextlib.suppress(OSError):
                found = os.stat(unescape(source))  # noqa: PTH116 (a Path for each file is slow)
                stamp = source, found.st_size, found.st_mtime_ns, found.st_ctime_ns
                stamps[source] = image_digest(repr(stamp).encode())
                if found.st_ctime > settled:
                    recent.add(source)
        return cls(shown, listing, stamps, recent)

    def read(self, busy: Collection[str]) -> tuple[list[tuple[bytes, Item]], list[Skipped]]:
        """The digest of each file that is not `busy`. Only changed files are read for it."""
        index = cache_folder() / "folders" / content_key(self.folder.encode())
        known, trusted, files, skipped = _read_index(index), {}, [], []
        with progress("Reading the folder", len(self.listing.items)) as advance:
            for item in (item for item in self.listing.items if item.source not in busy):
                advance(1)
                stamp = self.stamps.get(item.source, b"")
                try:
                    files.append((digest := known.get(stamp) or image_digest(item.read()), item))
                except Unreadable as problem:
                    skipped.append(Skipped(path=item.source, reason=str(problem)))
                    continue
                if stamp and item.source not in self.recent:
                    trusted[stamp] = digest
        if trusted != known:
            _write_index(index, trusted)
        return files, skipped


def absence() -> Callable[[str], bool]:
    """A test of whether a source is surely gone: a folder above it can be listed, and lacks it.

    So what lies behind a broken link, or in a folder that cannot be read, is not gone.
    """

    @functools.cache
    def names(folder: str) -> set[str] | OSError:
        try:
            return set(map(escape, os.listdir(unescape(folder) or "/")))  # noqa: PTH208
        except OSError as error:
            return error

    def is_gone(path: str) -> bool:
        folder, _, name = path.rpartition("/")
        if isinstance(found := names(folder), OSError):
            return bool(folder) and is_gone(folder)
        return name not in found

    return lambda source: is_gone(source) and is_gone(as_path(source))  # Or of an archive.


def _read_index(index: Path) -> dict[bytes, bytes]:
    """From stamps to digests. A missing or damaged index only costs time."""
    try:
        stored = index.read_bytes()
    except OSError:
        return {}
    check, *values = [
        stored[n : n + DIGEST_BYTES] for n in range(0, len(stored) or 1, DIGEST_BYTES)
    ]
    is_sound = check == image_digest(stored[DIGEST_BYTES:])
    return dict(zip(values[::2], values[1::2], strict=True)) if is_sound else {}


def _write_index(index: Path, digests: dict[bytes, bytes]) -> None:
    rows = b"".join(stamp + digest for stamp, digest in digests.items())
    with contextlib.suppress(OSError, StoreError):
        for folder in (index.parent.parent, index.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(index) as draft:
            draft.write_bytes(image_digest(rows) + rows)
