"""A model in Redis."""

import contextlib
import logging
import threading
import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import redis

from upland.errors import StoreError, TransientError, UplandError, UsageError
from upland.images.names import some
from upland.storage.picture_folder import PictureFolder, normalised
from upland.storage.redis_keys import Address
from upland.storage.store import Commit, Conflict, Store, Table

log = logging.getLogger(__name__)

LEASE_SECONDS = 10
"""How long a dead writer's lock outlives it."""
REQUEST_BYTES = 32 * 2**20
READ_KEYS = 128

# A batch's acknowledgement is part of the commit that gives it a receipt. The shebang has Redis
# refuse the whole script when it is out of memory, where it would otherwise stop halfway.
COMMIT = """#!lua
local head, blobs, receipts, queue, unended, failed = unpack(KEYS, 1, 6)
if (redis.call('GET', head) or '') ~= ARGV[1] then return 0 end
redis.call('SET', head, ARGV[2])
local batches = #KEYS - 6
for i = 1, batches do
  local batch, staged = ARGV[2 * i + 1], KEYS[6 + i]
  redis.call('HSET', receipts, batch, ARGV[2 * i + 2])
  local marker = redis.call('HGET', staged, 'end')
  if marker then redis.call('XDEL', queue, marker) end
  redis.call('UNLINK', staged)
  redis.call('ZREM', unended, batch)
  redis.call('HDEL', failed, batch)
end
for i = 2 * batches + 3, #ARGV do redis.call('HDEL', blobs, ARGV[i]) end
return 1
"""

CLEAR_AWAY = """#!lua flags=allow-oom
if redis.call('EXISTS', KEYS[1]) == 0 then redis.call('UNLINK', KEYS[2]) end
"""


class RedisStore(Store):
    """Blobs and pictures are written ahead, so that the commit itself is one small script."""

    def __init__(self, url: str) -> None:
        self.address = Address.parse(url)
        self._client = self.address.connect()

    def __str__(self) -> str:
        return repr(self.address)

    @contextlib.contextmanager
    def client(self) -> Iterator[Any]:
        """The redis-py client, with its errors put in the user's terms."""
        try:
            yield self._client
        except redis.AuthenticationError:
            raise UsageError(f"Redis at {self} refuses the password; correct the URL") from None
        except redis.ResponseError as error:  # Full, read-only, or forbidden to this user.
            raise TransientError(
                f"Redis at {self} refuses to go on ({error}); see its log"
            ) from None
        except (redis.ConnectionError, redis.TimeoutError, redis.InvalidResponse) as error:
            raise TransientError(
                f"Redis at {self} is out of reach ({error}); check the URL, or run `upland up`"
            ) from None

    def head(self) -> bytes | None:
        with self.client() as client:
            head: bytes | None = client.get(self.address.key("head"))
        return head

    def get(self, table: Table, keys: Sequence[str]) -> list[bytes | None]:
        with self.client() as client:
            return [
                value
                for start in range(0, len(keys), READ_KEYS)
                for value in client.hmget(self.address.key(table), keys[start : start + READ_KEYS])
            ]

    def keys(self, table: Table) -> list[str]:
        with self.client() as client:
            return [key.decode() for key in client.hkeys(self.address.key(table))]

    def commit(self, commit: Commit) -> None:
        self.refuse_eviction()
        folder = PictureFolder(commit.place) if commit.place else None
        try:
            if folder:
                if commit.expected is None:
                    folder.create()
                folder.put(commit.pictures)
            self._commit(commit)
        except BaseException:
            if commit.expected is None:
                self._clear_away(commit)
            raise
        try:
            if folder and commit.lost_pictures:
                folder.delete(commit.lost_pictures)
        except StoreError as error:
            log.warning("Old pictures stay until `upland prune`: %s", error)

    def _clear_away(self, first: Commit) -> None:
        """What a first commit wrote ahead, unless it came through and only its reply was lost."""
        with contextlib.suppress(UplandError), self.client() as client:
            client.eval(CLEAR_AWAY, 2, self.address.key("head"), self.address.key("blobs"))
            if first.place and self.head() != first.head:
                PictureFolder(first.place).destroy()

    def _commit(self, commit: Commit) -> None:
        key = self.address.key
        keys = [key(name) for name in ("head", "blobs", "receipts", "queue", "unended", "failed")]
        keys += [key(f"staged:{batch}") for batch in commit.receipts]
        receipts = [part for receipt in commit.receipts.items() for part in receipt]
        with self.client() as client:
            request, size = client.pipeline(transaction=False), 0
            for digest, blob in commit.blobs.items():
                request.hset(key("blobs"), digest, blob)
                if (size := size + len(blob)) > REQUEST_BYTES:
                    request.execute()
                    size = 0
            request.execute()
            arguments = [commit.expected or b"", commit.head, *receipts, *commit.garbage]
            if not client.eval(COMMIT, len(keys), *keys, *arguments):
                raise Conflict

    def new_place(self, image_store: str | None) -> str | None:
        own = f"model-{self.address.model}-{uuid.uuid4().hex[:8]}"
        return f"{normalised(image_store)}/{own}" if image_store else None

    def open_place(self, place: str) -> None:
        PictureFolder(place).create()

    def is_place_in(self, place: str | None, image_store: str) -> bool:
        return (place or "").rpartition("/")[0] == normalised(image_store)

    def get_pictures(self, place: str, keys: Sequence[str]) -> list[bytes | None]:
        return PictureFolder(place).get(keys)

    def picture_keys(self, place: str, among: Sequence[str] | None = None) -> set[str]:
        return PictureFolder(place).keys(among)

    def delete_pictures(self, place: str, keys: Collection[str] | None) -> None:
        PictureFolder(place).destroy() if keys is None else PictureFolder(place).delete(keys)

    def scrub(self) -> list[str]:
        with self.client() as client:
            failed = sorted(batch.decode() for batch in client.hkeys(self.address.key("failed")))
            left = [f"failed batches hold their own images until discarded: {some(failed)}"] * bool(
                failed
            )
            try:
                if client.info("persistence").get("aof_enabled"):
                    self._await_rewrite(client)  # One that is under way began with the old data.
                    client.bgrewriteaof()
                    if self._await_rewrite(client) != "ok":
                        left.append("Redis failed to rewrite its append-only file; see its log")
            except redis.ResponseError:  # Hosted services forbid the command.
                left.append("Redis's append-only file keeps traces until Redis next rewrites it")
        return left

    @staticmethod
    def _await_rewrite(client: Any) -> str:
        while True:
            state = client.info("persistence")
            if not (state["aof_rewrite_in_progress"] or state["aof_rewrite_scheduled"]):
                return str(state["aof_last_bgrewrite_status"])
            time.sleep(0.05)

    def _try_lock(self, name: str, held: contextlib.ExitStack) -> bool:
        with self.client() as client:
            lock = client.lock(self.address.key(f"turn:{name}"), LEASE_SECONDS, thread_local=False)
            if not lock.acquire(blocking=False):
                return False
        done = threading.Event()

        def renew() -> None:
            while not done.wait(LEASE_SECONDS / 10):
                with contextlib.suppress(redis.RedisError):
                    lock.reacquire()

        def release() -> None:
            done.set()
            with contextlib.suppress(redis.RedisError):  # The lease runs out in any case.
                lock.release()

        threading.Thread(target=renew, daemon=True).start()
        held.callback(release)
        return True

    def refuse_eviction(self) -> None:
        """INFO, unlike CONFIG, is open on hosted services."""
        with self.client() as client:
            policy = client.info("memory").get("maxmemory_policy", "")
        if policy.startswith("allkeys"):
            raise UsageError(
                f"Redis at {self} has maxmemory-policy {policy} and could delete the model; "
                "set maxmemory-policy noeviction"
            )
