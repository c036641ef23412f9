"""Predictions against their labels."""

import collections
import itertools
import math
import statistics
from collections.abc import Sequence

from upland.inference.prediction import Prediction
from upland.records import Record, Skipped

WORST_MISTAKES = 48
COVERED_ACCURACIES = (0.99, 0.95, 0.9, 0.8)
Z_95 = 1.96


class ClassScore(Record):
    images: int
    accuracy: float


class Confusion(Record):
    label: str
    predicted: str
    images: int


class Mistake(Record):
    path: str
    label: str
    predicted: str
    probability: float


class Coverage(Record):
    """Taking the surest answers first, how many can be taken at an accuracy."""

    accuracy: float
    share: float
    min_probability: float | None
    """Of the least sure among them. None if there are none."""


class Decline(Record):
    label: str
    images: int
    accuracy_before: float
    accuracy: float


class Comparison(Record):
    """With another version, on the test images of the classes which that one knows."""

    version: int
    images: int
    accuracy_before: float
    accuracy: float
    lost: int
    gained: int
    """How many images only that version has right, and how many only this one."""
    p_value: float
    """The chance of so many losses among these, if both versions were equally good."""
    worse: bool
    """By more than noise."""
    worse_classes: list[Decline]
    """Those that fell furthest first."""


class Evaluation(Record):
    accuracy: float
    interval: tuple[float, float]
    """Wilson's 95% interval of `accuracy`."""
    mean_class_accuracy: float
    images: int
    unknown_rate: float
    calibration_error: float
    """The mean gap between confidence and accuracy, over 15 bins of confidence."""
    classes: dict[str, ClassScore]
    confusions: list[Confusion]
    """Commonest first."""
    mistakes: list[Mistake]
    """The most confident ones."""
    coverage: list[Coverage]
    learned: int = 0
    """How many test images were left out because the model has learned them."""
    against: Comparison | None = None
    passed: bool = True
    """False if it is worse than the version `against`, or below the least accuracy asked for."""
    skipped: list[Skipped] = []
    warnings: list[str] = []


def score(labels: Sequence[str], predictions: Sequence[Prediction]) -> Evaluation:
    hits, gaps = collections.defaultdict(list), [0.0] * 16
    mistakes = []
    for label, guess in zip(labels, predictions, strict=True):
        hits[label].append(is_right := guess.label == label)
        gaps[int(guess.probability * 15)] += guess.probability - is_right
        if not is_right:
            mistakes.append(
                Mistake(
                    path=guess.path,
                    label=label,
                    predicted=guess.label,
                    probability=guess.probability,
                )
            )
    classes = {
        name: ClassScore(images=len(h), accuracy=sum(h) / len(h))
        for name, h in sorted(hits.items())
    }
    pairs = collections.Counter((mistake.label, mistake.predicted) for mistake in mistakes)
    return Evaluation(
        accuracy=(accuracy := (len(labels) - len(mistakes)) / len(labels)),
        interval=interval(accuracy, len(labels)),
        mean_class_accuracy=statistics.fmean(found.accuracy for found in classes.values()),
        images=len(labels),
        unknown_rate=statistics.fmean(guess.unknown for guess in predictions),
        calibration_error=sum(map(abs, gaps)) / len(labels),
        classes=classes,
        confusions=[Confusion(label=a, predicted=b, images=n) for (a, b), n in pairs.most_common()],
        mistakes=sorted(mistakes, key=lambda mistake: -mistake.probability)[:WORST_MISTAKES],
        coverage=coverage(labels, predictions),
    )


def interval(accuracy: float, images: int) -> tuple[float, float]:
    """Wilson's, which is honest at 100% too."""
    prior = Z_95**2 / images
    centre = (accuracy + prior / 2) / (1 + prior)
    half = math.sqrt(prior * accuracy * (1 - accuracy) + prior**2 / 4) / (1 + prior)
    return max(0, centre - half), min(1, centre + half)


def coverage(labels: Sequence[str], predictions: Sequence[Prediction]) -> list[Coverage]:
    pairs = zip(labels, predictions, strict=True)
    ranked = sorted(((p.probability, p.label == label) for label, p in pairs), reverse=True)
    totals = enumerate(itertools.accumulate(is_right for _, is_right in ranked), 1)
    # By probability, since a threshold takes all or none of the answers that tie.
    cuts = {ranked[taken - 1][0]: (taken, right) for taken, right in totals}
    rows = []
    for accuracy in COVERED_ACCURACIES:
        reaching = (p for p, (taken, right) in cuts.items() if right / taken >= accuracy)
        least = min(reaching, default=None)
        share = 0 if least is None else cuts[least][0] / len(ranked)
        rows.append(Coverage(accuracy=accuracy, share=share, min_probability=least))
    return rows
