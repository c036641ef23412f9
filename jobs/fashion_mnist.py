#!/usr/bin/env python
"""HILAND's Table 1: Fashion-MNIST, one class a step, on VGG-16.

With --whole-cnn, also Algorithm 1 as first stated: a whole network is trained for each step.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from papers import whole_networks
from papers.backbones import paper_backbone
from upland.evaluation import protocol
from upland.evaluation.experiment import Experiment, run_job, sample
from upland.evaluation.features import FeatureSet
from upland.images.datasets import FASHION_CLASSES, fashion_mnist
from upland.learners import Hiland
from upland.settings import Settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the four IDX files")
    parser.add_argument("--out", type=Path, help="for results; an earlier run's folder resumes it")
    parser.add_argument("--paper", action="store_true", help="train the heads as the paper does")
    parser.add_argument("--backbone", default="vgg16")
    parser.add_argument("--size", type=int, help="the backbone's input, in pixels")
    parser.add_argument("--sample", type=int, help="use only so many training images a class")
    parser.add_argument("--test-sample", type=int, help="use only so many test images a class")
    parser.add_argument("--memory", type=int, default=protocol.REPLAY_EXEMPLARS)
    parser.add_argument("--whole-cnn", type=int, metavar="N", help="N iterations for each network")
    args = parser.parse_args()

    everything = [split.items() for split in fashion_mnist(args.data)]
    train, test = sample(everything[0], args.sample), sample(everything[1], args.test_sample)
    experiment = Experiment("Fashion-MNIST", args.out, vars(args))
    backbone = paper_backbone(args.backbone, args.size)
    data = FeatureSet.extract(train, test, backbone)
    groups = protocol.in_groups(FASHION_CLASSES, step=1, base=2)

    def row(name: str, steps: list[list[str]], memory: int | None = None, **options: Any) -> None:
        fixed = {"variant": "I", "thresholds": "fixed"}
        options = (Hiland.PAPER if args.paper else {}) | fixed | options
        learner = Settings(learner="hiland", options=options, memory=memory)
        experiment.add_run(name, partial(protocol.run, learner, data, steps))

    row("All classes at once", [list(FASHION_CLASSES)], iterations=8550)
    row("Algorithm 1-TL", groups, iterations=200, extra_iterations=150)
    row("with data reduction", groups, memory=args.memory)
    row(
        "and thresholds (HILAND-I)",
        groups,
        memory=args.memory,
        thresholds="powell" if args.paper else "exact",
    )
    if args.whole_cnn:
        whole = partial(
            whole_networks.run, backbone, (train, test), groups, args.memory, args.whole_cnn
        )
        experiment.add_run("Algorithm 1, whole CNNs", whole)
    experiment.report()


if __name__ == "__main__":
    run_job(main)
