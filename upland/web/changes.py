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
from upland.errors import TransientError
from upland.images import Listing
from upland.images.chunks import CHUNK_BYTES, CHUNK_IMAGES
from upland.storage.format import Receipt
from upland.training.commands import Command
from upland.web.schemas import Finished, Overview, Queued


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
        return await self._in_turn(lambda: self._model.apply(command))

    def state(self, batch: str) -> Finished | None:
        receipt = self._model.repository.receipt(batch)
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
        return await asyncio.wrap_future(self._correcting.submit(self._model.apply, command))

    def state(self, batch: str) -> Queued | Finished | None:
        batches = self._model.publisher.batches
        if batches.state(batch) is None:
            return None
        return Finished.of(receipt) if (receipt := batches.outcome(batch)) else Queued(batch=batch)

    def overview(self) -> Overview:
        status = self._model.status()
        return Overview(**dict(status), waiting=len(status.queue.batches if status.queue else ()))

    def _publish(self, listing: Listing, size: int) -> str:
        from upland.streaming.queue import MAX_ENTRIES

        self._model.repository.create()
        queue = self._model.publisher.queue
        entries = 1 + math.ceil(len(listing.items) / CHUNK_IMAGES + size / CHUNK_BYTES)
        if not queue.is_served() and len(queue) + entries > MAX_ENTRIES:
            raise TransientError(
                f"nothing is serving {queue.store}, and its queue has no room; run `upland up`"
            )
        return self._model.publish(listing)
