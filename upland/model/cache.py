"""Features already extracted on this machine, by image. It can be deleted at any time."""

import contextlib
import logging
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import platformdirs

log = logging.getLogger(__name__)

FOLDER_VARIABLE = "UPLAND_CACHE"
BOUND_VARIABLE = "UPLAND_CACHE_MB"
DEFAULT_BOUND_MB = 2048


def cache_folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_dir("upland"))


class FeatureCache:
    """A bounded SQLite table; the oldest entries go first. `variant` says how features were made.

    A cache that cannot be used only costs time, so its errors are logged and not raised.
    """

    def __init__(self) -> None:
        self._path = cache_folder() / "features.sqlite"
        self._bound = int(os.environ.get(BOUND_VARIABLE, DEFAULT_BOUND_MB)) * 2**20
        self._has_warned = False

    def get(self, variant: str, digests: Sequence[bytes]) -> dict[bytes, bytes]:
        places = ",".join("?" * len(digests))
        query = f"SELECT image, row FROM features WHERE variant = ? AND image IN ({places})"
        found: dict[bytes, bytes] = {}
        with self._tolerant(), self._open() as database:
            found.update(database.execute(query, (variant, *digests)))
        return found

    def put(self, variant: str, rows: Mapping[bytes, bytes]) -> None:
        with self._tolerant(), self._open() as database:
            entries = [(digest, variant, row) for digest, row in rows.items()]
            database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?, ?)", entries)
            used = (
                "SELECT (page_count - freelist_count) * page_size, EXISTS (SELECT * FROM features) "
                "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            )
            while (state := database.execute(used).fetchone())[0] > self._bound and state[1]:
                database.execute(
                    "DELETE FROM features WHERE rowid < (SELECT min(rowid) + 128 FROM features)"
                )

    def forget(self, digests: Sequence[bytes]) -> None:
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
        except (sqlite3.Error, OSError) as error:
            if not self._has_warned:
                log.warning("Going on without the cache at %s (%s).", self._path, error)
            self._has_warned = True
