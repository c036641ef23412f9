"""A model in one SQLite file."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from upland.errors import UplandError
from upland.storage.store import Commit, Conflict, Store, Table

APPLICATION_ID = int.from_bytes(b"UPLD")
LOCK_WAIT_SECONDS = 120
PAGE_BYTES = 32 * 1024


class SqliteStore(Store):
    """The file appears with the first commit.

    It keeps SQLite's rollback journal: between commits the model is then truly one file, which can
    be copied, or read from a folder that is read-only.
    """

    def __init__(self, path: str) -> None:
        if "://" in path:
            scheme = path.partition("://")[0]
            raise UplandError(f"a model cannot live at {scheme}://; give a file or a redis:// URL")
        self.path = Path(path).expanduser().absolute()

    def __str__(self) -> str:
        return str(self.path)

    def head(self) -> bytes | None:
        if not self.path.exists():
            return None
        with self._connection() as database:
            return self._head(database)

    def get(self, table: Table, keys: Sequence[str]) -> list[bytes | None]:
        if not self.path.exists():
            return [None] * len(keys)
        with self._connection() as database:
            database.execute("BEGIN")
            if self._head(database) is None:
                return [None] * len(keys)
            query = f"SELECT value FROM {table} WHERE key = ?"
            return [(database.execute(query, (key,)).fetchone() or [None])[0] for key in keys]

    def keys(self, table: Table) -> list[str]:
        if self.head() is None:
            return []
        with self._connection() as database:
            return [key for (key,) in database.execute(f"SELECT key FROM {table}")]

    def commit(self, commit: Commit) -> None:
        with self._connection() as database:
            database.execute(f"PRAGMA page_size = {PAGE_BYTES}")
            # Otherwise a power cut could bring back the deleted journal, and undo the commit.
            database.execute("PRAGMA synchronous = EXTRA")
            database.execute("BEGIN IMMEDIATE")
            if self._head(database) != commit.expected:
                raise Conflict
            if commit.expected is None:
                database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                for table in ("head", "blobs", "receipts"):
                    database.execute(f"CREATE TABLE {table} (key TEXT PRIMARY KEY, value BLOB)")
            database.executemany("DELETE FROM blobs WHERE key = ?", zip(commit.garbage))
            database.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", commit.blobs.items())
            database.executemany("REPLACE INTO receipts VALUES (?, ?)", commit.receipts.items())
            database.execute("REPLACE INTO head VALUES ('head', ?)", (commit.head,))
            database.execute("COMMIT")

    def scrub(self) -> None:
        with self._connection() as database:
            database.execute("VACUUM")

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
            raise UplandError(f"{self} is a database but not an Upland model; give another path")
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
            raise UplandError(
                f"cannot use {self} as a model ({error}); check the path, the folder's rights and "
                "free space, or restore a copy"
            ) from error
