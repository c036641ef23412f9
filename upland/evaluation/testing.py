"""A version on test images that it has not learned, and against another version."""

import collections
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from upland.errors import UsageError
from upland.evaluation.scoring import Comparison, Decline, Evaluation, score
from upland.examples import as_digests
from upland.images import Item, Listing
from upland.images.chunks import chunked
from upland.images.names import some
from upland.inference.prediction import Prediction
from upland.inference.predictor import Predictor, Snapshot
from upland.progress import progress
from upland.records import Skipped
from upland.storage.history import History, VersionName
from upland.storage.repository import Repository
from upland.wording import counted

SIGNIFICANCE = 0.05
"""Of two equally good versions, one is called worse at most this often."""


@dataclass(frozen=True)
class Test:
    tested: Snapshot
    against: Snapshot | None
    listing: Listing
    """Without the `learned` images, which either version has learned under any label."""
    learned: int

    @classmethod
    def of(
        cls,
        repository: Repository,
        predictor: Predictor,
        listing: Listing,
        version: VersionName | None,
        against: VersionName | None,
    ) -> Test:
        other = None if against is None else predictor.snapshot(against)
        tested = predictor.snapshot(version)
        warnings = [*listing.warnings, *_unmatched(listing.items, tested.classes)]
        digests = _digests(listing.items)

        def among_them(history: History) -> set[bytes]:
            versions = (history.version(history.entry(s.version)) for s in (tested, other) if s)
            return {d for version in versions for d, _, _ in version.find(as_digests(digests))}

        known = repository.reading(among_them)
        fresh = [item for item, d in zip(listing.items, digests, strict=True) if d not in known]
        if learned := len(listing.items) - len(fresh):
            if not _of_classes(fresh, tested.classes):
                raise UsageError(
                    f"the model has learned all these images ({learned}), so they cannot test it; "
                    "give others, or use `upland diagnose`"
                )
            warnings.append(f"left out {counted(learned, 'image')} that the model has learned")
        return cls(tested, other, Listing(fresh, warnings), learned)

    def run(self, unknown_rate: float, min_accuracy: float) -> Evaluation:
        items = _of_classes(self.listing.items, self.tested.classes)
        answers = dict(zip(map(id, items), _answers(self.tested, items), strict=True))
        skipped = [answer for answer in answers.values() if isinstance(answer, Skipped)]
        if len(skipped) == len(answers):
            raise UsageError(
                f"no image is readable ({skipped[0].path}: {skipped[0].reason}); check the files"
            )
        scored = [(i, a) for i in items if isinstance(a := answers[id(i)], Prediction)]
        labels = [item.label or "" for item, _ in scored]
        found = score(labels, [answer.at_rate(unknown_rate) for _, answer in scored])
        against = None
        if self.against:
            right = {id(item) for item, answer in scored if answer.label == item.label}
            against = _compare(self.against, self.listing.items, right)
        return found.model_copy(
            update={
                "learned": self.learned,
                "against": against,
                "passed": found.accuracy >= min_accuracy and not (against and against.worse),
                "skipped": skipped,
                "warnings": self.listing.warnings,
            }
        )


def _compare(other: Snapshot, items: Sequence[Item], right: Collection[int]) -> Comparison:
    """McNemar's exact test. `right` has the `id` of each item that the tested version got right.

    A class that was lost since counts as wrong, and one that is new cannot make up for it.
    """
    from scipy.special import bdtr

    items = _of_classes(items, other.classes)
    classes = collections.defaultdict(list)
    for item, answer in zip(items, _answers(other, items), strict=True):
        if isinstance(answer, Prediction):
            classes[item.label or ""].append((answer.label == item.label, id(item) in right))
    if not (pairs := [pair for own in classes.values() for pair in own]):
        raise UsageError(f"version {other.version} knows no class of these images; give another")
    lost, gained = pairs.count((True, False)), pairs.count((False, True))
    p_value = float(bdtr(gained, lost + gained, 0.5))
    each = (Decline(label=name, **_accuracies(own)) for name, own in sorted(classes.items()))
    fallen = [decline for decline in each if decline.accuracy < decline.accuracy_before]
    return Comparison(
        version=other.version,
        **_accuracies(pairs),
        lost=lost,
        gained=gained,
        p_value=p_value,
        worse=p_value < SIGNIFICANCE,
        worse_classes=sorted(fallen, key=lambda d: d.accuracy - d.accuracy_before),
    )


def _accuracies(pairs: Sequence[tuple[bool, bool]]) -> dict[str, Any]:
    before, now = (sum(hits) / len(pairs) for hits in zip(*pairs, strict=True))
    return {"images": len(pairs), "accuracy_before": before, "accuracy": now}


def _answers(snapshot: Snapshot, items: Sequence[Item]) -> Iterable[Prediction | Skipped]:
    with progress(f"Testing version {snapshot.version}", len(items)) as advance:
        for answer in snapshot.answers(chunked(items)):
            advance(1)
            yield answer


def _digests(items: Sequence[Item]) -> list[bytes]:
    digests: list[bytes] = []
    with progress("Looking for learned images", len(items)) as advance:
        for chunk in chunked(items):
            digests += (image.digest for image in chunk)
            advance(len(chunk))
    return digests


def _of_classes(items: Sequence[Item], classes: Iterable[str]) -> list[Item]:
    known = set(classes)
    return [item for item in items if item.label in known]


def _unmatched(items: Sequence[Item], classes: Iterable[str]) -> Iterable[str]:
    """Classes match by name. Warnings of those that only one side has."""
    known, tested = set(classes), {item.label or "" for item in items}
    if not known & tested:
        raise UsageError(
            f"the model knows none of the classes {some(sorted(tested))}; check the folder"
        )
    if others := sorted(tested - known):
        yield f"not scored, since the model does not know them: {some(others)}"
    if untested := sorted(known - tested):
        yield f"no test images of {some(untested)}"
