"""The extractors of a cluster, as one model sees them."""

import collections
import contextlib
import threading
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import ray
from ray.autoscaler.sdk import request_resources
from ray.exceptions import RayError, RayTaskError

from upland.actors.extractor import Extractor
from upland.actors.placement import Slot, nodes_reaching, slots
from upland.backbones.cache import FeatureCache
from upland.backbones.extracted import Extracted
from upland.images.chunks import Chunk
from upland.storage.redis_keys import Address
from upland.streaming.steps import MAX_TRIES
from upland.streaming.wire import Header

THREADS_PER_EXTRACTOR = 2
CALLS_PER_EXTRACTOR = 3
"""One in the backbone, one being decoded, and one so that neither waits for the coordinator."""
LOOK_FOR_NODES_SECONDS = 2
CLEAR_CACHE_SECONDS = 60
GROW_SECONDS = 30
"""A backlog that lasts this long asks an autoscaler for another GPU."""
IDLE_SECONDS = 300
"""After this long without work, all extractors but one are let go, and with them their nodes."""


class ExtractorPool:
    """Starts extractors as the backlog needs them, on whichever nodes are alive.

    Extractors are named, so all pools share them. One dies with the process that started it, and
    the next pool that needs it starts another.
    """

    def __init__(self, address: Address) -> None:
        self._address, self._lock = address, threading.RLock()
        self._actors: dict[Slot, Any] = {}
        self._places: list[Slot] = []
        self._calls: dict[Future[Any], tuple[Slot, Any]] = {}
        self._looked = -float("inf")
        self._last_call = self._last_relief = time.monotonic()
        self._has_asked = False

    def has_room(self) -> bool:
        return min(self._slots().values(), default=CALLS_PER_EXTRACTOR) < CALLS_PER_EXTRACTOR

    def follow(self, backlog: int) -> None:
        now = time.monotonic()
        if not backlog or self.has_room():
            self._last_relief = now
        elif now - self._last_relief > GROW_SECONDS:
            if self._address.is_networked:
                gpus = int(ray.cluster_resources().get("GPU", 0))
                request_resources(bundles=[{"GPU": 1}] * (gpus + 1))
                self._has_asked = True
            self._last_relief = now
        if now - self._last_call > IDLE_SECONDS and not any(self._slots().values()):
            with self._lock:
                # An actor ends when its creator drops the handle. Other pools then start their own.
                self._actors = dict(list(self._actors.items())[:1])
            if self._has_asked:
                request_resources(bundles=[])
                self._has_asked = False

    def extract(self, chunk: Header) -> Future[Extracted | None]:
        return self._call("extract_queued", chunk)

    def extract_all(self, chunks: Iterable[Chunk], total: int) -> list[Extracted]:
        """Features of images that are not to be learned, out of `total` in all."""
        calls: list[tuple[Chunk, Future[Extracted]]] = []
        for chunk in chunks:
            while not self.has_room():
                time.sleep(0.01)
            calls.append((chunk, self._call("extract", chunk, total)))
        found = []
        for chunk, call in calls:
            for _ in range(MAX_TRIES):
                if isinstance(call.exception(), RayError):  # Its extractor died.
                    call = self._call("extract", chunk, total)
            found.append(call.result())
        return found

    def extract_again(self, batch: str, chunk: int) -> Future[Extracted | None]:
        return self._call("extract_again", batch, chunk)

    def prepare(self, sample: Sequence[Header]) -> Future[None]:
        return self._call("prepare", sample)

    def warm(self) -> None:
        """Start one extractor now, so that the first batch does not wait for it."""
        self._actor(next(iter(self._slots())))

    def clear_caches(self, digests: list[bytes]) -> None:
        """Each node has a cache of its own, and this one's fills when a backbone is revised."""
        FeatureCache().forget(digests)
        firsts = [slot for slot in self._slots() if slot.number == 0]
        calls = [self._actor(slot).clear_cache.remote(digests) for slot in firsts]
        with contextlib.suppress(RayError):  # The commit stands, whatever became of a node.
            ray.get(calls, timeout=CLEAR_CACHE_SECONDS)

    def _slots(self) -> dict[Slot, int]:
        """The calls under way at each place for an extractor."""
        with self._lock:
            for call in [call for call in self._calls if call.done()]:
                (slot, actor), error = self._calls.pop(call), call.exception()
                if isinstance(error, RayError) and not isinstance(error, RayTaskError):
                    self._looked = -float("inf")
                    if self._actors.get(slot) is actor:
                        del self._actors[slot]
            if time.monotonic() - self._looked > LOOK_FOR_NODES_SECONDS:
                self._places, self._looked = slots(nodes_reaching(self._address)), time.monotonic()
            load = collections.Counter(slot for slot, _ in self._calls.values())
            return {slot: load[slot] for slot in self._places}

    def _actor(self, slot: Slot) -> Any:
        with self._lock:
            if slot not in self._actors:
                options = slot.options() | {"max_concurrency": THREADS_PER_EXTRACTOR}
                self._actors[slot] = ray.remote(Extractor).options(**options).remote()
            return self._actors[slot]

    def _call(self, method: str, *arguments: object) -> Future[Any]:
        with self._lock:
            load = self._slots()
            # A running extractor with a free thread comes before starting another.
            slot = min(
                load, key=lambda s: load[s] if s in self._actors else THREADS_PER_EXTRACTOR - 0.5
            )
            actor = self._actor(slot)
            call = getattr(actor, method).remote(self._address.url, *arguments).future()
            self._calls[call], self._last_call = (slot, actor), time.monotonic()
        outcome: Future[Any] = Future()
        call.add_done_callback(partial(_pass_on, outcome))
        return outcome


def _pass_on(outcome: Future[Any], call: Future[Any]) -> None:
    """Takes no lock: it runs on the thread of Ray's that the lock's holder may be waiting for."""
    if (error := call.exception()) is None:
        outcome.set_result(call.result())
    else:
        outcome.set_exception(error.cause if isinstance(error, RayTaskError) else error)
