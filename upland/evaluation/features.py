"""A data set as features, extracted once so that many runs can share them."""

import time
import zipfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upland.backbones.backbone import Backbone
from upland.backbones.extracted import Extracted, none_readable
from upland.backbones.extraction import extract_all
from upland.backbones.preparation import prepare_on
from upland.backbones.reextraction import Reextraction
from upland.backbones.spec import BackboneChoice
from upland.errors import UsageError
from upland.examples import Digests, as_bytes, as_digests
from upland.images import Item, class_name
from upland.images.chunks import image_digest
from upland.records import Skipped
from upland.training.batches import Batch


@dataclass(frozen=True)
class Labelled:
    features: NDArray[Any]
    labels: NDArray[np.str_]
    sources: NDArray[Any]
    digests: Digests
    skipped: Sequence[Skipped] = ()

    @classmethod
    def of(cls, parts: Iterable[Extracted]) -> Labelled:
        parts = list(parts)
        skipped = [image for part in parts for image in part.skipped]
        if not (readable := [part for part in parts if part.labels]):
            raise none_readable(skipped)
        return cls(
            np.concatenate([part.features for part in readable]),
            np.array([label for part in readable for label in part.labels]),
            np.array([source for part in readable for source in part.sources], object),
            np.concatenate([part.digests for part in readable]),
            skipped,
        )

    def only(self, classes: Collection[str]) -> Labelled:
        rows = np.isin(self.labels, list(classes))
        return Labelled(
            self.features[rows], self.labels[rows], self.sources[rows], self.digests[rows]
        )

    def batch(self, backbone: Backbone | None) -> Batch:
        """For a version with the backbone that made the features."""
        labels, sources = self.labels.tolist(), self.sources.tolist()
        return Batch(
            "",
            [
                Extracted(
                    backbone.spec.digest if backbone else "",
                    self.features,
                    self.digests,
                    labels,
                    sources,
                    [],
                )
            ],
        )


@dataclass(frozen=True)
class FeatureSet:
    train: Labelled
    test: Labelled
    extract_seconds: float = 0
    """For the training images, with the backbone's adaptation."""
    backbone: Backbone | None = None
    again: Reextraction | None = None
    """With these two, steps can revise the backbone as those of `learn` do."""

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.train.labels.tolist()))

    @classmethod
    def extract(
        cls,
        train: Sequence[Item],
        test: Sequence[Item],
        backbone: BackboneChoice | Backbone,
        groups: Sequence[Collection[str]] = (),
    ) -> FeatureSet:
        """With `groups` of classes, extracts as `learn` and `evaluate` would in those steps.

        A backbone is then prepared on the first group alone, and only large steps are compiled for.
        """
        began, steps = time.perf_counter(), [[i for i in train if i.label in g] for g in groups]
        if isinstance(backbone, BackboneChoice):
            backbone = prepare_on(backbone, steps[0] if steps else train)
        training = Labelled.of(
            part for step in steps or [list(train)] for part in extract_all(step, backbone)
        )
        seconds = time.perf_counter() - began
        testing = Labelled.of(extract_all(test, backbone, bulk=False if groups else None))
        items: dict[bytes, Item] = {}
        for listed, part in ((train, training), (test, testing)):
            by_source = {item.source: item for item in listed}
            pairs = zip(as_bytes(part.digests), part.sources, strict=True)
            items |= {digest: by_source[source] for digest, source in pairs}
        again = Reextraction(lambda digests: {digest: items[digest] for digest in digests})
        return cls(training, testing, seconds, backbone, again)

    def seen_by(self, backbone: Backbone) -> FeatureSet:
        assert self.again
        train, test = (
            replace(part, features=self.again.features(backbone, as_bytes(part.digests)))
            for part in (self.train, self.test)
        )
        return replace(self, train=train, test=test, backbone=backbone)

    @classmethod
    def load(cls, path: Path) -> FeatureSet:
        """Read `train_features`, `train_labels`, the same for `test`, and perhaps `class_names`."""
        try:
            with np.load(path, allow_pickle=False) as arrays:
                train, test = (_labelled(arrays, part) for part in ("train", "test"))
            if train.features.shape[1] != test.features.shape[1]:
                raise ValueError("training and test features differ in width")
        except (
            OSError,
            EOFError,
            KeyError,
            IndexError,
            TypeError,
            ValueError,
            zipfile.BadZipFile,
        ) as error:
            raise UsageError(
                f"cannot read features from {path} ({error}); it needs the arrays "
                "train_features, train_labels, test_features and test_labels"
            ) from None
        return cls(train, test)


def _labelled(arrays: Any, part: str) -> Labelled:
    features, labels = arrays[f"{part}_features"], arrays[f"{part}_labels"]
    if "class_names" in arrays and labels.dtype.kind in "iu":
        if (labels < 0).any():
            raise ValueError(f"{part}_labels has negative places in class_names")
        labels = arrays["class_names"][labels]
    if not labels.size:
        raise ValueError(f"{part}_labels is empty")
    if features.ndim != 2 or labels.shape != features.shape[:1] or not np.isfinite(features).all():
        raise ValueError(f"{part}_features is not a finite matrix with one label a row")
    names, places = np.unique(labels.astype(str), return_inverse=True)
    sources = np.array([f"{part} row {row}" for row in range(len(labels))], object)
    digests = as_digests(image_digest(source.encode()) for source in sources)  # No row is another.
    labels = np.array([class_name(name) for name in names.tolist()])[places]
    return Labelled(features.astype(np.float32), labels, sources, digests)
