"""What a report draws of a model over time: the accuracy curve and the accuracy matrix."""

import math
import statistics
from collections.abc import Collection, Sequence
from typing import NamedTuple

from upland.evaluation.scoring import ClassScore, Evaluation

LEFT, RIGHT, TOP, BOTTOM = 80, 850, 24, 240
"""The curve's area, within the template's view box."""
NAMED_STEPS = 10
"""Of more steps, an even sample gets labels on the curve and columns in the matrix."""


class Curve(NamedTuple):
    levels: list[tuple[float, float]]
    """An accuracy and its height."""
    lines: list[tuple[str, list[tuple[float, float]]]]
    marks: list[tuple[int, float, float, float]]
    """A step, its accuracy and its point."""


class Cohort(NamedTuple):
    """The classes that arrived together, and their score by step from then on."""

    step: int
    classes: int
    cells: dict[int, ClassScore | None]


class Drop(NamedTuple):
    name: str
    best: float
    last: float


def curve(runs: Sequence[Sequence[float]]) -> Curve:
    """The mean accuracy of the runs after each step, over a faint line for each of several."""
    means = [statistics.fmean(step) for step in zip(*runs, strict=True)]
    floor = min(max(math.floor(10 * min(map(min, runs)) - 0.2), 0), 9) / 10

    def point(step: int, accuracy: float) -> tuple[float, float]:
        across = step / (len(means) - 1) if len(means) > 1 else 0.5
        up = (accuracy - floor) / (1 - floor)
        return round(LEFT + across * (RIGHT - LEFT), 1), round(BOTTOM - up * (BOTTOM - TOP), 1)

    levels = [floor + (1 - floor) * fifth / 5 for fifth in range(6)]
    lines = [*(("run", run) for run in runs if len(runs) > 1), ("mean", means)]
    return Curve(
        [(level, point(0, level)[1]) for level in levels],
        [(kind, [point(*each) for each in enumerate(line)]) for kind, line in lines],
        [(step, means[step], *point(step, means[step])) for step in _sample(len(means))],
    )


def matrix(steps: Sequence[Evaluation]) -> list[Cohort]:
    shown, rows = _sample(len(steps)), []
    seen: set[str] = set()
    for first in shown:
        if arrived := steps[first].classes.keys() - seen:
            seen |= arrived
            cells = {step: _pooled(steps[step], arrived if step >= first else ()) for step in shown}
            rows.append(Cohort(first, len(arrived), cells))
    return rows


def drops(steps: Sequence[Evaluation]) -> list[Drop]:
    """Each class that ended below its best earlier accuracy, furthest first."""
    best: dict[str, float] = {}
    for step in steps[:-1]:
        for name, found in step.classes.items():
            best[name] = max(best.get(name, 0), found.accuracy)
    ends = (
        Drop(name, best.get(name, 0), found.accuracy) for name, found in steps[-1].classes.items()
    )
    return sorted((d for d in ends if d.best > d.last), key=lambda drop: drop.last - drop.best)


def _pooled(step: Evaluation, names: Collection[str]) -> ClassScore | None:
    if not (scores := [step.classes[name] for name in names if name in step.classes]):
        return None
    images = [found.images for found in scores]
    accuracy = statistics.fmean([found.accuracy for found in scores], images)
    return ClassScore(images=sum(images), accuracy=accuracy)


def _sample(steps: int) -> list[int]:
    """Evenly spread, with the first and the last."""
    return sorted({round(i * (steps - 1) / (NAMED_STEPS - 1)) for i in range(NAMED_STEPS)})
