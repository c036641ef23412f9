#!/usr/bin/env python
"""What the search and the tuning each add to `hiland-ias`, with 2,000 exemplars.

Every variant learns the same class orders. A gain is the full learner's final accuracy less the
variant's, with its standard error over the orders.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from upland.learners.learner import Learner
from upland.learners.papers.hiland import Hiland
from upland.learners.papers.hiland_ias import HilandIas

VARIANTS: dict[str, Callable[..., Learner]] = {
    "hiland-ias": HilandIas,
    "without search": partial(HilandIas, search=False),
    "without tuning": partial(HilandIas, tune=False),
    "without either": partial(HilandIas, search=False, tune=False),
    "hiland": Hiland,
    "hiland, paper": partial(Hiland, **Hiland.PAPER),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path, help="an .npz of train and test features and labels")
    parser.add_argument("--step", type=int, default=10, help="classes a step")
    parser.add_argument("--small", type=int, help="cut every second class to this many images")
    parser.add_argument("--orders", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(1)
    with np.load(args.features) as file:
        features, labels = file["train_features"], file["train_labels"]
        test, truth = file["test_features"], file["test_labels"]

    def run(make: Callable[..., Learner], seed: int) -> tuple[float, float]:
        order = np.random.default_rng(seed).permutation(np.unique(labels))
        classes = [
            np.flatnonzero(labels == c)[: args.small if at % 2 else None]
            for at, c in enumerate(order)
        ]
        learner, started = make(memory=2000, seed=seed), time.process_time()
        for first in range(0, len(classes), args.step):
            rows = np.concatenate(classes[first : first + args.step])
            learner.partial_fit(features[rows], labels[rows])
        seconds = time.process_time() - started
        return 100 * float(np.mean(learner.predict(test) == truth)), seconds

    print(f"{'':16}{'final %':>8}{'gain':>8}{'error':>8}{'CPU s':>8}")
    full = None
    for name, make in VARIANTS.items():
        accuracy, seconds = np.array([run(make, seed) for seed in range(args.orders)]).T
        full = accuracy if full is None else full
        gains = full - accuracy
        error = gains.std(ddof=1) / args.orders**0.5 if args.orders > 1 else np.nan
        figures = f"{accuracy.mean():8.2f}{gains.mean():+8.2f}{error:8.2f}{seconds.mean():8.1f}"
        print(f"{name:16}{figures}", flush=True)


if __name__ == "__main__":
    main()
