"""A model in Redis."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import redis

from upland.errors import Unreachable, UplandError
from upland.storage.redis_keys import Address
from upland.storage.store import Commit, Conflict, Store, Table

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


class RedisStore(Store):
    """Blobs are written ahead, so that the commit itself is one small script."""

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
            raise UplandError(f"Redis at {self} refuses the password; correct the URL") from None
        except redis.ResponseError as error:  # Full, read-only, or forbidden to this user.
            raise Unreachable(f"Redis at {self} refuses to go on ({error}); see its log") from None
        except (redis.ConnectionError, redis.TimeoutError, redis.InvalidResponse) as error:
            raise Unreachable(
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

    def scrub(self) -> None:
        # Hosted services forbid the command, and one rewrite may already be running.
        with self.client() as client, contextlib.suppress(redis.ResponseError):
            if client.info("persistence").get("aof_enabled"):
                client.bgrewriteaof()

    def refuse_eviction(self) -> None:
        """INFO, unlike CONFIG, is open on hosted services."""
        with self.client() as client:
            policy = client.info("memory").get("maxmemory_policy", "")
        if policy.startswith("allkeys"):
            raise UplandError(
                f"Redis at {self} has maxmemory-policy {policy} and could delete the model; "
                "set maxmemory-policy noeviction"
            )
