#!/usr/bin/env python
"""HILAND-I's thresholds: the exact search against Powell's method, on the same heads.

Both tune on the stored exemplars, and are judged on training rows that nothing was trained on.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import scipy.optimize  # noqa: F401  Imported here to keep it out of Powell's time.
import torch
from torch import Tensor

from upland.learners.exemplars import Rows
from upland.learners.papers.hiland import Hiland, LocalProbabilities
from upland.learners.papers.network import seeded
from upland.learners.papers.thresholds import HIGHEST, LOWEST, decide, exact, powell
from upland.learners.protocol import Context

MEMORY = 2000


def joined(classes: list[Tensor]) -> tuple[Tensor, Tensor]:
    labels = torch.repeat_interleave(torch.tensor([len(rows) for rows in classes]))
    return torch.cat(classes), labels


def compare(classes: list[Tensor], step: int, seed: int) -> dict[str, tuple[float, float]]:
    """Held-out accuracy and CPU seconds of each way to set the last step's thresholds."""
    train = [rows[: len(rows) * 4 // 5] for rows in classes]
    learner = Hiland(**Hiland.PAPER).set_params(variant="I", thresholds="fixed")
    for first in range(0, len(train), step):
        memory = Rows([rows[: MEMORY // first] for rows in train[:first]])
        learner.learn(
            dict(enumerate(train[first : first + step], first)), Context(memory, seed + first)
        )
    local = LocalProbabilities(learner.heads_)
    exemplars, labels = joined([rows[: MEMORY // len(train)] for rows in train])
    held, truth = joined([rows[len(rows) * 4 // 5 :] for rows in classes])
    probabilities, fixed = local(exemplars), learner.thresholds_
    random = torch.empty_like(fixed).uniform_(LOWEST, HIGHEST, generator=seeded(seed))
    results = {}
    for name, find, start in [
        ("fixed", None, fixed),
        ("powell", powell, random),
        ("exact", exact, fixed),
    ]:
        started = time.process_time()
        thresholds = find(probabilities, labels, start) if find else start
        seconds = time.process_time() - started
        results[name] = float((decide(local(held), thresholds) == truth).double().mean()), seconds
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path, help="an .npz with train_features and train_labels")
    parser.add_argument("--classes", type=int, default=100, help="how many, drawn at random")
    parser.add_argument("--step", type=int, default=1, help="classes a step")
    parser.add_argument("--orders", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(1)
    with np.load(args.features) as file:
        features, labels = torch.tensor(file["train_features"]).float(), file["train_labels"]
    runs = []
    for seed in range(args.orders):
        random = np.random.default_rng(seed)
        order = random.permutation(np.unique(labels))[: args.classes]
        classes = [features[random.permutation(np.flatnonzero(labels == c))] for c in order]
        runs.append(compare(classes, args.step, seed))
    for name in runs[0]:
        accuracy, seconds = np.mean([run[name] for run in runs], axis=0)
        print(f"{name:8} {accuracy:7.2%} {seconds:9.4f} s")


if __name__ == "__main__":
    main()
