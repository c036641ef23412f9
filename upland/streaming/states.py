"""The state of a batch in a queue. The consumer, `status`, `retry` and HTTP all ask here.

ARRIVING ─▶ QUEUED ─▶ LEARNED         A batch that is discarded, or abandoned while it is
    │        │  ▲                     arriving, has no state any more.
    ▼        ▼  │
    FAILED ◀──▶ RETRYING
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from enum import StrEnum
from functools import partial

from upland.backbones.extracted import Extracted
from upland.backbones.spec import BackboneSpec
from upland.errors import UsageError
from upland.images import Item
from upland.records import Skipped
from upland.storage.format import Receipt
from upland.storage.picture_folder import PictureFolder
from upland.storage.repository import Repository
from upland.storage.status import QueueStatus
from upland.streaming.queue import Queue
from upland.streaming.wire import Fields, Header
from upland.training.recovery import recover

log = logging.getLogger(__name__)

CUT_SHORT = "a retry has begun; if that was cut short, retry again"


class State(StrEnum):
    ARRIVING = "arriving"
    """Some chunks have come, but no end marker."""
    QUEUED = "queued"
    LEARNED = "learned"
    FAILED = "failed"
    RETRYING = "retrying"
    """Its entries are on their way back into the queue."""


TRANSITIONS: Mapping[str, tuple[State, ...]] = {
    "fail": (State.ARRIVING, State.QUEUED, State.RETRYING),
    "retry": (State.FAILED, State.RETRYING),
    "discard": (State.FAILED, State.RETRYING),
    "abandon": (State.ARRIVING,),
}
"""The states that each move starts from. A commit is what makes a queued batch learned."""


class Batches:
    """The batches of one model."""

    def __init__(self, queue: Queue, repository: Repository) -> None:
        self._queue, self._repository = queue, repository

    def state(self, batch: str) -> State | None:
        """None if there is no such batch."""
        if finished := self._past_the_queue(batch)[0]:
            return finished
        on_its_way = self.on_their_way().get(batch)
        return self._past_the_queue(batch)[0] or on_its_way  # It may have moved on meanwhile.

    def outcome(self, batch: str) -> Receipt | None:
        """A batch's receipt, which has an `error` if it failed; None while it is on its way."""
        state, reason = self._past_the_queue(batch)
        if state is State.FAILED:
            return Receipt(batch=batch, version=self._repository.read().number, error=reason)
        return self._repository.receipt(batch) if state is State.LEARNED else None

    def on_their_way(self) -> dict[str, State]:
        """In the order in which a chunk moves, so that none slips between two looks."""
        states: dict[str, State] = {}
        for header in self._queue.headers():
            if header.kind != "chunk" or header.batch not in states:
                states[header.batch] = State.ARRIVING if header.kind == "chunk" else State.QUEUED
        return dict.fromkeys(self._queue.unended(), State.ARRIVING) | states

    def failures(self) -> dict[str, str]:
        return {batch: reason or CUT_SHORT for batch, reason in self._queue.reasons().items()}

    def status(self) -> QueueStatus:
        return QueueStatus(
            served=self._queue.is_served(),
            entries=len(self._queue),
            batches={batch: state.value for batch, state in self.on_their_way().items()},
            failed=self.failures(),
        )

    def fail(self, header: Header, reason: str) -> None:
        """Set an entry aside, and its batch with it."""
        if self._past_the_queue(header.batch)[0] in (None, *TRANSITIONS["fail"]):
            log.warning("Batch %s is set aside: %s", header.batch, reason)
        self._queue.set_aside(header, reason)

    def turn_away(self, header: Header) -> bool:
        """Set an entry aside if it is malformed, or if its batch has failed."""
        if reason := header.problem or self._past_the_queue(header.batch)[1]:
            self.fail(header, reason)
        return bool(reason)

    def retry(self, batch: str, send: Callable[[Fields], None]) -> None:
        self._require(batch, "retry")
        for fields in self._queue.take_back(batch):
            send(fields)

    def discard(self, batch: str) -> None:
        self._require(batch, "discard")
        self._drop(batch)

    def abandon(self, older_than_seconds: float) -> None:
        """Clear away batches that got no end marker."""
        for batch in self._queue.unended(older_than_seconds):
            if self.state(batch) in TRANSITIONS["abandon"]:
                log.warning("Batch %s was never finished, and is cleared away.", batch)
                self._drop(batch)

    def clear_pictures(self, batch: str | None = None) -> None:
        """Remove the waiting pictures of a batch that is done with, or of all such."""
        if folder := self._folder():
            for each in folder.staged_batches() if batch is None else [batch]:
                if batch or self.state(each) in (None, State.LEARNED):
                    folder.unstage(each)

    def pictures(self, batch: str, chunk: int) -> dict[str, bytes]:
        folder = self._folder()
        return folder.staged(batch, chunk) if folder else {}

    def recover(self, batch: str, chunk: int, part: Extracted) -> tuple[list[Item], list[Skipped]]:
        """The images of a staged chunk, to extract them again with another backbone."""

        def copies(digests: list[bytes]) -> dict[bytes, Callable[[], bytes]]:
            held = self.pictures(batch, chunk)
            return {d: partial(bytes, held[d.hex()]) for d in digests if d.hex() in held}

        items, lost = recover([(digest, (source,)) for digest, _, source, _ in part.rows()], copies)
        rows = [row for row in part.rows() if row[0] in items]
        return [replace(items[d], label=label, source=source) for d, label, source, _ in rows], lost

    def check_switch(self, backbone: BackboneSpec | None) -> None:
        """Refuse a backbone if an acknowledged batch has only features from another."""
        waiting = [batch for batch, state in self.on_their_way().items() if state is State.QUEUED]
        for batch in [*waiting, *self.failures()]:
            for chunk, part in self._staged(batch):
                is_stale = backbone is None or part.backbone != backbone.digest
                if is_stale and self.recover(batch, chunk, part)[1]:
                    remedy = (
                        "wait for it" if batch in waiting else "`upland retry` it, or discard it"
                    )
                    raise UsageError(
                        f"batch {batch} has images with neither a file nor a kept picture, so it "
                        f"could not follow a new backbone; {remedy}, or give --drop-missing"
                    )

    def _staged(self, batch: str) -> Iterator[tuple[int, Extracted]]:
        for chunk in self._queue.staged_chunks(batch):
            if part := self._queue.staged(batch, chunk):
                yield chunk, part

    def _past_the_queue(self, batch: str) -> tuple[State | None, str | None]:
        """The state of a batch that has left the queue, and why if it failed."""
        has_receipt, reason = self._queue.outcome(batch)
        if has_receipt:
            return State.LEARNED, None
        return (None if reason is None else State.FAILED if reason else State.RETRYING), reason

    def _require(self, batch: str, move: str) -> None:
        if (state := self.state(batch)) not in TRANSITIONS[move]:
            found = f"batch {batch} is {state}" if state else f"there is no failed batch {batch!r}"
            raise UsageError(f"{found}; `upland status` lists those that have failed")

    def _drop(self, batch: str) -> None:
        self._queue.discard(batch)
        self.clear_pictures(batch)

    def _folder(self) -> PictureFolder | None:
        place = self._repository.read().head.pictures
        return PictureFolder(place) if place else None
