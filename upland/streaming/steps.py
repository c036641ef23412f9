"""What the coordinator does when end markers or a command reach the front of the queue."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from upland.backbones.extracted import Extracted
from upland.errors import StoreError, TransientError, UplandError, UsageError
from upland.heap import release_freed_memory
from upland.streaming import wire
from upland.streaming.queue import Queue
from upland.streaming.states import Batches
from upland.streaming.wire import Fields, Header
from upland.training.batches import STALE, Batch
from upland.training.commands import Prune
from upland.training.writer import CheckSwitch, Writer

log = logging.getLogger(__name__)

MAX_TRIES = 5
"""How often a step or a chunk may fail, or take its process down, before it is set aside."""
LARGE_STEP_CHUNKS = 16


def describe(error: BaseException) -> str:
    return (
        str(error) if isinstance(error, UplandError) else f"{type(error).__name__}: {error}"[:500]
    )


@dataclass(frozen=True)
class Steps:
    queue: Queue
    batches: Batches
    writer: Writer
    extract_again: Callable[[str, int], Extracted | None]
    """Gives a batch's staged chunk the features of the model's present backbone."""

    def run(self, markers: Sequence[Header]) -> list[Header]:
        """Learn the markers' batches in one commit, or run a command. Gives those to try again."""
        begun = []
        for place, marker in enumerate(markers):
            if found := self.queue.begin(marker):
                begun.append((marker, *found))
                if (
                    found[0] > 1
                ):  # It may be what took the last coordinator down; others keep clear.
                    return self._run(begun) + list(markers[place + 1 :])
        return self._run(begun)

    def _run(self, begun: Sequence[tuple[Header, int, Fields]]) -> list[Header]:
        try:
            learning = {}
            for marker, tries, fields in begun:
                try:
                    if tries > MAX_TRIES:
                        raise UsageError("the coordinator died each time it tried; see its log")
                    if marker.kind == "command":
                        self._apply(marker, fields)
                    else:
                        learning[marker] = self._staged(marker, fields)
                except UsageError as error:
                    self.batches.fail(marker, str(error))
            if learning:
                return self._learn(learning)
        except TransientError:
            raise
        except Exception as error:
            log.exception("A step failed.")
            marker, tries, _ = begun[0]
            if len(begun) > 1 or tries < MAX_TRIES:
                return [marker for marker, _, _ in begun]
            self.batches.fail(marker, describe(error))
        return []

    def _apply(self, marker: Header, fields: Fields) -> None:
        if isinstance(command := wire.read_command(fields), Prune):
            self.batches.clear_pictures()
        receipt = self.writer.apply(command, self._staged(marker, fields), self._check())
        log.info("Version %d: %s.", receipt.version, receipt.change)
        self._tidy(marker)

    def _learn(self, learning: dict[Header, Batch]) -> list[Header]:
        """Gives the batches whose features a new backbone has just made stale."""
        began, stale = time.monotonic(), []
        receipts = self.writer.learn([*learning.values()], self._check())
        for marker, receipt in zip(learning, receipts, strict=True):
            if receipt.error == STALE:
                stale.append(marker)
                continue
            if receipt.error:
                self.batches.fail(marker, receipt.error)
                continue
            log.info(
                "Version %d: batch %s, %d learned, %d duplicates, %d skipped, in a step of %.2f s.",
                *(receipt.version, receipt.batch, receipt.learned, receipt.duplicates),
                *(len(receipt.skipped), time.monotonic() - began),
            )
            self._tidy(marker)
        if sum(len(batch.parts) for batch in learning.values()) > LARGE_STEP_CHUNKS:
            release_freed_memory()
        return stale

    def _check(self) -> CheckSwitch | None:
        """Without pictures, a batch that is just being extracted could not follow a revision."""
        return self.batches.check_switch if self.writer.repository.read().head.pictures else None

    def _staged(self, marker: Header, fields: Fields) -> Batch:
        backbone, parts = self.writer.repository.read().current.backbone, []
        for chunk in range(marker.number):
            part = self.queue.staged(marker.batch, chunk)
            if part and backbone and part.backbone != backbone.digest:
                part = self.extract_again(marker.batch, chunk)
            if part is None:
                raise UsageError(
                    f"not all of the batch's {marker.number} chunks came; publish it again"
                )
            parts.append(part)
        pictures = _WaitingPictures(self.batches, marker)
        return Batch(marker.batch, parts, wire.read_warnings(fields), pictures)

    def _tidy(self, marker: Header) -> None:
        with contextlib.suppress(StoreError):  # The commit stands, and `prune` clears them too.
            if marker.number:
                self.batches.clear_pictures(marker.batch)


@dataclass(frozen=True)
class _WaitingPictures:
    batches: Batches
    marker: Header

    def __iter__(self) -> Iterator[dict[str, bytes]]:
        chunks = range(self.marker.number)
        return (self.batches.pictures(self.marker.batch, chunk) for chunk in chunks)
