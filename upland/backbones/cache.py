"""Features already extracted on this machine, by image. It can be deleted at any time."""

import contextlib
import logging
import os
import sqlite3
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import platformdirs

from upland.errors import UsageError

log = logging.getLogger(__name__)

FOLDER_VARIABLE = "UPLAND_CACHE"
BOUND_VARIABLE = "UPLAND_CACHE_MB"
DEFAULT_BOUND_MB = 2048

CHECKED = "/crc32"
"""Keeps these rows apart from those of a release that shares the cache and expects no checksum."""
_NOT_DAMAGE = (
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR),
    *(sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_PERM, sqlite3.SQLITE_NOMEM),
)


def cache_folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_dir("upland"))


class FeatureCache:
    """A bounded SQLite table; the oldest entries go first. `variant` says how features were made.

    A cache that cannot be used only costs time, so its errors are logged and not raised. Each row
    ends with a checksum: a damaged one is a miss, and a damaged file is made anew.
    """

    def __init__(self) -> None:
        self._path = cache_folder() / "features.sqlite"
        bound = os.environ.get(BOUND_VARIABLE) or str(DEFAULT_BOUND_MB)
        if not bound.isdecimal():
            raise UsageError(f"{BOUND_VARIABLE}={bound} is no size; give whole megabytes")
        self._bound, self._has_warned = int(bound) * 2**20, False

    def get(self, variant: str, digests: Sequence[bytes]) -> dict[bytes, bytes]:
        query = "SELECT CAST(row AS BLOB) FROM features WHERE variant = ? AND image = ?"
        found: dict[bytes, bytes] = {}
        with self._tolerant(), self._open() as database:
            for digest in digests:
                for (stored,) in database.execute(query, (variant + CHECKED, digest)):
                    if stored and stored == _with_checksum(variant, digest, row := stored[:-4]):
                        found[digest] = row
        return found

    def put(self, variant: str, rows: Mapping[bytes, bytes]) -> None:
        with self._tolerant(), self._open() as database:
            database.executemany(
                "REPLACE INTO features VALUES (?, ?, ?)",
                [
                    (d, variant + CHECKED, _with_checksum(variant, d, row))
                    for d, row in rows.items()
                ],
            )
            used = (
                "SELECT (page_count - freelist_count) * page_size, EXISTS (SELECT * FROM features) "
                "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            )
            while (state := database.execute(used).fetchone())[0] > self._bound and state[1]:
                database.execute(
                    "DELETE FROM features WHERE rowid < (SELECT min(rowid) + 128 FROM features)"
                )

    def forget(self, digests: Collection[bytes]) -> None:
        if digests:
            with self._tolerant(), self._open() as database:
                database.executemany("DELETE FROM features WHERE image = ?", zip(digests))

    @contextlib.contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(self._path, timeout=30)) as database, database:
            database.executescript(
                "PRAGMA page_size = 16384; PRAGMA secure_delete = ON; CREATE TABLE IF NOT EXISTS "
                "features (image BLOB, variant TEXT, row BLOB, UNIQUE (image, variant))"
            )
            yield database

    @contextlib.contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            # Anything but the surroundings' fault is the file's.
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if not isinstance(error, OSError) and code not in _NOT_DAMAGE and self._is_ours():
                log.warning("The cache at %s is damaged (%s), and starts anew.", self._path, error)
                with contextlib.suppress(OSError):
                    self._path.unlink()
            elif not self._has_warned:
                log.warning("Going on without the cache at %s (%s).", self._path, error)
                self._has_warned = True

    def _is_ours(self) -> bool:
        return os.access(self._path, os.W_OK)


def _with_checksum(variant: str, digest: bytes, row: bytes) -> bytes:
    return row + zlib.crc32(row, zlib.crc32(variant.encode() + digest)).to_bytes(4)
