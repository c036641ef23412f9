"""What a report draws of a model over time: the accuracy curve and the accuracy matrix."""

import math
import statistics
from collections.abc import Collection, Sequence
from xml.etree.ElementTree import Element

from upland.evaluation.report_markup import counted, tag
from upland.evaluation.scoring import Evaluation

WIDTH, HEIGHT = 900, 280
LEFT, RIGHT, TOP, BOTTOM = 80, 850, 24, 240
NAMED_STEPS = 10
"""Of more steps, an even sample gets labels on the curve and columns in the matrix."""


def curve(labels: Sequence[str], runs: Sequence[Sequence[float]]) -> Element:
    """The mean accuracy of the runs after each step, over a faint line for each of several."""
    means = [statistics.fmean(step) for step in zip(*runs, strict=True)]
    floor = min(max(math.floor(10 * min(map(min, runs)) - 0.2), 0), 9) / 10

    def x(step: int) -> float:
        share = step / (len(means) - 1) if len(means) > 1 else 0.5
        return round(LEFT + share * (RIGHT - LEFT), 1)

    def y(accuracy: float) -> float:
        return round(BOTTOM - (accuracy - floor) / (1 - floor) * (BOTTOM - TOP), 1)

    def line(accuracies: Sequence[float], kind: str) -> Element:
        points = " ".join(f"{x(step)},{y(value)}" for step, value in enumerate(accuracies))
        return tag("polyline", points=points, class_=kind)

    parts = []
    for level in (floor + (1 - floor) * fifth / 5 for fifth in range(6)):
        parts.append(tag("line", x1=LEFT - 30, x2=WIDTH - 10, y1=y(level), y2=y(level)))
        parts.append(tag("text", f"{level:.0%}", x=LEFT - 38, y=y(level) + 4, class_="level"))
    parts += [line(run, "run") for run in runs if len(runs) > 1] + [line(means, "mean")]
    for step in _sample(len(means)):
        across, up = x(step), y(means[step])
        parts.append(tag("circle", cx=across, cy=up, r=4))
        parts.append(tag("text", f"{means[step]:.1%}", x=across, y=up - 11, class_="value"))
        parts.append(tag("text", labels[step], x=across, y=BOTTOM + 26))
    box = f"0 0 {WIDTH} {HEIGHT}"
    return tag("svg", *parts, viewBox=box, role="img", aria_label="Accuracy after each step")


def matrix(labels: Sequence[str], steps: Sequence[Evaluation]) -> Element:
    """A row for the classes that arrived together, and their accuracy from then on."""
    shown = _sample(len(steps))
    seen: set[str] = set()
    rows = [tag("tr", tag("th", "Arrived by"), *(tag("th", labels[step]) for step in shown))]
    for first in shown:
        if arrived := steps[first].classes.keys() - seen:
            seen |= arrived
            size = tag("small", f" {len(arrived):,} new")
            cells = (_cell(steps[step], arrived if step >= first else ()) for step in shown)
            rows.append(tag("tr", tag("th", labels[first], size), *cells))
    return tag("div", tag("table", *rows), class_="matrix")


def drops(steps: Sequence[Evaluation]) -> dict[str, tuple[float, float]]:
    """The best earlier accuracy and the last one, of each class that ended below its best."""
    best: dict[str, float] = {}
    for step in steps[:-1]:
        for name, found in step.classes.items():
            best[name] = max(best.get(name, 0), found.accuracy)
    return {
        name: (best[name], found.accuracy)
        for name, found in steps[-1].classes.items()
        if best.get(name, 0) > found.accuracy
    }


def _cell(step: Evaluation, names: Collection[str]) -> Element:
    if not (scores := [step.classes[name] for name in names if name in step.classes]):
        return tag("td")
    images = [found.images for found in scores]
    accuracy = statistics.fmean([found.accuracy for found in scores], images)
    # Cubed, since the differences that matter lie near the top.
    shade = f"--shade:{accuracy**3:.2f}"
    return tag("td", f"{accuracy:.1%}", style=shade, title=counted(sum(images), "image", "images"))


def _sample(steps: int) -> list[int]:
    """Evenly spread, with the first and the last."""
    return sorted({round(i * (steps - 1) / (NAMED_STEPS - 1)) for i in range(NAMED_STEPS)})
