"""`analytic` beside RanPAC's learner, on the same features, in steps of ten classes."""

import argparse
from pathlib import Path

import torch

from benchmarks import recipes
from upland.evaluation import protocol
from upland.evaluation.features import FeatureSet
from upland.settings import Settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path, help="an .npz, as for `upland bench`")
    data = FeatureSet.load(parser.parse_args().features)
    groups = protocol.in_groups(protocol.shuffled(data.classes, 0), 10)

    ours = protocol.run(Settings(memory=0), data, groups)
    print(f"analytic  {ours.final_accuracy:.2%} in {ours.learn_seconds:.1f} s", flush=True)
    rows, width = data.train.features.shape
    seconds = len(groups) * recipes.ranpac_step_seconds(
        rows // len(groups), width, len(data.classes)
    )
    train, test = (
        (torch.tensor(part.features).float(), part.labels.tolist())
        for part in (data.train, data.test)
    )
    accuracy = recipes.ranpac_accuracy(train, test, groups[-1])
    print(f"RanPAC    {accuracy:.2%} in {seconds:.1f} s, scaled from one step")
    print(f"{seconds / ours.learn_seconds:.1f} times as fast (target: 20)")


if __name__ == "__main__":
    main()
