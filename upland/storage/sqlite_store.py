"""A model in one SQLite file."""

import contextlib
import fcntl
import os
import shutil
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from upland.errors import DiskFull, StoreError, TransientError, UplandError, UsageError
from upland.storage.store import Commit, Conflict, Store, Table

APPLICATION_ID = int.from_bytes(b"UPLD")
LOCK_WAIT_SECONDS = 120
PAGE_BYTES = 32 * 1024
IN_THE_FILE = "its own file"


class SqliteStore(Store):
    """The file appears with the first commit.

    It keeps SQLite's rollback journal: between commits the model is then truly one file, which can
    be copied, or read from a folder that is read-only.
    """

    def __init__(self, path: str) -> None:
        if "://" in path:
            scheme = path.partition("://")[0]
            raise UsageError(f"a model cannot live at {scheme}://; give a file or a redis:// URL")
        self.path = Path(path).expanduser().absolute()

    def __str__(self) -> str:
        return str(self.path)

    def head(self) -> bytes | None:
        if not self.path.exists():
            return None
        with self._connection() as database:
            return self._head(database)

    def get(self, table: Table, keys: Sequence[str]) -> list[bytes | None]:
        return self._values(table, "value", keys)

    def keys(self, table: Table) -> list[str]:
        return self._keys(table)

    def commit(self, commit: Commit) -> None:
        is_new = not self.path.exists()
        try:
            self._commit(commit)
        except BaseException as error:
            # Reading rolls back whatever a full disk left half written.
            with contextlib.suppress(UplandError, OSError):
                if is_new and not isinstance(error, Conflict) and self.head() is None:
                    self.path.unlink()
            raise

    def _commit(self, commit: Commit) -> None:
        with self._connection() as database:
            database.execute(f"PRAGMA page_size = {PAGE_BYTES}")
            # Otherwise a power cut could bring back the deleted journal, and undo the commit.
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("BEGIN IMMEDIATE")
            if self._head(database) != commit.expected:
                raise Conflict
            if commit.expected is None:
                database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            for table in ("head", "blobs", "receipts", "pictures"):
                database.execute(
                    f"CREATE TABLE IF NOT EXISTS {table} (key TEXT PRIMARY KEY, value BLOB)"
                )
            database.executemany("DELETE FROM blobs WHERE key = ?", zip(commit.garbage))
            database.executemany("DELETE FROM pictures WHERE key = ?", zip(commit.lost_pictures))
            database.executemany("REPLACE INTO blobs VALUES (?, ?)", commit.blobs.items())
            database.executemany("REPLACE INTO pictures VALUES (?, ?)", commit.pictures)
            database.executemany("REPLACE INTO receipts VALUES (?, ?)", commit.receipts.items())
            database.execute("REPLACE INTO head VALUES ('head', ?)", (commit.head,))
            database.execute("COMMIT")

    def new_place(self, image_store: str | None) -> str:
        if image_store:
            raise UsageError(
                f"{self} is a file and holds its own pictures; leave --image-store out"
            )
        return IN_THE_FILE

    def is_place_in(self, place: str | None, image_store: str) -> bool:
        return False

    def get_pictures(self, place: str, keys: Sequence[str]) -> list[bytes | None]:
        return self._values("pictures", "CAST(value AS BLOB)", keys)

    def picture_keys(self, place: str, among: Sequence[str] | None = None) -> set[str]:
        if among is None:
            return set(self._keys("pictures"))
        return set(filter(None, self._values("pictures", "key", among)))

    def delete_pictures(self, place: str, keys: Collection[str] | None) -> None:
        doomed = self._keys("pictures") if keys is None else keys
        with self._connection() as database:
            database.execute("BEGIN IMMEDIATE")
            database.executemany("DELETE FROM pictures WHERE key = ?", zip(doomed))
            database.execute("COMMIT")

    def scrub(self) -> list[str]:
        with self._connection() as database:
            database.execute("VACUUM")
        return []

    def _try_lock(self, name: str, held: contextlib.ExitStack) -> bool:
        """A file beside the model while it is held, so as not to disturb SQLite's own locks."""
        model = self.path.resolve()
        path = model.parent / f".{model.name}.{name}.upland-lock"
        with contextlib.ExitStack() as opened:
            try:
                descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
                opened.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not os.fstat(descriptor).st_nlink:  # Its last holder has just removed it.
                    return False
            except BlockingIOError:
                return False
            except OSError:  # Such a folder has no writers, or no locks; a commit will say which.
                return True
            held.push(opened.pop_all())
        held.enter_context(_removing(path))
        return True

    def _values(self, table: str, column: str, keys: Sequence[str]) -> list[Any]:
        if not self.path.exists():
            return [None] * len(keys)
        with self._connection() as database:
            database.execute("BEGIN")
            if self._head(database) is None:
                return [None] * len(keys)
            query = f"SELECT {column} FROM {table} WHERE key = ?"
            return [(database.execute(query, (key,)).fetchone() or [None])[0] for key in keys]

    def _keys(self, table: str) -> list[str]:
        if self.head() is None:
            return []
        with self._connection() as database:
            return [key for (key,) in database.execute(f"SELECT key FROM {table}")]

    def _head(self, database: sqlite3.Connection) -> bytes | None:
        application, tables = database.execute(
            "SELECT application_id, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id"
        ).fetchone()
        if not tables:
            return None
        row = (
            application == APPLICATION_ID and database.execute("SELECT value FROM head").fetchone()
        )
        if not row or not isinstance(row[0], bytes):
            raise UsageError(f"{self} is a database but not an Upland model; give another path")
        return row[0]

    @contextlib.contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """Closing a connection rolls back what it has not committed."""
        try:
            with contextlib.closing(
                sqlite3.connect(self.path, timeout=LOCK_WAIT_SECONDS, isolation_level=None)
            ) as database:
                database.execute("PRAGMA trusted_schema = OFF")
                database.execute("PRAGMA secure_delete = ON")
                yield database
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:  # It quotes damaged text.
            raise self._explained(error) from error

    def _explained(self, error: Exception) -> UplandError:
        cause = f"cannot use {self} as a model ({error})"
        if self._is_full(code := getattr(error, "sqlite_errorcode", 0)):
            return DiskFull(f"{cause}; the disk needs more free space")
        match code & 0xFF:
            case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
                return TransientError(f"{cause}; try again once the other program is done")
            case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_NOTADB | sqlite3.SQLITE_READONLY:
                return UsageError(f"{cause}; check the path and the folder's rights")
            case _:
                return StoreError(f"{cause}; check the disk's free space, or restore a copy")

    def _is_full(self, code: int) -> bool:
        """To SQLite a quota is a failed write, and no room for a journal a file it cannot open."""
        if code & 0xFF in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR):
            with contextlib.suppress(OSError):
                usage = shutil.disk_usage(self.path.parent)
                return code == sqlite3.SQLITE_IOERR_WRITE or usage.free < PAGE_BYTES < usage.total
        return code == sqlite3.SQLITE_FULL


@contextlib.contextmanager
def _removing(path: Path) -> Iterator[None]:
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            path.unlink()
