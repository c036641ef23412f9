"""N suggested labels against 2N random ones, with the training images as the pile.

The features are those that `suggest` has before there is a model, and `analytic` learns from them.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from benchmarks.setting import scratch
from upland.backbones.preparation import prepare_on
from upland.curation.pile import Pile
from upland.curation.similarity import sample
from upland.curation.suggesting import CANDIDATES, pick
from upland.images import Item, scan_split
from upland.learners import Analytic
from upland.settings import Settings

DRAWS, LABELS_A_CLASS = 5, (1, 2, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="with train/ and test/, or an .npz of features")
    if (data := parser.parse_args().data).suffix == ".npz":
        arrays = np.load(data)
        parts = [
            (torch.from_numpy(arrays[f"{part}_features"]), arrays[f"{part}_labels"])
            for part in ("train", "test")
        ]
    else:
        train, test = (part.items for part in scan_split(data))
        with scratch():
            backbone = prepare_on(Settings(), [Item(i.source, None, i.reader) for i in train])
            piles = [Pile.of(items, backbone) for items in (train, test)]
        parts = [(p.features, np.array([item.label for item in p.items])) for p in piles]
    (features, labels), tested = parts

    def accuracy(rows: ArrayLike) -> float:
        chosen = np.asarray(rows)
        return float(Analytic().partial_fit(features[chosen], labels[chosen]).score(*tested))

    classes, looked_at = len(set(labels)), sample(len(labels), CANDIDATES)
    suggested = looked_at[pick(features[looked_at], max(LABELS_A_CLASS) * classes)[0]]
    orders = [np.random.default_rng(seed).permutation(len(labels)) for seed in range(DRAWS)]
    for count in (each * classes for each in LABELS_A_CLASS):
        once, twice = ([accuracy(order[:n]) for order in orders] for n in (count, 2 * count))
        print(
            f"N = {count}: suggested {accuracy(suggested[:count]):.1%}, "
            f"N random {statistics.fmean(once):.1%}, "
            f"2N random {statistics.fmean(twice):.1%} ± {statistics.stdev(twice):.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
