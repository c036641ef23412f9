"""The sending end of the queue. It needs neither torch nor Ray."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from upland.errors import TransientError, UsageError
from upland.images import Item
from upland.images.chunks import chunked, new_batch_id
from upland.progress import progress
from upland.storage.format import Receipt
from upland.storage.redis_store import RedisStore
from upland.storage.repository import Repository
from upland.streaming import wire
from upland.streaming.queue import Queue
from upland.streaming.states import Batches
from upland.training.commands import Command

log = logging.getLogger(__name__)


POLL_SECONDS = (0.01, 0.2)
"""The first and the longest pause between two looks."""
OUTAGE_SECONDS = 120
"""How long a publisher waits for a Redis that has gone away."""
UNSERVED_WARNING_SECONDS = 20


class Publisher:
    """Once `publish` returns, the batch is learned exactly once or reported as failed."""

    def __init__(self, repository: Repository) -> None:
        store = repository.store
        assert isinstance(store, RedisStore)
        store.refuse_eviction()
        self.queue = Queue(store)
        self.batches = Batches(self.queue, repository)

    def publish(
        self, items: Sequence[Item], warnings: Sequence[str] = (), batch: str | None = None
    ) -> str:
        """Queue labelled images as one batch, waiting while the queue is full. Returns its id."""
        batch = batch or new_batch_id()
        self._send(wire.end_entry(batch, self._send_chunks(batch, items), warnings))
        return batch

    def apply(self, command: Command, items: Sequence[Item] = ()) -> Receipt:
        """Have the coordinator carry out a command in its turn, with the features of `items`."""
        batch = new_batch_id()
        self._send(wire.command_entry(batch, command, self._send_chunks(batch, items)))
        receipt = self._outcome(batch)
        if receipt.error is not None:
            self.batches.discard(batch)  # Its sender has heard, and a command is cheap to resend.
            raise UsageError(receipt.error)
        return receipt

    def wait(self, batch: str) -> Receipt:
        """The receipt of a batch once it is learned. Raises its reason if it fails."""
        if (receipt := self._outcome(batch)).error is not None:
            raise UsageError(receipt.error)
        return receipt

    def retry(self, batch: str) -> None:
        """Queue a failed batch again."""
        self.batches.retry(batch, self._send)

    def discard(self, batch: str) -> None:
        """Give up a failed batch."""
        self.batches.discard(batch)

    def _outcome(self, batch: str) -> Receipt:
        with progress("Learning"):
            return self._until(lambda: self.batches.outcome(batch))

    def _send_chunks(self, batch: str, items: Sequence[Item]) -> int:
        chunks = 0
        with progress("Publishing", len(items)) as advance:
            for chunk in chunked(items):
                self._send(wire.chunk_entry(batch, chunks, len(items), chunk))
                chunks += 1
                advance(len(chunk))
        return chunks

    def _send(self, fields: Mapping[Any, Any]) -> None:
        """An entry whose reply was lost is sent again; the consumer takes it only once."""
        self._until(lambda: self.queue.add(fields))

    def _until[Result](self, attempt: Callable[[], Result | None]) -> Result:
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
            except TransientError:
                if time.monotonic() - reached > OUTAGE_SECONDS:
                    raise
            shortest, longest = POLL_SECONDS
            time.sleep(min(longest, shortest + (time.monotonic() - began) / 50))
