"""The HTML reports of `evaluate` and `bench`: one file, with no scripts and no outside requests."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from upland.evaluation.bench import Bench
from upland.evaluation.protocol import Run, Step
from upland.evaluation.report_markup import (
    bar,
    counted,
    named,
    note,
    section,
    table,
    tag,
    write_page,
)
from upland.evaluation.report_pictures import gallery
from upland.evaluation.report_steps import curve, drops, matrix
from upland.evaluation.scoring import Evaluation
from upland.model.manifest import Skipped

LISTED_ROWS = 200
"""Of confusions and of skipped images. Classes are all listed."""


def write_evaluation(path: Path, model: str, versions: Mapping[int, Evaluation]) -> None:
    """`versions` is oldest first, and ends with the one that the report is about."""
    steps = list(versions.values())
    last, labels = steps[-1], [f"Version {number}" for number in versions]
    figures = {
        "Accuracy": f"{last.accuracy:.2%}",
        "Mean by class": f"{last.mean_class_accuracy:.2%}",
        "Called unknown": f"{last.unknown_rate:.1%}",
        "Calibration error": f"{last.calibration_error:.3f}",
    }
    if len(steps) > 1:
        run = Run(steps=[Step(classes=[], learn_seconds=0, evaluation=step) for step in steps])
        figures["Forgetting"] = _points(run.forgetting)
    write_page(
        path,
        f"Evaluation of {model}",
        _header("Evaluation", model, f"{labels[-1]}, on {_extent(last)}.", figures),
        *_left_out(last.skipped, last.warnings),
        section(
            "Accuracy by step",
            note("Each kept version with this backbone, on the test images of classes it knows."),
            curve(labels, [[step.accuracy for step in steps]]),
        ),
        *_details(labels, steps),
    )


def write_bench(path: Path, data: str, bench: Bench) -> None:
    first, settings = bench.runs[0], bench.settings
    steps = [step.evaluation for step in first.steps]
    labels = [counted(int(known), "class", "classes") for known in first.curve()[0]]
    memory = "all" if settings.memory is None else f"at most {settings.memory:,}"
    summary = (
        f"Learner {settings.learner}, keeping {memory} exemplars, seed {settings.seed}. "
        f"{counted(len(steps), 'step', 'steps')}, tested at the end on {_extent(steps[-1])}."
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
    write_page(
        path,
        f"Benchmark on {data}",
        _header("Benchmark", data, summary, figures),
        *_left_out(bench.skipped, bench.warnings),
        section("Accuracy by step", note(about_curve), curve(labels, accuracies)),
        *_details(labels, steps),
    )


def _header(kind: str, subject: str, summary: str, figures: Mapping[str, str]) -> Element:
    cards = (tag("div", tag("dt", name), tag("dd", value)) for name, value in figures.items())
    return tag(
        "header",
        tag("p", f"Upland · {kind}", class_="kind"),
        tag("h1", named(subject)),
        note(summary),
        tag("dl", *cards),
    )


def _left_out(skipped: Sequence[Skipped], warnings: Sequence[str]) -> list[Element]:
    parts = [tag("p", warning) for warning in warnings]
    if skipped:
        rows = [(named(image.path), named(image.reason)) for image in skipped[:LISTED_ROWS]]
        summary = tag("summary", f"{counted(len(skipped), 'image', 'images')} skipped")
        parts.append(tag("details", summary, table(["Image", "Reason"], rows)))
    return [tag("aside", *parts)] if parts else []


def _details(labels: Sequence[str], steps: Sequence[Evaluation]) -> list[Element]:
    return [
        section("Forgetting", *_forgetting(labels, steps)),
        section("Classes", note("Weakest first."), _classes(steps[-1])),
        section("Confusions", *_confusions(steps[-1])),
        section("Worst mistakes", *_mistakes(steps[-1])),
    ]


def _forgetting(labels: Sequence[str], steps: Sequence[Evaluation]) -> list[Element]:
    if len(steps) == 1:
        return [note("There is no earlier step to compare with.")]
    about = note("Each row follows the classes that arrived together through the later steps.")
    fallen = sorted(drops(steps).items(), key=lambda drop: drop[1][1] - drop[1][0])
    rows = [
        (named(name), f"{best:.1%}", f"{last:.1%}", bar(best - last, _points(best - last)))
        for name, (best, last) in fallen
    ]
    headings = ["Class", "At best", "At the end", "Lost"]
    losses = table(headings, rows) if rows else note("No class lost accuracy.")
    return [about, matrix(labels, steps), losses]


def _classes(found: Evaluation) -> Element:
    # Reversed, so that the commonest confusion of a class is the one that stays.
    rivals = {pair.label: pair.predicted for pair in reversed(found.confusions)}
    rows = [
        (
            named(name),
            f"{score.images:,}",
            named(rivals.get(name, "")),
            bar(score.accuracy, f"{score.accuracy:.1%}"),
        )
        for name, score in sorted(found.classes.items(), key=lambda item: item[1].accuracy)
    ]
    return table(["Class", "Images", "Most often taken for", "Accuracy"], rows)


def _confusions(found: Evaluation) -> list[Element]:
    if not (pairs := found.confusions[:LISTED_ROWS]):
        return [note("No class was taken for another.")]
    rows = []
    for pair in pairs:
        share = pair.images / found.classes[pair.label].images
        rows.append(
            (
                named(pair.label),
                named(pair.predicted),
                f"{pair.images:,}",
                bar(share, f"{share:.1%}"),
            )
        )
    about = "Commonest first."
    if len(pairs) < len(found.confusions):
        about = f"The commonest {len(pairs)} of {len(found.confusions):,} pairs."
    return [note(about), table(["Class", "Taken for", "Images", "Share of the class"], rows)]


def _mistakes(found: Evaluation) -> list[Element]:
    if not found.mistakes:
        return [note("Every image was classified correctly.")]
    about = "The wrong answers that the model was surest of. Some may be wrong labels."
    return [note(about), gallery(found.mistakes)]


def _extent(found: Evaluation) -> str:
    images = counted(found.images, "image", "images")
    return f"{images} of {counted(len(found.classes), 'class', 'classes')}"


def _points(difference: float) -> str:
    return f"{100 * difference:.1f} pts"
