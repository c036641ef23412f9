"""The two ways by which a batch or a correction reaches a model.

Both answer only once the change is on disk, so a crash loses nothing that was acknowledged.
"""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from starlette.concurrency import run_in_threadpool

from upland.classifier import Classifier
from upland.errors import Unreachable
from upland.images import Listing
from upland.model.chunks import CHUNK_BYTES, CHUNK_IMAGES
from upland.model.commands import Command
from upland.model.manifest import Receipt
from upland.model.status import QueueStatus, Status
from upland.service.http.schemas import Finished, Overview, Queued


class Changes(Protocol):
    async def submit(self, listing: Listing, size: int) -> Queued | Finished:
        """Take a batch of about `size` bytes."""

    async def correct(self, command: Command) -> Receipt:
        """Carry out a correction, after the batches that came before it."""

    def state(self, batch: str) -> Queued | Finished | None:
        """None if there is no such batch."""

    def overview(self) -> Overview: ...


class InFile:
    """A file has no queue that would outlast the process, so a request waits for its commit."""

    def __init__(self, model: Classifier) -> None:
        self._model, self._waiting = model, 0
        self._worker = ThreadPoolExecutor(1, "learning")

    async def submit(self, listing: Listing, size: int) -> Finished:
        return Finished.of(await self._in_turn(lambda: self._model.learn(listing)))

    async def correct(self, command: Command) -> Receipt:
        return await self._in_turn(lambda: self._model.correct(command))

    def state(self, batch: str) -> Finished | None:
        receipt = self._model.history.receipt(batch)
        return Finished.of(receipt) if receipt else None

    def overview(self) -> Overview:
        return Overview(**dict(self._model.status()), waiting=self._waiting)

    async def _in_turn(self, change: Callable[[], Receipt]) -> Receipt:
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._worker.submit(change))
        finally:
            self._waiting -= 1


class InRedis:
    def __init__(self, model: Classifier) -> None:
        self._model = model
        # Corrections wait for the coordinator, and must not use up the threads that serve reads.
        self._correcting = ThreadPoolExecutor(1, "correcting")

    async def submit(self, listing: Listing, size: int) -> Queued:
        return Queued(batch=await run_in_threadpool(self._publish, listing, size))

    async def correct(self, command: Command) -> Receipt:
        return await asyncio.wrap_future(self._correcting.submit(self._model.correct, command))

    def state(self, batch: str) -> Queued | Finished | None:
        if not self._exists():
            return None
        # In the order in which a batch moves, so that it cannot slip between two looks.
        is_waiting = batch in self._on_their_way()
        if receipt := self._model.publisher.outcome(batch):
            return Finished.of(receipt)
        return Queued(batch=batch) if is_waiting else None

    def overview(self) -> Overview:
        if self._exists():
            return Overview(**dict(self._model.status()), waiting=len(self._on_their_way()))
        history, empty = self._model.history, QueueStatus(served=False, entries=0, failed={})
        return Overview(**dict(Status.of(str(history.store), history.read(), empty)), waiting=0)

    def _exists(self) -> bool:
        return self._model.history.read().head is not None

    def _publish(self, listing: Listing, size: int) -> str:
        from upland.streaming.queue import MAX_ENTRIES

        self._model.history.create()
        queue = self._model.publisher.queue
        entries = 1 + math.ceil(len(listing.items) / CHUNK_IMAGES + size / CHUNK_BYTES)
        if not queue.is_served() and len(queue) + entries > MAX_ENTRIES:
            raise Unreachable(
                f"nothing is serving {queue.store}, and its queue has no room; run `upland up`"
            )
        return self._model.publish(listing)

    def _on_their_way(self) -> set[str]:
        queue, batches, entry = self._model.publisher.queue, set(), "0-0"
        while header := queue.header_after(entry):
            batches.add(header.batch)
            entry = header.entry
        return batches.union(queue.unended())
