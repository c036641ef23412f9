#!/usr/bin/env python
"""HILAND's experiments 6 and 7: fine-tune a backbone on half of the classes, freeze it, and learn
the other half in ten steps.

--data is CUB_200_2011, or any folder or archive with train/ and test/.
"""

import argparse
from functools import cache, partial
from pathlib import Path

from papers import whole_networks
from papers.backbones import paper_backbone
from upland.evaluation import protocol
from upland.evaluation.experiment import Experiment, run_job
from upland.evaluation.features import FeatureSet
from upland.images import scan_split
from upland.images.datasets import cub200
from upland.learners import Hiland
from upland.settings import Settings

EXEMPLARS_PER_CLASS = 20
PAPER = Hiland.PAPER | {"iterations": 1, "epochs": 147, "drop_after": 55}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, help="for results; an earlier run's folder resumes it")
    parser.add_argument("--paper", action="store_true", help="train the heads as the paper does")
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--size", type=int, help="the backbone's input, in pixels")
    parser.add_argument("--epochs", type=int, default=10, help="of fine-tuning")
    parser.add_argument("--orders", type=int, default=10, help="of the classes after the base")
    args = parser.parse_args()

    is_cub = any((args.data / inner / "images.txt").exists() for inner in ("", "CUB_200_2011"))
    train, test = cub200(args.data) if is_cub else (part.items for part in scan_split(args.data))
    classes = sorted({item.label or "" for item in train})
    step = max(1, len(classes) // 20)
    base, later = classes[: -10 * step], classes[-10 * step :]
    if not base:
        parser.error(f"{args.data} has {len(classes)} classes; the protocol needs more than ten")
    experiment = Experiment(args.data.stem, args.out, vars(args))

    @cache
    def data() -> FeatureSet:
        taught = [item for item in train if item.label in base]
        choice, file = (
            paper_backbone(args.backbone, args.size),
            experiment.out / "finetuned.safetensors",
        )
        return FeatureSet.extract(
            train, test, whole_networks.finetuned(choice, taught, args.epochs, file)
        )

    def run(groups: list[list[str]], seed: int) -> protocol.Run:
        memory = EXEMPLARS_PER_CLASS * len(classes)
        options = PAPER if args.paper else {}
        settings = Settings(learner="hiland", options=options, memory=memory, seed=seed)
        return protocol.run(settings, data(), groups)

    for seed in range(args.orders):
        groups = [base, *protocol.in_groups(protocol.shuffled(later, seed), step)]
        experiment.add_run(f"HILAND-II/{seed}", partial(run, groups, seed))
    experiment.add_run("Upper bound", partial(run, [classes], 0))
    experiment.report(skip_first_step=True)


if __name__ == "__main__":
    run_job(main)
