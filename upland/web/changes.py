"""The two ways by which a batch or a correction reaches a model.

Both answer only once the change is on disk, so a crash loses nothing that was acknowledged.
"""

import math
from functools import partial
from typing import Protocol

from starlette.concurrency import run_in_threadpool

from upland.classifier import Classifier
from upland.errors import TransientError
from upland.images import Listing
from upland.images.chunks import CHUNK_BYTES, CHUNK_IMAGES
from upland.progress import Watcher
from upland.storage.format import Receipt
from upland.training.commands import Command
from upland.web.schemas import Finished, Overview, Queued
from upland.web.workers import Worker


class Changes(Protocol):
    async def submit(
        self, batch: str, listing: Listing, size: int, watcher: Watcher
    ) -> Queued | Finished:
        """Take a batch of about `size` bytes."""

    async def correct(self, command: Command) -> Receipt:
        """Carry out a correction, after the batches that came before it."""

    def state(self, batch: str) -> Queued | Finished | None:
        """None if there is no such batch."""

    def overview(self) -> Overview: ...


class InFile:
    """A file has no queue that would outlast the process, so a request waits for its commit."""

    def __init__(self, model: Classifier) -> None:
        self._model, self._worker = model, Worker("learning")

    async def submit(self, batch: str, listing: Listing, size: int, watcher: Watcher) -> Finished:
        learn = partial(self._model.learn, listing, batch=batch)
        return Finished.of(await self._worker.run(learn, watcher))

    async def correct(self, command: Command) -> Receipt:
        return await self._worker.run_to_its_end(partial(self._model.apply, command))

    def state(self, batch: str) -> Finished | None:
        receipt = self._model.repository.receipt(batch)
        return Finished.of(receipt) if receipt else None

    def overview(self) -> Overview:
        return Overview(**dict(self._model.status()), waiting=self._worker.waiting)


class InRedis:
    def __init__(self, model: Classifier) -> None:
        self._model = model
        # Corrections wait for the coordinator, and must not use up the threads that serve reads.
        self._correcting = Worker("correcting")

    async def submit(self, batch: str, listing: Listing, size: int, watcher: Watcher) -> Queued:
        """Once begun, this goes on without its client: the queue would keep half a batch."""
        await run_in_threadpool(watcher.watching()(self._publish), batch, listing, size)
        return Queued(batch=batch)

    async def correct(self, command: Command) -> Receipt:
        return await self._correcting.run_to_its_end(partial(self._model.apply, command))

    def state(self, batch: str) -> Queued | Finished | None:
        batches = self._model.publisher.batches
        if (state := batches.state(batch)) is None:
            return None
        if receipt := batches.outcome(batch):
            return Finished.of(receipt)
        return Queued(batch=batch, state="arriving" if state == "arriving" else "queued")

    def overview(self) -> Overview:
        status = self._model.status()
        return Overview(**dict(status), waiting=len(status.queue.batches if status.queue else ()))

    def _publish(self, batch: str, listing: Listing, size: int) -> None:
        from upland.streaming.queue import MAX_ENTRIES

        self._model.repository.create()
        queue = self._model.publisher.queue
        entries = 1 + math.ceil(len(listing.items) / CHUNK_IMAGES + size / CHUNK_BYTES)
        if not queue.is_served() and len(queue) + entries > MAX_ENTRIES:
            raise TransientError(
                f"nothing is serving {queue.store}, and its queue has no room; run `upland up`"
            )
        self._model.publish(listing, batch=batch)
