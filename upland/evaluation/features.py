"""A data set as features, extracted once so that many runs can share them."""

import time
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upland.backbones.backbone import Backbone
from upland.backbones.spec import BackboneChoice
from upland.errors import UplandError
from upland.images import Item, class_name
from upland.model.embedded import extract_all, settle_on
from upland.model.extracted import Extracted, none_readable
from upland.model.manifest import Skipped


@dataclass(frozen=True)
class Labelled:
    features: NDArray[Any]
    labels: NDArray[np.str_]
    sources: NDArray[Any]
    skipped: Sequence[Skipped] = ()

    @classmethod
    def of(cls, parts: Sequence[Extracted]) -> "Labelled":
        skipped = [image for part in parts for image in part.skipped]
        if not (readable := [part for part in parts if part.labels]):
            raise none_readable(skipped)
        return cls(
            np.concatenate([part.features for part in readable]),
            np.array([label for part in readable for label in part.labels]),
            np.array([source for part in readable for source in part.sources], object),
            skipped,
        )

    def only(self, classes: Collection[str]) -> "Labelled":
        rows = np.isin(self.labels, list(classes))
        return Labelled(self.features[rows], self.labels[rows], self.sources[rows])


@dataclass(frozen=True)
class FeatureSet:
    train: Labelled
    test: Labelled
    extract_seconds: float = 0
    """For the training images, with the backbone's adaptation."""

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.train.labels.tolist()))

    @classmethod
    def extract(
        cls,
        train: Sequence[Item],
        test: Sequence[Item],
        backbone: BackboneChoice | Backbone,
        first: Collection[str] = (),
    ) -> "FeatureSet":
        """A backbone that is not yet settled sees only the `first` classes, as in a first step."""
        began = time.perf_counter()
        if isinstance(backbone, BackboneChoice):
            backbone = Backbone(
                *settle_on(backbone, [i for i in train if not first or i.label in first])
            )
        training = Labelled.of(extract_all(train, backbone))
        seconds = time.perf_counter() - began
        return cls(training, Labelled.of(extract_all(test, backbone)), seconds)

    @classmethod
    def load(cls, path: Path) -> "FeatureSet":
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
            raise UplandError(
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
    return Labelled(
        features, np.array([class_name(name) for name in names.tolist()])[places], sources
    )
