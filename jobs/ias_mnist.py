#!/usr/bin/env python
"""The IAS paper's experiments: MNIST a digit at a time, and MNIST followed by Fashion-MNIST.

Beside IAS run its two baselines: a fixed 2x256 network that learns the same steps, and IAS's
architecture trained from scratch at each step. Run it again to go on after the last finished step.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from upland.evaluation.plots import plot_curves
from upland.images.datasets import FASHION_CLASSES, fashion_mnist, mnist
from upland.learners.exemplars import Rows
from upland.learners.papers.ias import Ias
from upland.learners.papers.network import hidden_sizes, parameter_count
from upland.learners.protocol import Context

METHODS = ("ias", "fixed", "scratch")
Steps = list[dict[str, Any]]


def read(args: argparse.Namespace) -> tuple[list[str], list[Tensor], list[Tensor]]:
    """Class names, and each class's training and test pixels, in the paper's order and scale."""
    sources = [(mnist(args.data), [str(digit) for digit in range(10)])]
    if args.experiment == "fashion":
        sources.append((fashion_mnist(args.fashion_data), list(FASHION_CLASSES[:8])))

    def pixels(split: int, limit: int | None) -> list[Tensor]:
        rows = (
            np.asarray(splits[split].images)[np.array(splits[split].labels) == name][:limit]
            for splits, names in sources
            for name in names
        )
        return [torch.tensor(images).flatten(1) / 128 - 1 for images in rows]

    return [name for _, names in sources for name in names], pixels(0, args.sample), pixels(1, None)


def run(
    method: str, args: argparse.Namespace, train: list[Tensor], test: list[Tensor], ias: Steps
) -> Steps:
    """One method's steps. `ias` has the architectures that `scratch` copies."""
    options: dict[str, Any] = Ias.PAPER if args.paper else {}
    if args.max_parameters:
        options = options | {"max_parameters": args.max_parameters}
    baseline: dict[str, Any] = options | {"search": False, "hidden": (256, 256)}
    learner, checkpoint = (
        Ias(**(options if method == "ias" else baseline)),
        args.out / f"{method}.safetensors",
    )
    steps: Steps = []
    if checkpoint.exists():
        with safe_open(checkpoint, "pt") as saved:
            learner.load({name: saved.get_tensor(name) for name in saved.keys()})  # noqa: SIM118
            steps = json.loads(saved.metadata()["steps"])
    base = 10 if args.experiment == "fashion" else 2
    for classes in range(base + len(steps), len(train) + 1):
        known = classes - 1 if steps else 0
        if method == "scratch":
            learner, known = Ias(**baseline | {"hidden": ias[len(steps)]["hidden"]}), 0
        started, context = (
            time.process_time(),
            Context(Rows(train[:known]), args.seed * 100 + classes),
        )
        learner.learn({column: train[column] for column in range(known, classes)}, context)
        seconds, scorer = time.process_time() - started, learner.scorer()
        per_class = [
            float((scorer(test[c]).argmax(1) == c).double().mean()) for c in range(classes)
        ]
        accuracy, hidden = sum(per_class) / classes, hidden_sizes(learner.network_)
        steps.append(
            {
                "classes": classes,
                "accuracy": accuracy,
                "per_class": per_class,
                "hidden": hidden,
                "parameters": parameter_count(learner.network_),
                "cpu_seconds": seconds,
            }
        )
        print(f"{method}: {classes} classes, {accuracy:.2%}, {hidden}, {seconds:.1f} s", flush=True)
        save_file(learner.state(), checkpoint.with_suffix(".part"), {"steps": json.dumps(steps)})
        checkpoint.with_suffix(".part").replace(checkpoint)
    return steps


def plot(results: dict[str, Steps], names: list[str], out: Path) -> None:
    def draw(file: str, ylabel: str, lines: dict[str, list[tuple[int, float]]]) -> None:
        curves = {name: ([x for x, _ in xy], [y for _, y in xy]) for name, xy in lines.items()}
        plot_curves(out / file, curves, xlabel="Classes", ylabel=ylabel, title=f"IAS: {out.name}")

    def line(steps: Steps, key: str, at: int) -> list[tuple[int, float]]:
        return [(step["classes"], step[key][at]) for step in steps if at < len(step[key])]

    by_step = {m: [(s["classes"], s["accuracy"]) for s in steps] for m, steps in results.items()}
    draw("accuracy.png", "Mean test accuracy of the classes", by_step)
    if ias := results.get("ias"):
        by_class = [(name, line(ias, "per_class", at)) for at, name in enumerate(names)]
        draw("per-class.png", "Test accuracy", dict(by_class[:10]))
        if by_class[10:]:
            draw("per-class-fashion.png", "Test accuracy", dict(by_class[10:]))
        layers = {
            f"layer {at + 1}": line(ias, "hidden", at) for at in range(len(ias[-1]["hidden"]))
        }
        draw("architecture.png", "Hidden units", layers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", nargs="?", choices=["mnist", "fashion"], default="mnist")
    parser.add_argument("--paper", action="store_true", help="use the paper's settings")
    parser.add_argument("--data", type=Path, help="MNIST's four IDX files; fetched if left out")
    parser.add_argument("--fashion-data", type=Path, help="the same for Fashion-MNIST")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--sample", type=int, help="training images a class; all if left out")
    parser.add_argument("--max-parameters", type=int, help="leave out larger candidates")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("results"), help="gets a folder a run")
    args = parser.parse_args()
    if "scratch" in args.methods and "ias" not in args.methods:
        parser.error("scratch copies IAS's architectures; add ias to --methods")
    if args.sample is not None and args.sample < 1:
        parser.error(f"--sample {args.sample} leaves nothing to learn; give 1 or more")
    # Whatever changes the result is in the folder's name, so only the same run is ever resumed.
    setting = "paper" if args.paper else "default"
    setting += f"-max{args.max_parameters}" if args.max_parameters else ""
    args.out /= f"ias-{args.experiment}-{setting}-{args.sample or 'all'}-seed{args.seed}"
    args.out.mkdir(parents=True, exist_ok=True)

    names, train, test = read(args)
    results: dict[str, Steps] = {}
    for method in (method for method in METHODS if method in args.methods):
        results[method] = run(method, args, train, test, results.get("ias", []))
    (args.out / "results.json").write_text(json.dumps({"classes": names, **results}, indent=2))
    plot(results, names, args.out)
    for method, steps in results.items():
        last, seconds = steps[-1], sum(step["cpu_seconds"] for step in steps)
        print(f"{method}: {last['accuracy']:.2%}, {last['parameters']} parameters, {seconds:.0f} s")
    print(f"Results are in {args.out}")


if __name__ == "__main__":
    main()
