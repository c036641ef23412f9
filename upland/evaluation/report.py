"""The reports of `evaluate`, `bench` and `explain`: one file, with nothing to run or fetch."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from upland.evaluation.bench import Bench
from upland.evaluation.protocol import Run, Step
from upland.evaluation.report_pictures import pictures_of, thumbnails, with_heat_map
from upland.evaluation.report_steps import curve, drops, matrix
from upland.evaluation.scoring import Evaluation
from upland.files import replacing
from upland.images import Item
from upland.inference.prediction import Explanation
from upland.storage.repository import Repository
from upland.wording import counted

LISTED_ROWS = 200
"""Of confusions and of skipped images. Classes are all listed."""


def write_evaluation(path: Path, model: str, versions: Mapping[int, Evaluation]) -> None:
    """`versions` is oldest first, and ends with the one that the report is about."""
    steps = list(versions.values())
    last, labels = steps[-1], [f"Version {number}" for number in versions]
    figures = {
        "Accuracy": f"{last.accuracy:.2%}",
        "95% interval": "{:.0%} to {:.0%}".format(*last.interval),
        "Mean by class": f"{last.mean_class_accuracy:.2%}",
        "Called unknown": f"{last.unknown_rate:.1%}",
        "Calibration error": f"{last.calibration_error:.3f}",
    }
    if len(steps) > 1:
        run = Run(steps=[Step(classes=[], learn_seconds=0, evaluation=step) for step in steps])
        figures["Forgetting"] = _points(run.forgetting)
    _write(
        path,
        steps,
        title=f"Evaluation of {model}",
        kind="Evaluation",
        subject=model,
        summary=f"{labels[-1]}, on {_extent(last)}.",
        figures=figures,
        skipped=last.skipped,
        warnings=last.warnings,
        about_curve="Kept versions with this backbone, on the test images of classes they know.",
        curve=curve([[step.accuracy for step in steps]]),
        labels=labels,
    )


def write_bench(path: Path, data: str, bench: Bench) -> None:
    first, settings = bench.runs[0], bench.settings
    steps = [step.evaluation for step in first.steps]
    labels = [counted(int(known), "class") for known in first.curve()[0]]
    memory = "all" if settings.memory is None else f"at most {settings.memory:,}"
    summary = (
        f"Learner {settings.learner}, keeping {memory} exemplars, seed {settings.seed}. "
        f"{counted(len(steps), 'step')}, tested at the end on {_extent(steps[-1])}."
    )
    about_curve = "After each step, on the test images of all classes so far."
    if len(bench.runs) > 1:
        summary += f" Figures are means over {len(bench.runs)} class orders."
        about_curve += " Faint lines are single orders; the sections below are of the first."
    figures = {
        "Final accuracy": f"{bench.final_accuracy:.2%}",
        "Average over steps": f"{bench.average_incremental_accuracy:.2%}",
        "Forgetting": _points(bench.forgetting),
        "Time to learn": f"{bench.learn_seconds:,.1f} s",
    }
    accuracies = [[step.evaluation.accuracy for step in run.steps] for run in bench.runs]
    _write(
        path,
        steps,
        title=f"Benchmark on {data}",
        kind="Benchmark",
        subject=data,
        summary=summary,
        figures=figures,
        skipped=bench.skipped,
        warnings=bench.warnings,
        about_curve=about_curve,
        curve=curve(accuracies),
        labels=labels,
    )


def write_explanation(path: Path, found: Explanation, image: Item, repository: Repository) -> None:
    ids = [bytes.fromhex(neighbour.id) for neighbour in found.neighbours]
    kept = dict(repository.pictures(repository.read(), ids))
    _render(
        path,
        "explanation.html",
        title=f"Why {found.label}",
        kind="Explanation",
        subject=found.label,
        summary=f"Version {found.version}, on {found.path}",
        figures={"Probability": f"{found.probability:.0%}", "Novelty": f"{found.novelty:.2f}"},
        skipped=[],
        warnings=["The image is unlike all that the model has learned."] * found.unknown,
        found=found,
        shown=with_heat_map(image, found.heat_map),
        pictures=pictures_of(found.neighbours, kept),
    )


def _write(path: Path, steps: Sequence[Evaluation], **facts: object) -> None:
    _render(
        path,
        "report.html",
        **facts,
        steps=steps,
        matrix=matrix(steps),
        drops=drops(steps),
        # Reversed, so that the commonest confusion of a class is the one that stays.
        rivals={pair.label: pair.predicted for pair in reversed(steps[-1].confusions)},
        pictures=thumbnails(steps[-1].mistakes),
    )


def _render(path: Path, template: str, **facts: object) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("upland.evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        counted=counted,
        points=_points,
        number="{:,}".format,
        percent=lambda share, digits=1: f"{share:.{digits}%}",
    )
    page = templates.get_template(template).render(facts, listed_rows=LISTED_ROWS)
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def _extent(found: Evaluation) -> str:
    images = counted(found.images, "image")
    return f"{images} of {counted(len(found.classes), 'class')}"


def _points(difference: float) -> str:
    return f"{100 * difference:.1f} pts"
