"""The part of `Classifier` that answers from a version."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from upland.classifier.handle import Handle
from upland.evaluation.scoring import Evaluation
from upland.images.chunks import chunked
from upland.images.inputs import Images, Labels, labelled, unlabelled
from upland.inference.prediction import (
    Explanation,
    Prediction,
    cannot_read,
    check_accuracy,
    check_top,
    check_unknown_rate,
    the_only,
)
from upland.progress import progress
from upland.records import Skipped
from upland.storage import Location, is_redis
from upland.storage.history import VersionName
from upland.unknown import UNKNOWN_RATE


class Answers(Handle):
    def predict(
        self,
        images: Images,
        top: int = 1,
        *,
        version: VersionName | None = None,
        unknown_rate: float = UNKNOWN_RATE,
    ) -> list[Prediction]:
        """A prediction for each image, in order. An unreadable image is an error.

        `unknown_rate` is the share of known classes' images that may be called unknown.
        """
        predictions = []
        for answer in self.answers(images, top, version=version, unknown_rate=unknown_rate):
            if isinstance(answer, Skipped):
                raise cannot_read(answer)
            predictions.append(answer)
        return predictions

    def answers(
        self,
        images: Images,
        top: int = 1,
        *,
        version: VersionName | None = None,
        unknown_rate: float = UNKNOWN_RATE,
    ) -> Iterator[Prediction | Skipped]:
        """Like `predict`, but one at a time, and going on past unreadable images."""
        check_top(top)
        check_unknown_rate(unknown_rate)
        items = unlabelled(images).items
        with progress("Predicting", len(items)) as advance:
            for answer in self.predictor.snapshot(version).answers(chunked(items), top):
                advance(1)
                yield answer if isinstance(answer, Skipped) else answer.at_rate(unknown_rate)

    def predict_proba(
        self, images: Images, *, version: VersionName | None = None
    ) -> NDArray[np.float32]:
        """A row an image, and a column for each of `classes`. An unreadable image is an error."""
        from upland.inference.arrays import probabilities

        return probabilities(self.predictor.snapshot(version), unlabelled(images).items)

    def embed(self, images: Images, *, version: VersionName | None = None) -> NDArray[np.float32]:
        """The features that the learner sees, a row an image. An unreadable image is an error."""
        from upland.inference.arrays import embed

        return embed(self.predictor.snapshot(version), unlabelled(images).items)

    def explain(
        self,
        image: Images,
        top: int = 3,
        *,
        version: VersionName | None = None,
        report: Location | None = None,
    ) -> Explanation:
        """The nearest learned images of the `top` classes, and where in the image the evidence is.

        `report` is an HTML file to show them in.
        """
        from upland.evaluation.report import write_explanation
        from upland.inference.explanation import explain

        check_top(top)
        item = the_only(unlabelled(image).items)
        found = explain(self.repository, self.predictor, item, top, version)
        if report:
            write_explanation(Path(report), found, item, self.repository)
        return found

    def evaluate(
        self,
        images: Images,
        labels: Labels = None,
        *,
        version: VersionName | None = None,
        unknown_rate: float = UNKNOWN_RATE,
        against: VersionName | None = None,
        min_accuracy: float = 0,
        report: Location | None = None,
    ) -> Evaluation:
        """Score the model on labelled images that it has not learned.

        It has not `passed` if it is below `min_accuracy`, or worse than the version `against` by
        more than noise. `report` is an HTML file to write.
        """
        from upland.evaluation.testing import Test

        check_unknown_rate(unknown_rate)
        check_accuracy(min_accuracy)
        test = Test.of(self.repository, self.predictor, labelled(images, labels), version, against)
        found = test.run(unknown_rate, min_accuracy)
        if report:
            from upland.evaluation.report import write_evaluation
            from upland.evaluation.report_versions import earlier_versions

            versions = earlier_versions(self.repository, test.tested, test.listing)
            name = self._opened[0]
            name = str(self.repository.store) if is_redis(name) else Path(name).name
            write_evaluation(Path(report), name, versions | {test.tested.version: found})
        return found

    def export(
        self,
        path: Location,
        *,
        version: VersionName | None = None,
        unknown_rate: float = UNKNOWN_RATE,
    ) -> None:
        """Write a version as one ONNX network, with preprocessing and class names."""
        from upland.inference.export import export

        check_unknown_rate(unknown_rate)
        export(self.predictor.snapshot(version), Path(path), unknown_rate)
