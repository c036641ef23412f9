#!/usr/bin/env python
"""CIFAR-100 in ten steps of ten classes, through the queue.

With --paper: HILAND's experiments 4 and 5 instead, in this process, over ten class orders.
"""

import argparse
from functools import partial
from pathlib import Path

from papers.backbones import paper_backbone
from upland.evaluation import protocol
from upland.evaluation.bench import with_usual_memory
from upland.evaluation.experiment import Experiment, run_job, sample
from upland.evaluation.features import FeatureSet
from upland.images.datasets import cifar100
from upland.learners import Hiland
from upland.service.jobs import stream
from upland.settings import Settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the official files, or train/ and test/")
    parser.add_argument("--out", type=Path, help="for results; an earlier run's folder resumes it")
    parser.add_argument("--learners", nargs="+", default=["hiland-ias", "hiland", "analytic"])
    parser.add_argument("--preset", help="fast, balanced (default) or best")
    parser.add_argument("--backbone", help="a timm model; with --paper, resnet34 by default")
    parser.add_argument("--size", type=int, help="the backbone's input, in pixels")
    parser.add_argument("--memory", type=int, help="exemplars; 2,000 for learners that replay")
    parser.add_argument("--sample", type=int, help="use only so many images of each class")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", help="a Redis URL; the run makes models of its own there")
    parser.add_argument("--keep", action="store_true", help="do not delete those at the end")
    parser.add_argument("--paper", action="store_true")
    parser.add_argument("--orders", type=int, default=10, help="class orders, with --paper")
    args = parser.parse_args()

    train, test = (sample(items, args.sample) for items in cifar100(args.data))
    classes = sorted({item.label or "" for item in train})
    experiment = Experiment("CIFAR-100", args.out, vars(args))
    if args.paper:
        data = FeatureSet.extract(
            train, test, paper_backbone(args.backbone or "resnet34", args.size)
        )
        for seed in range(args.seed, args.seed + args.orders):
            memory = args.memory or protocol.REPLAY_EXEMPLARS
            learner = Settings(learner="hiland", options=Hiland.PAPER, memory=memory, seed=seed)
            groups = protocol.in_groups(protocol.shuffled(classes, seed), 10)
            experiment.add_run(f"HILAND-II/{seed}", partial(protocol.run, learner, data, groups))
        # As many iterations as the ten heads had.
        joint = Settings(learner="hiland", options=Hiland.PAPER | {"iterations": 3500})
        experiment.add_run("Upper bound", partial(protocol.run, joint, data, [classes]))
    else:
        shared = {
            name: getattr(args, name) for name in ("preset", "backbone", "size", "memory", "seed")
        }
        models = {
            name: with_usual_memory(Settings.of(learner=name, **shared)) for name in args.learners
        }
        groups = protocol.in_groups(protocol.shuffled(classes, args.seed), 10)
        stream(experiment, models, (train, test), groups, redis=args.model, keep=args.keep)
    experiment.report()


if __name__ == "__main__":
    run_job(main)
