"""What the coordinator does when end markers or a command reach the front of the queue."""

import logging
import time
from collections.abc import Sequence

from upland.errors import Unreachable, UplandError
from upland.heap import release_freed_memory
from upland.model.extracted import Batch
from upland.model.writer import Writer
from upland.streaming import wire
from upland.streaming.queue import Queue
from upland.streaming.wire import Fields, Header

log = logging.getLogger(__name__)

MAX_TRIES = 5
"""How often a step or a chunk may fail, or take its process down, before it is set aside."""
LARGE_STEP_CHUNKS = 16


def describe(error: BaseException) -> str:
    return (
        str(error) if isinstance(error, UplandError) else f"{type(error).__name__}: {error}"[:500]
    )


def run_step(markers: Sequence[Header], queue: Queue, writer: Writer) -> list[Header]:
    """Learn the markers' batches as one step, or run a command. Returns those to try again."""
    begun = []
    for place, marker in enumerate(markers):
        if found := queue.begin(marker):
            begun.append((marker, *found))
            if found[0] > 1:  # It may be what took the last coordinator down, so others keep clear.
                return _run(begun, queue, writer) + list(markers[place + 1 :])
    return _run(begun, queue, writer)


def _run(begun: Sequence[tuple[Header, int, Fields]], queue: Queue, writer: Writer) -> list[Header]:
    try:
        batches = {}
        for marker, tries, fields in begun:
            try:
                if tries > MAX_TRIES:
                    raise UplandError("the coordinator died each time it tried; see its log")
                if marker.kind == "command":
                    receipt = writer.correct(marker.batch, wire.read_command(fields))
                    log.info(
                        "Version %d: %s.", receipt.version, writer.history.read().current.change
                    )
                else:
                    batches[marker] = _staged(marker, fields, queue)
            except UplandError as error:
                if isinstance(error, Unreachable):
                    raise
                fail(marker, queue, str(error))
        if batches:
            _learn(batches, queue, writer)
    except Unreachable:
        raise
    except Exception as error:
        log.exception("A step failed.")
        marker, tries, _ = begun[0]
        if len(begun) > 1 or tries < MAX_TRIES:
            return [marker for marker, _, _ in begun]
        fail(marker, queue, describe(error))
    return []


def fail(header: Header, queue: Queue, reason: str) -> None:
    if queue.failure(header.batch) is None:
        log.warning("Batch %s is set aside: %s", header.batch, reason)
    queue.set_aside(header, reason)


def _staged(marker: Header, fields: Fields, queue: Queue) -> Batch:
    if (parts := queue.staged(marker.batch, marker.number)) is None:
        raise UplandError(f"not all of the batch's {marker.number} chunks came; publish it again")
    return Batch(marker.batch, parts, wire.read_warnings(fields))


def _learn(batches: dict[Header, Batch], queue: Queue, writer: Writer) -> None:
    began = time.monotonic()
    for marker, receipt in zip(batches, writer.learn(list(batches.values())), strict=True):
        if receipt.error:
            fail(marker, queue, receipt.error)
        else:
            log.info(
                "Version %d: batch %s, %d learned, %d duplicates, %d skipped, in a step of %.2f s.",
                *(receipt.version, receipt.batch, receipt.learned, receipt.duplicates),
                *(len(receipt.skipped), time.monotonic() - began),
            )
    if sum(len(batch.parts) for batch in batches.values()) > LARGE_STEP_CHUNKS:
        release_freed_memory()
