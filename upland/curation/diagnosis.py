"""How good a model is, judged with no test set: from exemplars scored as if never learned."""

import collections
import functools
import statistics
from collections.abc import Iterator

import torch

from upland.backbones.fit import Fit
from upland.curation import labels
from upland.curation.duplicates import near_duplicates
from upland.curation.results import Diagnosis, Duplicates, Suspect
from upland.errors import UsageError
from upland.evaluation.scoring import ClassScore, Confusion, interval
from upland.images.names import some
from upland.learners.calibrated import Calibrated
from upland.learners.exemplars import ClassMemory, joined
from upland.progress import progress
from upland.storage.history import History
from upland.storage.listing import Example
from upland.storage.repository import Repository
from upland.storage.store import Store
from upland.storage.version import Version


def diagnose(repository: Repository) -> Diagnosis:
    """Costs a few passes over the exemplars' features. It reads no image and changes nothing."""
    return repository.reading(lambda history: _diagnose(history, repository.store))


def _diagnose(history: History, store: Store) -> Diagnosis:
    _require_exemplars(version := history.current, store)
    pairs = collections.Counter(_held_out(version))
    tried: collections.Counter[str] = collections.Counter()
    for (label, _), count in pairs.items():
        tried[label] += count
    if not (images := tried.total()):
        raise UsageError(
            f"no class of {store} has enough images to hold one out; "
            "let it learn more, or use `upland evaluate` with test images"
        )
    scores = {
        name: ClassScore(images=count, accuracy=pairs[name, name] / count)
        for name, count in sorted(tried.items())
    }
    accuracy = sum(pairs[name, name] for name in tried) / images
    suspects, duplicates = _findings(version)
    return Diagnosis(
        version=history.number,
        accuracy=accuracy,
        margin=max(abs(end - accuracy) for end in interval(accuracy, images)),
        mean_class_accuracy=statistics.fmean(found.accuracy for found in scores.values()),
        images=images,
        classes=scores,
        confusions=[
            Confusion(label=a, predicted=b, images=n) for (a, b), n in pairs.most_common() if a != b
        ],
        suspects=sorted(suspects, key=lambda suspect: -suspect.probability),
        duplicates=duplicates,
        warnings=list(_gaps(version, scores)),
    )


def _findings(version: Version) -> tuple[list[Suspect], list[Duplicates]]:
    names = [name for name, members in version.classes.items() if members.kept]
    if len(classes := [version.classes[name] for name in names]) < 2:
        return [], []
    records = functools.cache(lambda column: (classes[column].digests, classes[column].sources))

    def example(column: int, row: int) -> Example:
        digests, sources = records(column)
        return Example(id=digests[row].tobytes().hex(), label=names[column], source=sources[row][0])

    suspects = [
        Suspect(
            id=(image := example(doubt.column, doubt.row)).id,
            path=image.source,
            label=image.label,
            suggested=names[doubt.suggested],
            probability=doubt.probability,
        )
        for doubt in labels.doubts(classes)
    ]
    return suspects, [
        Duplicates(images=(example(*one), example(*other)), similarity=similarity)
        for similarity, one, other in near_duplicates(classes)
    ]


def _require_exemplars(version: Version, store: Store) -> None:
    if len(version.classes) < 2:
        raise UsageError(f"{store} knows fewer than two classes; let it learn more first")
    if not any(members.kept for members in version.classes.values()):
        raise UsageError(
            f"{store} keeps no exemplars (memory {version.settings.memory}); "
            "use `upland evaluate` with test images, or `upland rebuild` with a larger --memory"
        )


def _held_out(version: Version) -> Iterator[tuple[str, str]]:
    """Each exemplar's label, and what the model's learner would say had it not learned it."""
    learner, names = Calibrated(version.settings.new_learner(), version.learner), [*version.classes]
    classes = ClassMemory(version.classes.values(), Fit.of(version.backbone, version.parts).trained)
    sizes = [min(size, labels.BLOCK_ROWS) for size in classes.sizes()]
    with progress("Diagnosing", sum(sizes)) as advance:
        for block in labels.blocks(sizes):
            rows = {column: classes.exemplars(column, sizes[column]) for column in block}
            with torch.no_grad():
                _, _, positions, scores = learner.held_out(rows, classes)
            columns = joined(rows)[1]
            pairs = zip(columns[positions].tolist(), scores.argmax(1).tolist(), strict=True)
            yield from ((names[column], names[best]) for column, best in pairs)
            advance(len(columns))


def _gaps(version: Version, scores: dict[str, ClassScore]) -> Iterator[str]:
    """What the diagnosis does not cover."""
    classes = version.classes
    if unscored := [name for name in classes if name not in scores]:
        yield f"not in the estimate, with too few exemplars to hold one out: {some(unscored)}"
    if large := [name for name, members in classes.items() if members.kept > labels.BLOCK_ROWS]:
        yield f"only the first {labels.BLOCK_ROWS:,} images of a class are looked at: {some(large)}"
    checked = sum(min(members.kept, labels.BLOCK_ROWS) for members in classes.values())
    if checked < (learned := version.images):
        yield f"the labels of only {checked:,} of the {learned:,} images could be checked"
    if version.settings.selection == "herding" and checked < learned:
        yield "herding puts typical images first, so the estimate may be too high"
