"""Predictions against their labels."""

import collections
import statistics
from collections.abc import Iterable, Sequence

from upland.errors import UsageError
from upland.images import Listing
from upland.images.names import some
from upland.inference.prediction import Prediction
from upland.records import Record, Skipped

WORST_MISTAKES = 48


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


class Evaluation(Record):
    accuracy: float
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
        accuracy=1 - len(mistakes) / len(labels),
        mean_class_accuracy=statistics.fmean(found.accuracy for found in classes.values()),
        images=len(labels),
        unknown_rate=statistics.fmean(guess.unknown for guess in predictions),
        calibration_error=sum(map(abs, gaps)) / len(labels),
        classes=classes,
        confusions=[Confusion(label=a, predicted=b, images=n) for (a, b), n in pairs.most_common()],
        mistakes=sorted(mistakes, key=lambda mistake: -mistake.probability)[:WORST_MISTAKES],
    )


def of_known_classes(listing: Listing, known: Sequence[str]) -> Listing:
    """Classes match by name. Those that only one side has are named in a warning."""
    learned, tested = set(known), {item.label or "" for item in listing.items}
    if not learned & tested:
        raise UsageError(
            f"the model knows none of the classes {some(sorted(tested))}; check the folder"
        )
    warnings = list(listing.warnings)
    if others := sorted(tested - learned):
        warnings.append(f"not scored, since the model does not know them: {some(others)}")
    if untested := sorted(learned - tested):
        warnings.append(f"no test images of {some(untested)}")
    return Listing([item for item in listing.items if item.label in learned], warnings)


def evaluate(listing: Listing, answers: Iterable[Prediction | Skipped]) -> Evaluation:
    labels, predictions, skipped = [], [], []
    for item, answer in zip(listing.items, answers, strict=True):
        if isinstance(answer, Skipped):
            skipped.append(answer)
        else:
            labels.append(item.label or "")
            predictions.append(answer)
    if not labels:
        raise UsageError(
            f"no image is readable ({skipped[0].path}: {skipped[0].reason}); check the files"
        )
    return score(labels, predictions).model_copy(
        update={"skipped": skipped, "warnings": listing.warnings}
    )
