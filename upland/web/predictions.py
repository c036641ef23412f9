"""One thread makes all predictions. What arrives while it works shares its next pass."""

import contextlib
import functools
import io
import itertools
import logging
import queue
import threading
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from PIL import Image

from upland.errors import UplandError
from upland.images import Item
from upland.images.chunks import Encoded, chunked
from upland.inference.prediction import Prediction
from upland.records import Skipped
from upland.storage.backbones import Backbones
from upland.storage.history import VersionName
from upland.storage.repository import Repository
from upland.training.step import made_whole
from upland.web.workers import result_of

if TYPE_CHECKING:
    from upland.backbones.backbone import Backbone
    from upland.inference.predictor import Predictor, Snapshot

log = logging.getLogger(__name__)

TURN_IMAGES = 16
"""A large request goes to the back of the line after so many, so that it holds up no other.

That is at 224 px. Smaller inputs go in turns of as many pixels, or the backbone would idle.
"""
PASS_IMAGES = 64
IDLE_SECONDS = 0.5
"""How often an idle thread looks for a new version, to have it loaded before it is needed."""

Answers = list[Prediction | Skipped]


@dataclass(frozen=True)
class _Turn:
    items: Sequence[Item]
    top: int
    snapshot: Snapshot | None
    """The version of the request's earlier turns."""
    result: Future[tuple[Snapshot, Answers]] = field(default_factory=Future)


class Predictions:
    """It has a backbone of its own: one shared with learning would make predictions wait."""

    def __init__(self, repository: Repository, version: VersionName | None = None) -> None:
        self.version = version
        self.is_warm = False
        """Whether a prediction would find torch and the backbone loaded."""
        self._repository, self._stopping = repository, threading.Event()
        self._line: queue.SimpleQueue[_Turn | None] = queue.SimpleQueue()
        self._warmed: Backbone | None = None
        self._thread = threading.Thread(target=self._run, name="predictions", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._line.put(None)
        self._thread.join()

    @functools.cached_property
    def predictor(self) -> Predictor:
        from upland.inference.predictor import Predictor

        return Predictor(self._repository, Backbones(), made_whole)

    async def answers(self, items: Sequence[Item], top: int) -> AsyncIterator[tuple[int, Answers]]:
        """An answer for each item, some at a time, and the one version that gives them all."""
        snapshot, done, count = None, 0, TURN_IMAGES
        while waiting := items[done : done + count]:
            self._line.put(turn := _Turn(waiting, top, snapshot))
            snapshot, answers = await result_of(turn.result)
            done += len(answers)
            count = TURN_IMAGES * max(1, 224**2 // snapshot.backbone.spec.size**2)
            yield snapshot.version, answers

    def _run(self) -> None:
        self._warm()
        while not self._stopping.is_set():
            if not (turns := self._waiting()):
                self._warm()
            for version in {id(turn.snapshot) for turn in turns}:
                self._answer([turn for turn in turns if id(turn.snapshot) == version])

    def _waiting(self) -> list[_Turn]:
        """Waits for the first turn, and never for a second."""
        turns: list[_Turn] = []
        with contextlib.suppress(queue.Empty):
            while sum(len(turn.items) for turn in turns) < PASS_IMAGES:
                if (turn := self._line.get(block=not turns, timeout=IDLE_SECONDS)) is None:
                    break
                if turn.result.set_running_or_notify_cancel():
                    turns.append(turn)
        return turns

    def _answer(self, turns: Sequence[_Turn]) -> None:
        try:
            snapshot, top = turns[0].snapshot or self._latest(), max(turn.top for turn in turns)
            chunks = chunked(item for turn in turns for item in turn.items)
            answers = iter([answer for chunk in chunks for answer in snapshot.predict(chunk, top)])
        except Exception as error:
            for turn in turns:
                turn.result.set_exception(error)
            return
        for turn in turns:
            own = [
                a.model_copy(update={"top": a.top[: turn.top]}) if isinstance(a, Prediction) else a
                for a in itertools.islice(answers, len(turn.items))
            ]
            turn.result.set_result((snapshot, own))

    def _latest(self) -> Snapshot:
        return self.predictor.snapshot(self.version)

    def _warm(self) -> None:
        """A backbone builds its networks on first use. Requests report whatever fails here."""
        try:
            snapshot = self._latest()
            if snapshot.backbone is not self._warmed:
                self.is_warm, self._warmed = False, snapshot.backbone
                snapshot.predict([Encoded("", "", _test_card())])
            self.is_warm = True
        except Exception as error:
            self.is_warm = False
            log.debug("Not ready to predict.", exc_info=not isinstance(error, UplandError))


def _test_card() -> bytes:
    """Has edges and gradients, because a backbone checks its precision on its first image."""
    fractal = Image.effect_mandelbrot((256, 256), (-2, -1.5, 1, 1.5), 32)
    bands = (fractal, Image.linear_gradient("L"), Image.radial_gradient("L"))
    Image.merge("RGB", bands).save(card := io.BytesIO(), "PNG")
    return card.getvalue()
