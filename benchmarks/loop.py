"""How well `sort` and `diagnose` do on several subjects. The test images are the pile."""

import argparse
import collections
import json
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.setting import scratch
from benchmarks.subjects import table
from upland import Classifier
from upland.curation.results import MIN_ACCURACY, Sorted
from upland.images import Item, Listing, scan_split
from upland.training.writer import share_backbone

DRAWS, WRONG_SHARE, BATCH_IMAGES = 3, 0.1, 15
Teach = Callable[..., Classifier]


def measure(subject: Path, folder: Path) -> dict[str, float]:
    train, test = (part.items for part in scan_split(subject))
    (whole := Classifier(folder / "whole")).learn(Listing(train))
    made: list[Classifier] = []

    def teach(*batches: list[Item]) -> Classifier:
        """From the same networks, to share their cache. Learning weights the layers afresh."""
        made.append(model := Classifier(folder / str(len(made))))
        share_backbone(whole.repository, model.repository)
        for batch in batches:
            model.learn(Listing(batch))
        return model

    found = whole.sort(Listing(test))
    probabilities = whole.predict_proba(Listing(test))
    right = np.array(whole.classes)[probabilities.argmax(1)] == [item.label for item in test]
    means = right[np.argsort(-probabilities.max(1))].cumsum() / np.arange(1, len(test) + 1)
    figures = {
        "sorted: right": _accuracy(found, test),
        "sorted: share": found.sorted / len(test),
        "sorted: of hindsight": found.sorted / (1 + np.flatnonzero(means >= MIN_ACCURACY).max()),
        "suspects when clean": len(whole.diagnose().suspects) / len(train),
    }
    draws = collections.defaultdict(list)
    for draw in map(random.Random, range(DRAWS)):
        for trial in (_half_taught, _scattered, _bad_batch):
            for name, value in trial(teach, train, test, draw).items():
                draws[name].append(value)
    return figures | {name: statistics.fmean(values) for name, values in draws.items()}


def _half_taught(
    teach: Teach, train: list[Item], test: list[Item], draw: random.Random
) -> dict[str, float]:
    names = _names(train)
    untaught = set(draw.sample(names, len(names) // 2))
    found = teach([item for item in train if item.label not in untaught]).sort(Listing(test))
    groups = collections.defaultdict(list)
    for item, image in zip(test, found.images, strict=True):
        if image.group:
            groups[image.group].append(item.label)
    leading = {name for own in groups.values() for name in own if 2 * own.count(name) > len(own)}
    grouped = {"half: kinds with a group": len(leading & untaught) / len(untaught)}
    return grouped | ({"half: sorted right": _accuracy(found, test)} if found.sorted else {})


def _scattered(
    teach: Teach, train: list[Item], test: list[Item], draw: random.Random
) -> dict[str, float]:
    wrong = set(draw.sample(train, round(WRONG_SHARE * len(train))))
    others = {name: [other for other in _names(train) if other != name] for name in _names(train)}
    noisy = [
        replace(i, label=draw.choice(others[i.label or ""])) if i in wrong else i for i in train
    ]
    return _found("scattered", teach(noisy), wrong)


def _bad_batch(
    teach: Teach, train: list[Item], test: list[Item], draw: random.Random
) -> dict[str, float]:
    right, given = draw.sample(_names(train), 2)
    if len(wrong := [item for item in test if item.label == right][:BATCH_IMAGES]) < BATCH_IMAGES:
        return {}
    return _found("batch", teach(train, [replace(i, label=given) for i in wrong]), set(wrong))


def _found(trial: str, model: Classifier, wrong: set[Item]) -> dict[str, float]:
    suspects = {suspect.path for suspect in model.diagnose().suspects}
    hits = len(suspects & {item.source for item in wrong})
    precision = {f"{trial}: suspects right": hits / len(suspects)} if suspects else {}
    return {f"{trial}: found": hits / len(wrong)} | precision


def _accuracy(found: Sorted, test: Sequence[Item]) -> float:
    pairs = zip(found.images, test, strict=True)
    return statistics.fmean(image.label == item.label for image, item in pairs if image.label)


def _names(items: Sequence[Item]) -> list[str]:
    return sorted({item.label or "" for item in items})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="+", type=Path, help="each with train/ and test/")
    results = {}
    for subject in parser.parse_args().subjects:
        with scratch() as folder:
            results[subject.stem] = measure(subject, folder)
        print(subject.stem, json.dumps(results[subject.stem]), flush=True)
    for key in {key: None for found in results.values() for key in found}:
        table({"balanced": results}, list(results), key)


if __name__ == "__main__":
    main()
