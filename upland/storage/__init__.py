"""Where a model lives: one SQLite file, or keys in Redis. Both hold the same keys and bytes."""

import os

from upland.storage.store import Store

REDIS_SCHEMES = ("redis://", "rediss://", "unix://")

Location = str | os.PathLike[str]


def is_redis(location: Location) -> bool:
    return os.fspath(location).startswith(REDIS_SCHEMES)


def open_store(location: Location) -> Store:
    """The store at a path or a Redis URL. It need not hold a model yet."""
    if is_redis(location):
        from upland.storage.redis_store import RedisStore

        return RedisStore(os.fspath(location))
    from upland.storage.sqlite_store import SqliteStore

    return SqliteStore(os.fspath(location))
