"""The two ways by which a change reaches a model: in this process, or through its queue."""

import functools
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from upland.backbones.spec import BackboneSpec
from upland.errors import UsageError
from upland.images import Item, Listing
from upland.images.chunks import new_batch_id
from upland.storage.backbones import Backbones
from upland.storage.format import Receipt
from upland.storage.repository import Repository
from upland.storage.status import QueueStatus
from upland.training import embedded
from upland.training.commands import Command, Prune
from upland.training.improvement import Improvement

if TYPE_CHECKING:
    from upland.streaming.publisher import Publisher


class Embedded:
    """For a model in a file."""

    def __init__(self, repository: Repository, backbones: Backbones) -> None:
        self._repository, self._backbones = repository, backbones

    def learn(self, listing: Listing, batch: str | None = None) -> Receipt:
        batch = batch or new_batch_id()
        return embedded.learn(listing, batch, self._repository, self._backbones, self.check_switch)

    def apply(self, command: Command, items: Sequence[Item] = ()) -> Receipt:
        return embedded.apply(command, items, self._repository, self._backbones, self.check_switch)

    def improve(self, minutes: float, report: Callable[[str], None]) -> Improvement:
        from upland.training.improve import improve

        return improve(self._repository, time.time() + 60 * minutes, self.check_switch, report)

    def queue_status(self) -> QueueStatus | None:
        return None

    def check_switch(self, backbone: BackboneSpec | None) -> None:
        """Raise if a batch on its way would be lost by a switch to this backbone."""

    @functools.cached_property
    def publisher(self) -> Publisher:
        raise UsageError(
            f"{self._repository.store} is a file and has no queue; "
            "use `learn`, or the URL from `upland up`"
        )


class Queued(Embedded):
    """For a model in Redis. While it has a coordinator, changes wait their turn there."""

    def learn(self, listing: Listing, batch: str | None = None) -> Receipt:
        if not self._is_served():
            return super().learn(listing, batch)
        return self.publisher.wait(self.publisher.publish(listing.items, listing.warnings, batch))

    def apply(self, command: Command, items: Sequence[Item] = ()) -> Receipt:
        if self._is_served():
            return self.publisher.apply(command, items)
        if isinstance(command, Prune):
            self.publisher.batches.clear_pictures()
        return super().apply(command, items)

    def improve(self, minutes: float, report: Callable[[str], None]) -> Improvement:
        from upland.streaming.improving import Request

        if not self._is_served():
            return super().improve(minutes, report)
        return Request(self.publisher.queue).make(minutes, report)

    def queue_status(self) -> QueueStatus:
        return self.publisher.batches.status()

    def check_switch(self, backbone: BackboneSpec | None) -> None:
        self.publisher.batches.check_switch(backbone)

    @functools.cached_property
    def publisher(self) -> Publisher:
        from upland.streaming.publisher import Publisher

        return Publisher(self._repository)

    def _is_served(self) -> bool:
        return self._repository.read().stored is not None and self.publisher.queue.is_served()
