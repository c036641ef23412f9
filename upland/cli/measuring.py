"""Commands that say how good a model or a learner is."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from upland.classifier import Classifier
from upland.cli.options import (
    Json,
    Label,
    Model,
    Paths,
    Report,
    UnknownRate,
    VersionOption,
    check_output,
    with_reading,
    with_settings,
)
from upland.cli.output import say, say_json, warn, warn_of
from upland.images import Reading, scan_labelled
from upland.images.names import some
from upland.settings import Settings
from upland.unknown import UNKNOWN_RATE
from upland.wording import counted

if TYPE_CHECKING:
    from upland.evaluation.scoring import Evaluation

app = typer.Typer()

GATE_FAILED = 3
SHADES = " .:+#"


@app.command()
@with_reading
def evaluate(
    paths: Paths,
    reading: Reading,
    model: Model,
    label: Label = None,
    version: VersionOption = None,
    against: Annotated[
        str | None, Option(help="A version or tag. Exit with 3 if worse by more than noise.")
    ] = None,
    min_accuracy: Annotated[float, Option(help="Exit with 3 below this, from 0 to 1.")] = 0,
    unknown_rate: UnknownRate = UNKNOWN_RATE,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Score the model on labelled images that it has not learned."""
    check_output(report, model, paths)
    found = Classifier.open(model).evaluate(
        scan_labelled(paths, label, reading),
        version=version,
        unknown_rate=unknown_rate,
        against=against,
        min_accuracy=min_accuracy,
        report=report,
    )
    warn_of(found.skipped, found.warnings)
    if as_json:
        say_json(found.model_dump(mode="json"))
    else:
        _say_evaluation(found)
    if found.accuracy < min_accuracy:
        warn(f"the accuracy of {found.accuracy:.2%} is below {min_accuracy:.2%}", "failed")
    if found.against and found.against.worse:
        names = some([decline.label for decline in found.against.worse_classes])
        warn(f"worse than version {found.against.version}, most of all on {names}", "failed")
    if not found.passed:
        raise typer.Exit(GATE_FAILED)


@app.command()
def explain(
    image: Annotated[Path, Argument(help="One image.")],
    model: Model,
    top: Annotated[int, Option(min=1, help="Show so many classes.")] = 3,
    version: VersionOption = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Show the nearest learned images, and where in the image the evidence lies."""
    check_output(report, model, [image])
    found = Classifier.open(model).explain(image, top, version=version, report=report)
    if as_json:
        return say_json(found.model_dump(mode="json"))
    for choice in found.top:
        say(f"{choice.label} {choice.probability:.0%}")
        for near in (near for near in found.neighbours if near.label == choice.label):
            say(f"  {near.similarity:5.2f}  {near.id}  {near.source}")
    if found.unknown:
        say("The image is unlike all that the model has learned.")
    say(f"Wrote {report}." if report else "Where the evidence lies (--report shows the pictures):")
    for row in () if report else found.heat_map:
        say("  |" + "".join(2 * SHADES[round(heat * (len(SHADES) - 1))] for heat in row) + "|")


@app.command()
@with_settings
def bench(
    data: Annotated[Path, Argument(help="A folder or archive with train/ and test/, or an .npz.")],
    settings: Settings,
    step: Annotated[int, Option(min=1, help="Classes in each step.")] = 10,
    base: Annotated[int | None, Option(min=1, help="Classes in the first step.")] = None,
    orders: Annotated[int, Option(min=1, help="Average over so many class orders.")] = 1,
    order: Annotated[Path | None, Option(help="A file with the class order, one a line.")] = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Run the class-incremental protocol. Learners that replay get 2,000 exemplars by default."""
    check_output(report, inputs=[data, order] if order else [data])
    from upland.evaluation import bench as benchmark

    found = benchmark.bench(data, settings, step, base, orders, order)
    warn_of(found.skipped, found.warnings)
    if report:
        from upland.evaluation.report import write_bench

        write_bench(report, data.resolve().name, found)
    if as_json:
        per_class = {
            "runs": {
                "__all__": {
                    "steps": {"__all__": {"evaluation": {"classes", "confusions", "mistakes"}}}
                }
            }
        }
        return say_json(found.model_dump(mode="json", exclude=per_class))
    for points in zip(*(zip(*run.curve(), strict=True) for run in found.runs), strict=True):
        mean = sum(accuracy for _, accuracy in points) / len(points)
        say(f"{points[0][0]:6} classes  {mean:6.2f}%")
    say(
        f"Final accuracy {found.final_accuracy:.2%}, "
        f"average {found.average_incremental_accuracy:.2%}, "
        f"learned in {found.learn_seconds:.1f} s."
    )


def _say_evaluation(found: Evaluation) -> None:
    low, high = found.interval
    say(
        f"Accuracy {found.accuracy:.2%} on {found.images} images; "
        f"{found.mean_class_accuracy:.2%} by class."
    )
    say(f"The 95% interval is {low:.1%} to {high:.1%}.")
    say("Accuracy  Images handled  From a probability of")
    for row in found.coverage:
        least = "" if row.min_probability is None else f"  {row.min_probability:21.3f}"
        say(f"{row.accuracy:8.0%}  {row.share:14.0%}{least}")
    if other := found.against:
        say(
            f"Since version {other.version}, on its classes: {other.accuracy_before:.1%} to "
            f"{other.accuracy:.1%}, with {counted(other.lost, 'image')} lost and {other.gained} "
            f"gained. That is {'' if other.worse else 'not '}worse by more than noise."
        )
        for decline in other.worse_classes:
            say(f"  {decline.label}: {decline.accuracy_before:.0%} to {decline.accuracy:.0%}")
