"""Answering from the latest version."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from upland.backbones.backbone import Backbone
from upland.backbones.hardware import Precision
from upland.errors import UplandError
from upland.learners.confidence import Judge
from upland.model.cache import FeatureCache
from upland.model.chunks import Chunk, Encoded
from upland.model.extraction import extract, overlapped
from upland.model.history import History
from upland.model.learner_state import StoredLearner
from upland.model.manifest import Manifest, Skipped
from upland.model.prediction import Choice, Prediction
from upland.storage.blobs import Blobs
from upland.storage.store import Store

CLOSE_CALL = 0.6
"""If the runner-up has this share of the winner's probability, float32 settles the matter.

Half precision could tip such a call, and the answer would then depend on the machine.
"""


@dataclass(frozen=True)
class Snapshot:
    """One whole version, ready to predict. Safe to share between threads."""

    version: int
    classes: list[str]
    judge: Judge
    backbone: Backbone

    @torch.no_grad()
    def judged(self, features: NDArray[np.float16]) -> tuple[torch.Tensor, torch.Tensor]:
        """Probabilities and `unknown` for features of this version's backbone."""
        probabilities, unknown = self.judge(torch.tensor(features, dtype=torch.float32))
        return probabilities, unknown

    def predict(
        self, chunk: Chunk, top: int = 1, cache: FeatureCache | None = None
    ) -> list[Prediction | Skipped]:
        """An answer for each image of the chunk, in order."""
        precision = self.backbone.precision(bulk=False)
        answers = self._answer(chunk, precision, max(top, 2), cache)
        close = [
            place
            for place, answer in enumerate(answers)
            if isinstance(answer, Prediction)
            and any(c.probability > CLOSE_CALL * answer.probability for c in answer.top[1:2])
        ]
        if close and precision != "float32":
            settled = self._answer([chunk[place] for place in close], "float32", max(top, 2), cache)
            for place, answer in zip(close, settled, strict=True):
                answers[place] = answer
        return [
            a.model_copy(update={"top": a.top[:top]}) if isinstance(a, Prediction) else a
            for a in answers
        ]

    def _answer(
        self, chunk: Chunk, precision: Precision, top: int, cache: FeatureCache | None
    ) -> list[Prediction | Skipped]:
        # Numbered, because two images may have the same source.
        numbered = [
            Encoded(str(place), "", image.data, image.problem) for place, image in enumerate(chunk)
        ]
        found = extract(numbered, self.backbone, precision, cache)
        answers: dict[int, Prediction | Skipped] = {
            int(image.path): Skipped(path=chunk[int(image.path)].source, reason=image.reason)
            for image in found.skipped
        }
        if found.sources:
            probabilities, unknown = self.judged(found.features)
            ranked = probabilities.sort(dim=1, descending=True, stable=True)
            rows = (
                ranked.values[:, :top].tolist(),
                ranked.indices[:, :top].tolist(),
                unknown.tolist(),
            )
            for place, values, columns, is_unknown in zip(
                map(int, found.sources), *rows, strict=True
            ):
                choices = tuple(
                    Choice(label=self.classes[c], probability=p)
                    for c, p in zip(columns, values, strict=True)
                )
                answers[place] = Prediction(
                    path=chunk[place].source,
                    label=choices[0].label,
                    probability=choices[0].probability,
                    unknown=is_unknown,
                    top=choices,
                )
        return [answers[place] for place in range(len(chunk))]


def load_backbone(manifest: Manifest, store: Store, held: Backbone | None = None) -> Backbone:
    """The manifest's backbone, which is `held` if that is the same."""
    assert manifest.backbone and manifest.tuning
    if held and held.spec == manifest.backbone:
        return held
    return Backbone(manifest.backbone, *Blobs(store).get([manifest.tuning]))


class Predictor:
    """Follows a model's commits. It loads neither the exemplars nor a learner's large sums."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._backbone: Backbone | None = None
        self._latest: tuple[Manifest, Snapshot] | None = None

    def snapshot(self) -> Snapshot:
        """The current version. Costs one small read when it has not changed."""
        return self._history.reading(self._load)

    def backbone(self, manifest: Manifest) -> Backbone:
        """The manifest's backbone, which is loaded only once."""
        self._backbone = load_backbone(manifest, self._history.store, self._backbone)
        return self._backbone

    def predict(self, chunks: Iterable[Chunk], top: int = 1) -> Iterator[Prediction | Skipped]:
        """Answers in order, all from one version."""
        snapshot, cache = self.snapshot(), FeatureCache()
        for answers in overlapped(lambda chunk: snapshot.predict(chunk, top, cache), chunks):
            yield from answers

    def _load(self, manifest: Manifest) -> Snapshot:
        if not manifest.classes:
            raise UplandError(
                f"{self._history.store} knows no classes yet; let it learn some first"
            )
        if (latest := self._latest) is None or latest[0] is not manifest:
            judge = StoredLearner(manifest, self._history.store).learner.judge()
            names = [record.name for record in manifest.classes]
            latest = self._latest = (
                manifest,
                Snapshot(manifest.version, names, judge, self.backbone(manifest)),
            )
        return latest[1]
