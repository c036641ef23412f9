"""Commands that say how good a model or a learner is."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from upland.classifier import Classifier
from upland.cli.options import Json, Label, Model, Paths, Report, check_output, with_settings
from upland.cli.output import say, say_json, warn_of
from upland.model.settings import Settings

app = typer.Typer()


@app.command()
def evaluate(
    paths: Paths, model: Model, label: Label = None, report: Report = None, as_json: Json = False
) -> None:
    """Score the model on labelled images."""
    check_output(report, model)
    found = Classifier.open(model).evaluate(paths, label)
    warn_of(found.skipped, found.warnings)
    if as_json:
        return say_json(found.model_dump(mode="json"))
    say(
        f"Accuracy {found.accuracy:.2%} on {found.images} images; {found.mean_class_accuracy:.2%} by class."
    )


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
    check_output(report)
    from upland.evaluation import bench as benchmark

    found = benchmark.bench(data, settings, step, base, orders, order)
    warn_of(found.skipped, found.warnings)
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
        say(
            f"{points[0][0]:6} classes  {sum(accuracy for _, accuracy in points) / len(points):6.2f}%"
        )
    say(
        f"Final accuracy {found.final_accuracy:.2%}, average {found.average_incremental_accuracy:.2%}, "
        f"learned in {found.learn_seconds:.1f} s."
    )
