"""The paper learners on real CIFAR-100 features, in ten steps with 2,000 exemplars."""

import numpy as np
import pytest

from upland.learners.papers.hiland import Hiland
from upland.learners.papers.hiland_ias import HilandIas
from upland.learners.papers.ias import Ias


@pytest.fixture(scope="module")
def features(data):
    with np.load(data / "features" / "cifar100-dinov2s-112.npz") as file:
        return dict(file)


def accuracy(learner, features, classes=100, images=lambda label: 500):
    labels, test = features["train_labels"], features["test_labels"] < classes
    for step in np.arange(classes).reshape(-1, 10):
        rows = np.concatenate([np.flatnonzero(labels == c)[: images(c)] for c in step])
        learner.partial_fit(features["train_features"][rows], labels[rows])
    return np.mean(
        learner.predict(features["test_features"][test]) == features["test_labels"][test]
    )


def test_hiland_reaches_70_percent_and_the_anchor_beats_the_paper(features):
    default = accuracy(Hiland(memory=2000), features)
    assert default >= 0.70
    assert 0.68 < accuracy(Hiland(memory=2000, **Hiland.PAPER), features) < default - 0.03


def test_hiland_learns_from_five_images_a_class(features):
    assert accuracy(Hiland(), features, images=lambda label: 5) >= 0.53


def test_hiland_ias_reaches_74_percent(features):
    assert accuracy(HilandIas(memory=2000), features) >= 0.74


def test_tuned_thresholds_help_small_classes_beside_large_ones(features):
    tuned, untuned = (
        accuracy(HilandIas(search=False, tune=tune), features, 60, lambda c: (10, 500)[c % 2])
        for tune in (True, False)
    )
    assert tuned > untuned + 0.01


def test_ias_keeps_old_classes_from_few_exemplars(features):
    assert accuracy(Ias(memory=600), features, classes=30) >= 0.75
