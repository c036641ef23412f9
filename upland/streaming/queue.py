"""A model's queue in Redis, and each move that an entry can make. Every move is atomic.

The stream holds only unfinished work: an entry is deleted by the script that stages it, sets it
aside, or commits it. So there are no consumer groups, and recovery is reading from the start.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from upland.backbones.extracted import Extracted
from upland.storage.redis_store import RedisStore
from upland.streaming.wire import Fields, Header, read_header

MAX_ENTRIES = 32
"""The queue's bound. With chunks of about 8 MiB, that is 256 MiB."""

SERVED_SECONDS = 15

ADD = """#!lua
if redis.call('XLEN', KEYS[1]) >= tonumber(ARGV[1]) then return 0 end
redis.call('XADD', KEYS[1], '*', unpack(ARGV, 2))
return 1
"""

PEEK = """#!lua flags=no-writes
local wanted = {batch = 1, chunk = 1, total = 1, ['end'] = 1, command = 1, chunks = 1}
local entry = redis.call('XRANGE', KEYS[1], '(' .. ARGV[1], '+', 'COUNT', 1)[1]
if not entry then return false end
local header = {entry[1]}
for i = 1, #entry[2], 2 do
  if wanted[entry[2][i]] then
    table.insert(header, entry[2][i])
    table.insert(header, string.sub(entry[2][i + 1], 1, 101))
  end
end
return header
"""

HOLDS = """#!lua flags=no-writes
return #redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[1])
"""

# These free more than they take, so they may run when Redis is full. A batch that has a receipt
# is finished: whatever still arrives for it was sent twice, and is dropped.
MOVE = """#!lua flags=allow-oom
local queue, receipts, staged, unended, failed, aside = unpack(KEYS)
local id, batch = ARGV[1], ARGV[2]
if redis.call('HEXISTS', receipts, batch) == 1 then
  redis.call('XDEL', queue, id)
  return false
end
"""
STAGE = f"""{MOVE}
if redis.call('XDEL', queue, id) == 0 then return false end
redis.call('HSET', staged, ARGV[3], ARGV[4])
return redis.call('ZADD', unended, redis.call('TIME')[1], batch)
"""
BEGIN = f"""{MOVE}
local entry = redis.call('XRANGE', queue, id, id)[1]
if not entry then return false end
redis.call('HSET', staged, 'end', id)
return {{redis.call('HINCRBY', staged, 'tries', 1), entry[2]}}
"""
SET_ASIDE = f"""{MOVE}
local entry = redis.call('XRANGE', queue, id, id)[1]
if not entry then return false end
if #entry[2] < 7000 then redis.call('XADD', aside, '*', unpack(entry[2])) end -- Lua's limit
redis.call('XDEL', queue, id)
if redis.call('HSTRLEN', failed, batch) == 0 then redis.call('HSET', failed, batch, ARGV[3]) end
redis.call('HDEL', staged, 'tries', 'end')
return redis.call('ZREM', unended, batch)
"""
TAKEN_BACK = """#!lua
if redis.call('XLEN', KEYS[1]) == 0 then redis.call('DEL', KEYS[1]) end
if redis.call('HSTRLEN', KEYS[2], ARGV[1]) == 0 then redis.call('HDEL', KEYS[2], ARGV[1]) end
"""


class Queue:
    def __init__(self, store: RedisStore) -> None:
        self.store, self._key = store, store.address.key

    def __len__(self) -> int:
        return int(self._call("XLEN", self._key("queue")))

    def add(self, fields: Mapping[Any, Any]) -> bool:
        """Append an entry, unless the queue is full."""
        flat = [part for field in fields.items() for part in field]
        has_room = len(self) < MAX_ENTRIES  # Asked first, so that a wait does not resend images.
        return has_room and bool(self._call("EVAL", ADD, 1, self._key("queue"), MAX_ENTRIES, *flat))

    def header_after(self, entry: str) -> Header | None:
        if found := self._call("EVAL", PEEK, 1, self._key("queue"), entry):
            return read_header(found[0].decode(), dict(zip(found[1::2], found[2::2], strict=True)))
        return None

    def holds(self, entry: str) -> bool:
        return bool(self._call("EVAL", HOLDS, 1, self._key("queue"), entry))

    def read(self, entry: str) -> Fields | None:
        """A whole entry, or None if it has moved on."""
        with self.store.client() as client:
            found = client.xrange(self._key("queue"), entry, entry)
        return found[0][1] if found else None

    def stage(self, header: Header, extracted: Extracted) -> None:
        """Trade a chunk's images for their features."""
        self._move(STAGE, header, header.number, extracted.to_bytes())

    def begin(self, header: Header) -> tuple[int, Fields] | None:
        """Count a try at an end marker or a command, and have the next commit acknowledge it."""
        if found := self._move(BEGIN, header):
            return found[0], dict(zip(found[1][::2], found[1][1::2], strict=True))
        return None

    def staged(self, batch: str, chunk: int) -> Extracted | None:
        stored = self._call("HGET", self._key(f"staged:{batch}"), chunk)
        return None if stored is None else Extracted.from_bytes(stored)

    def staged_chunks(self, batch: str) -> list[int]:
        return sorted(
            map(int, filter(bytes.isdigit, self._call("HKEYS", self._key(f"staged:{batch}"))))
        )

    def set_aside(self, header: Header, reason: str) -> None:
        """Move an entry out of the way and mark its batch as failed. The first reason stays."""
        self._move(SET_ASIDE, header, reason)

    def headers(self) -> Iterator[Header]:
        entry = "0-0"
        while header := self.header_after(entry):
            yield header
            entry = header.entry

    def outcome(self, batch: str) -> tuple[bool, str | None]:
        """At one moment: whether a batch has a receipt, and its entry among the failed ones."""
        with self.store.client() as client:
            looks = client.pipeline().hexists(self._key("receipts"), batch)
            has_receipt, reason = looks.hget(self._key("failed"), batch).execute()
        return bool(has_receipt), None if reason is None else reason.decode()

    def reasons(self) -> dict[str, str]:
        """For each batch that is set aside."""
        with self.store.client() as client:
            reasons = client.hgetall(self._key("failed"))
        return {batch.decode(): reason.decode() for batch, reason in reasons.items()}

    def take_back(self, batch: str) -> Iterator[Fields]:
        """Yield a failed batch's entries, deleting each once it has been used.

        Meanwhile its reason is empty rather than gone, so a retry that is cut short stays in sight.
        """
        key, failed = self._key(f"aside:{batch}"), self._key("failed")
        with self.store.client() as client:
            if not (last := client.xrevrange(key, count=1)):
                return
            client.hset(failed, batch, "")
            while found := client.xrange(key, max=last[0][0], count=1):
                yield found[0][1]
                client.xdel(key, found[0][0])
            client.eval(TAKEN_BACK, 2, key, failed, batch)

    def discard(self, batch: str) -> None:
        """Drop all that is staged or set aside of a batch."""
        with self.store.client() as client:
            moves = client.pipeline().unlink(
                self._key(f"staged:{batch}"), self._key(f"aside:{batch}")
            )
            moves.hdel(self._key("failed"), batch).zrem(self._key("unended"), batch).execute()

    def unended(self, older_than_seconds: float = 0) -> list[str]:
        """Batches that are not yet learned, and whose last chunk was staged so long ago."""
        with self.store.client() as client:
            cutoff = client.time()[0] - older_than_seconds
            return [
                batch.decode() for batch in client.zrangebyscore(self._key("unended"), 0, cutoff)
            ]

    def mark_served(self, served: bool = True) -> None:
        key = self._key("served")
        self._call(*(("SET", key, 1, "EX", SERVED_SECONDS) if served else ("DEL", key)))

    def is_served(self) -> bool:
        return bool(self._call("EXISTS", self._key("served")))

    def delete_model(self) -> None:
        """Delete the model, its queue and all else under its name."""
        with self.store.client() as client:
            if keys := list(client.scan_iter(self._key("*"), count=1000)):
                client.unlink(*keys)

    def _move(self, script: str, header: Header, *arguments: object) -> Any:
        names = (
            "queue",
            "receipts",
            f"staged:{header.batch}",
            "unended",
            "failed",
            f"aside:{header.batch}",
        )
        return self._call(
            "EVAL",
            script,
            len(names),
            *map(self._key, names),
            header.entry,
            header.batch,
            *arguments,
        )

    def _call(self, *command: object) -> Any:
        with self.store.client() as client:
            return client.execute_command(*command)
