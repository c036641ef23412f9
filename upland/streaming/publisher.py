"""The sending end of the queue. It needs neither torch nor Ray."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from upland.errors import Unreachable, UplandError
from upland.images import Item
from upland.model.chunks import chunked, new_batch_id
from upland.model.commands import Command
from upland.model.history import History
from upland.model.manifest import Receipt
from upland.progress import progress
from upland.storage.redis_store import RedisStore
from upland.streaming import wire
from upland.streaming.queue import Queue

log = logging.getLogger(__name__)

Result = TypeVar("Result")

POLL_SECONDS = (0.01, 0.2)
"""The first and the longest pause between two looks."""
OUTAGE_SECONDS = 120
"""How long a publisher waits for a Redis that has gone away."""
UNSERVED_WARNING_SECONDS = 20


class Publisher:
    """Once `publish` returns, the batch is learned exactly once or reported as failed."""

    def __init__(self, store: RedisStore) -> None:
        self.queue, self._history = Queue(store), History(store)
        self._history.read()
        store.refuse_eviction()

    def publish(self, items: Sequence[Item], warnings: Sequence[str] = ()) -> str:
        """Queue labelled images as one batch, waiting while the queue is full. Returns its id."""
        batch, chunks = new_batch_id(), 0
        with progress("Publishing", len(items)) as advance:
            for chunk in chunked(items):
                self._send(wire.chunk_entry(batch, chunks, len(items), chunk))
                chunks += 1
                advance(len(chunk))
        self._send(wire.end_entry(batch, chunks, warnings))
        return batch

    def correct(self, command: Command) -> Receipt:
        """Have the coordinator carry out a correction, in its turn."""
        self._send(wire.command_entry(batch := new_batch_id(), command))
        try:
            return self.wait(batch)
        except UplandError:
            if self.queue.failure(batch):  # Its sender has heard, and a command is cheap to resend.
                self.queue.discard(batch)
            raise

    def outcome(self, batch: str) -> Receipt | None:
        """A batch's receipt, which has an `error` if it failed; None while it is on its way."""
        if receipt := self._history.receipt(batch):
            return receipt
        if (reason := self.queue.failure(batch)) is not None:
            return Receipt(batch=batch, version=self._history.read().current.version, error=reason)
        return None

    def wait(self, batch: str) -> Receipt:
        """The receipt of a batch once it is learned. Raises its reason if it fails."""
        with progress("Learning"):
            receipt = self._until(lambda: self.outcome(batch))
        if receipt.error is not None:
            raise UplandError(receipt.error)
        return receipt

    def retry(self, batch: str) -> None:
        """Queue a failed batch again."""
        self._require_failed(batch)
        for fields in self.queue.take_back(batch):
            self._send(fields)

    def discard(self, batch: str) -> None:
        """Give up a failed batch."""
        self._require_failed(batch)
        self.queue.discard(batch)

    def _require_failed(self, batch: str) -> None:
        if batch not in self.queue.failures():
            raise UplandError(f"there is no failed batch {batch!r}; `upland status` lists them")

    def _send(self, fields: Mapping[Any, Any]) -> None:
        """An entry whose reply was lost is sent again; the consumer takes it only once."""
        self._until(lambda: self.queue.add(fields))

    def _until(self, attempt: Callable[[], Result | None]) -> Result:
        began = reached = time.monotonic()
        has_warned = False
        while True:
            try:
                if result := attempt():
                    return result
                reached = time.monotonic()
                if (
                    not has_warned
                    and reached - began > UNSERVED_WARNING_SECONDS
                    and not self.queue.is_served()
                ):
                    log.warning("Nothing is serving %s; waiting for `upland up`.", self.queue.store)
                    has_warned = True
            except Unreachable:
                if time.monotonic() - reached > OUTAGE_SECONDS:
                    raise
            shortest, longest = POLL_SECONDS
            time.sleep(min(longest, shortest + (time.monotonic() - began) / 50))
