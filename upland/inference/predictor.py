"""Answering from a version."""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from upland.backbones import hardware
from upland.backbones.backbone import Backbone
from upland.backbones.cache import FeatureCache
from upland.backbones.extraction import extract, overlapped
from upland.backbones.hardware import Precision
from upland.errors import UsageError
from upland.images.chunks import Chunk, Encoded
from upland.inference.prediction import Choice, Prediction
from upland.learners.calibrated import Calibrated
from upland.learners.calibration import CalibratedScorer
from upland.learners.exemplars import ClassMemory
from upland.records import Skipped
from upland.storage.backbones import Backbones
from upland.storage.history import History, VersionName
from upland.storage.repository import Repository
from upland.storage.version import Version
from upland.unknown import is_unknown

log = logging.getLogger(__name__)

CLOSE_CALL = 0.6
"""If the runner-up has this share of the winner's probability, float32 decides.

Half precision could tip such a call, and the answer would then depend on the machine.
"""


class Classified(NamedTuple):
    """A row for each readable image of a chunk, and the others by their place in it."""

    probabilities: NDArray[np.float32]
    novelty: NDArray[np.float32]
    skipped: dict[int, Skipped]


@dataclass(frozen=True)
class Snapshot:
    """One whole version, ready to predict. Safe to share between threads."""

    version: int
    classes: list[str]
    scorer: CalibratedScorer
    backbone: Backbone

    def answers(self, chunks: Iterable[Chunk], top: int = 1) -> Iterator[Prediction | Skipped]:
        """In order, with features from the cache."""
        cache = FeatureCache()
        for answers in overlapped(lambda chunk: self.predict(chunk, top, cache), chunks):
            yield from answers

    def predict(
        self, chunk: Chunk, top: int = 1, cache: FeatureCache | None = None
    ) -> list[Prediction | Skipped]:
        """An answer for each image of the chunk, in order."""
        found = self.classify(chunk, cache)
        answers: dict[int, Prediction | Skipped] = dict(found.skipped)
        places = [place for place in range(len(chunk)) if place not in answers]
        ranked = torch.from_numpy(found.probabilities).sort(dim=1, descending=True, stable=True)
        rows = (ranked.values[:, :top], ranked.indices[:, :top], torch.from_numpy(found.novelty))
        for place, values, columns, novelty in zip(
            places, *(r.tolist() for r in rows), strict=True
        ):
            choices = tuple(
                Choice(label=self.classes[c], probability=p)
                for c, p in zip(columns, values, strict=True)
            )
            answers[place] = Prediction(
                path=chunk[place].source,
                label=choices[0].label,
                probability=choices[0].probability,
                unknown=is_unknown(novelty),
                novelty=novelty,
                top=choices,
            )
        return [answers[place] for place in range(len(chunk))]

    def classify(self, chunk: Chunk, cache: FeatureCache | None = None) -> Classified:
        precision = hardware.precision(bulk=False)
        found = self._classify(chunk, precision, cache)
        best = found.probabilities.max(1, keepdims=True)
        close = np.flatnonzero((found.probabilities > CLOSE_CALL * best).sum(1) > 1)
        if len(close) and precision != "float32":
            readable = [image for place, image in enumerate(chunk) if place not in found.skipped]
            decided = self._classify([readable[row] for row in close], "float32", cache)
            found.probabilities[close], found.novelty[close] = (
                decided.probabilities,
                decided.novelty,
            )
        return found

    def _classify(
        self, chunk: Chunk, precision: Precision, cache: FeatureCache | None
    ) -> Classified:
        # Numbered, because two images may have the same source.
        numbered = [
            Encoded(str(place), "", image.data, image.problem) for place, image in enumerate(chunk)
        ]
        found = extract(numbered, self.backbone, precision, cache)
        for note in found.notes:
            _say_once(note)
        skipped = {
            int(image.path): Skipped(path=chunk[int(image.path)].source, reason=image.reason)
            for image in found.skipped
        }
        if not found.sources:
            nothing = np.zeros((0, len(self.classes)), np.float32)
            return Classified(nothing, nothing[:, 0], skipped)
        return Classified(*self.scorer.classify(found.features), skipped)


@functools.cache
def _say_once(note: str) -> None:
    log.warning("warning: an image has %s; the same goes for any like it", note)


class Predictor:
    """Follows a model's commits. It loads neither a learner's sums nor a large model's exemplars.

    `made_whole` gives an earlier version its derived state back, given the current one.
    """

    def __init__(
        self,
        repository: Repository,
        backbones: Backbones,
        made_whole: Callable[[Version, Version], Version],
    ) -> None:
        self._repository, self._backbones, self._made_whole = repository, backbones, made_whole
        self._latest: tuple[tuple[int, str], Snapshot] | None = None

    def snapshot(self, version: VersionName | None = None) -> Snapshot:
        """By default of the current version. Costs one small read when it is the one last given."""
        return self._repository.reading(lambda history: self._load(history, version))

    def _load(self, history: History, name: VersionName | None) -> Snapshot:
        entry = history.entry(name)
        if (latest := self._latest) is None or latest[0] != (entry.version, entry.manifest):
            if not (version := history.version(entry)).classes:
                raise UsageError(
                    f"{self._repository.store} knows no classes yet; let it learn some first"
                    if name is None
                    else f"version {name} knows no classes; `upland history` lists the others"
                )
            scorer = scorer_of(self._made_whole(version, history.current))
            backbone = self._backbones.of(version)
            snapshot = Snapshot(entry.version, list(version.classes), scorer, backbone)
            latest = self._latest = (entry.version, entry.manifest), snapshot
        return latest[1]


def scorer_of(version: Version) -> CalibratedScorer:
    learner = Calibrated(version.settings.new_learner(), version.learner)
    return learner.scorer(ClassMemory(version.classes.values()))
