"""The receiving end of the queue: chunks go to extractors, and ended batches to the step.

Redis is the only truth. Every move can be repeated, so after any trouble the consumer forgets what
it was doing and reads the queue from the start.
"""

import collections
import concurrent.futures
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

from upland.backbones.extracted import Extracted
from upland.errors import TransientError, UplandError, UsageError
from upland.images.chunks import SAMPLE_CHUNKS
from upland.storage.version import Version
from upland.streaming.improving import Improver
from upland.streaming.queue import MAX_ENTRIES, SERVED_SECONDS, Queue
from upland.streaming.states import Batches
from upland.streaming.steps import MAX_TRIES, Steps, describe
from upland.streaming.wire import Header
from upland.training.improve import improve
from upland.training.improvement import Improvement
from upland.training.step import can_defer
from upland.training.writer import Writer

log = logging.getLogger(__name__)

POLL_SECONDS = 0.03
PAUSE_AFTER_TROUBLE_SECONDS = 1
ABANDONED_SECONDS = 3600
"""A batch that gets no chunk and no end marker for this long is cleared away."""
MAX_MERGED_CHUNKS = 64


class Extractors(Protocol):
    """Workers that fetch chunks from the queue themselves, so that no image passes through here."""

    def has_room(self) -> bool: ...

    def follow(self, backlog: int) -> None:
        """Hear, every few seconds, how many chunks wait for an extractor."""

    def extract(self, chunk: Header) -> Future[Extracted | None]:
        """Gives None if the entry has left the queue."""

    def extract_again(self, batch: str, chunk: int) -> Future[Extracted | None]:
        """A staged chunk, with the backbone that the model has now."""

    def prepare(self, sample: Sequence[Header]) -> Future[None]:
        """Gives the model its backbone."""


class Consumer:
    def __init__(self, queue: Queue, writer: Writer, extractors: Extractors) -> None:
        self._queue, self._writer, self._extractors = queue, writer, extractors
        self.batches = Batches(queue, writer.repository)
        self._steps = Steps(
            queue, self.batches, writer, lambda *chunk: extractors.extract_again(*chunk).result()
        )
        self._improver = Improver(queue, self._improve)
        self._stepper = ThreadPoolExecutor(1, "step")
        self._step: Future[list[Header]] | None = None
        self.images_staged = 0
        self._reset()

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self._turn()
            except Exception as error:
                log.warning("%s", describe(error), exc_info=not isinstance(error, UplandError))
                stop.wait(PAUSE_AFTER_TROUBLE_SECONDS)
                self._reset()
        self._stepper.shutdown()

    def _reset(self) -> None:
        if self._step:
            concurrent.futures.wait([self._step])
        self._step = None
        self._cursor, self._since, self._beat = "0-0", time.monotonic(), -float("inf")
        self._waiting: list[Header] = []
        self._running: dict[Future[Any], Sequence[Header]] = {}
        self._tries: collections.Counter[str] = collections.Counter()

    def _turn(self) -> None:
        version = self._writer.repository.read().current
        while header := self._queue.header_after(self._cursor):
            self._cursor = header.entry
            self._waiting.append(header)
        self._dispatch(version)
        # After dispatching, so that the backlog is what no extractor had room for.
        if time.monotonic() - self._beat > SERVED_SECONDS / 10:
            self._keep_house()
        self._start_step(version)
        futures = [*self._running, *filter(None, [self._step])]
        if not futures:
            time.sleep(POLL_SECONDS)
        for future in concurrent.futures.wait(futures, POLL_SECONDS, "FIRST_COMPLETED").done:
            if future is self._step:
                self._step = None
                self._put_back(future.result())
            else:
                self._collect(future, self._running.pop(future))

    def _keep_house(self) -> None:
        self._queue.mark_served()
        self._extractors.follow(sum(header.kind == "chunk" for header in self._waiting))
        self._improver.look()
        self._beat = time.monotonic()
        # After an outage, publishers get their full time again.
        if self._beat - self._since > ABANDONED_SECONDS and not len(self._queue):
            self.batches.abandon(ABANDONED_SECONDS)

    def _improve(self, deadline: float, report: Callable[[str], None]) -> Improvement:
        writer, check = self._writer, self.batches.check_switch
        return improve(writer.repository, deadline, check, report, writer.run_candidates)

    def _dispatch(self, version: Version) -> None:
        """Hand waiting chunks to extractors: one by one, or as the sample for a first backbone."""
        for header in [h for h in self._waiting if h.kind == "chunk"]:
            if not header.problem and not (version.backbone and self._extractors.has_room()):
                continue
            self._waiting.remove(header)
            if not self.batches.turn_away(header):
                self._running[self._extractors.extract(header)] = [header]
        if version.backbone is None and not self._running and (sample := self._sample()):
            self._waiting = [header for header in self._waiting if header not in sample]
            if sample := [header for header in sample if not self.batches.turn_away(header)]:
                self._running[self._extractors.prepare(sample)] = sample

    def _sample(self) -> list[Header]:
        """The first chunks of a batch that has enough of them, has ended, or can send no more."""
        chunks = collections.defaultdict(list)
        for header in self._waiting:
            if header.kind == "chunk":
                chunks[header.batch].append(header)
            own = chunks[header.batch]
            if own and (header.kind == "end" or len(own) == SAMPLE_CHUNKS):
                return own
        return max(chunks.values(), key=len) if len(self._waiting) >= MAX_ENTRIES and chunks else []

    def _collect(self, future: Future[Extracted | None], headers: Sequence[Header]) -> None:
        error, first = future.exception(), headers[0]
        if isinstance(error, TransientError):
            raise error
        if error is None and (extracted := future.result()) is not None:
            self._queue.stage(first, extracted)
            self.images_staged += len(extracted)
            self._tries.pop(first.entry, None)
            return
        if error is not None:
            self._tries[first.entry] += 1
            if isinstance(error, UsageError) or self._tries[first.entry] >= MAX_TRIES:
                self.batches.fail(first, describe(error))
        self._put_back([header for header in headers if self._queue.holds(header.entry)])

    def _put_back(self, headers: Sequence[Header]) -> None:
        self._waiting = sorted([*self._waiting, *headers], key=lambda header: header.place)

    def _start_step(self, version: Version) -> None:
        """Markers take their turns in order, each once all chunks before it are staged."""
        if self._step:
            return
        extracting = [header for headers in self._running.values() for header in headers]
        markers: list[Header] = []
        for marker in [header for header in self._waiting if header.kind != "chunk"]:
            earlier = (
                h
                for h in [*self._waiting, *extracting]
                if h.kind == "chunk" and h.place < marker.place
            )
            if any(header.batch == marker.batch for header in earlier):
                break
            if markers and not self._may_merge(version, [*markers, marker]):
                break
            self._waiting.remove(marker)
            if not self.batches.turn_away(marker):
                markers.append(marker)
        if markers:
            self._step = self._stepper.submit(self._steps.run, markers)

    def _may_merge(self, version: Version, markers: Sequence[Header]) -> bool:
        """Only if the result is the same."""
        return (
            all(marker.kind == "end" for marker in markers)
            and len({marker.batch for marker in markers}) == len(markers)
            and sum(marker.number for marker in markers) <= MAX_MERGED_CHUNKS
            and can_defer(version)
        )
