"""Commands that teach a model and use it."""

import collections
import csv
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from upland.classifier import Classifier
from upland.cli.options import (
    Csv,
    ImageStore,
    Json,
    Label,
    Model,
    Paths,
    UnknownRate,
    VersionOption,
    check_format,
    check_output,
    with_reading,
    with_settings,
)
from upland.cli.output import say, say_json, say_receipt, warn_of
from upland.errors import UsageError
from upland.images import Reading, scan, scan_labelled
from upland.images.tables import cell
from upland.inference.prediction import Prediction
from upland.records import Skipped
from upland.settings import Settings
from upland.training.plan import refuse_near_twins
from upland.unknown import UNKNOWN_RATE
from upland.wording import counted

app = typer.Typer()

SHOWN_VERSIONS = 4


@app.command()
@with_settings
@with_reading
def learn(
    paths: Paths,
    reading: Reading,
    model: Model,
    settings: Settings,
    label: Label = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only list the classes that it finds.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Learn one batch: new classes, more images of known ones, or both. Creates the model."""
    listing = scan_labelled(paths, label, reading)
    classifier = Classifier.open(model, settings)
    if not dry_run:
        return say_receipt(classifier.learn(listing), as_json)
    counts = dict(sorted(collections.Counter(item.label or "" for item in listing.items).items()))
    refuse_near_twins(known := classifier.classes, counts)
    warn_of([], listing.warnings)
    new = counts.keys() - known
    if as_json:
        return say_json(
            {"classes": counts, "new_classes": sorted(new), "warnings": listing.warnings}
        )
    for name, images in counts.items():
        say(f"{images:8}  {name}" + "  (new)" * (name in new))
    say(
        f"Would learn {counted(len(listing.items), 'image')} of {counted(len(counts), 'class')}, "
        "less any that are unreadable or known."
    )


@app.command()
@with_reading
def predict(
    paths: Paths,
    reading: Reading,
    model: Model,
    top: Annotated[int, Option(min=1, help="Show so many classes for each image.")] = 1,
    as_csv: Csv = False,
    version: VersionOption = None,
    unknown_rate: UnknownRate = UNKNOWN_RATE,
    as_json: Json = False,
) -> None:
    """Name the class of each image, and say if it is unlike all of them."""
    check_format(as_csv, as_json)
    classifier, listing = Classifier.open(model), scan(paths, reading)
    warn_of([], listing.warnings)
    table, answered = csv.writer(sys.stdout, lineterminator="\n"), 0
    for answer in classifier.answers(listing, top, version=version, unknown_rate=unknown_rate):
        if isinstance(answer, Skipped):
            warn_of([answer], [])
            continue
        answered += 1
        if as_json:
            say_json(answer.model_dump(mode="json"))
        elif as_csv:
            row = _csv_row(answer)
            table.writerows([row, row.values()] if answered == 1 else [row.values()])
        else:
            choices = ", ".join(f"{choice.label} {choice.probability:.0%}" for choice in answer.top)
            say(f"{answer.path}\t{choices}" + "\tunknown" * answer.unknown)
    if not answered:
        raise UsageError("none of the images is readable; check the files")


def _csv_row(answer: Prediction) -> dict[str, str]:
    row = {
        "path": cell(answer.path),
        "label": cell(answer.label),
        "probability": f"{answer.probability:.4f}",
        "unknown": str(answer.unknown).lower(),
    }
    for rank, choice in enumerate(answer.top[1:], 2):
        row[f"label_{rank}"] = cell(choice.label)
        row[f"probability_{rank}"] = f"{choice.probability:.4f}"
    return row | {"novelty": f"{answer.novelty:.4f}"}


@app.command()
def status(model: Model, as_json: Json = False) -> None:
    """Show the classes, versions, queue and failed batches."""
    found = Classifier.open(model).status()
    if as_json:
        return say_json(found.model_dump(mode="json"))
    say(f"{found.model}: version {found.version}")
    say(f"Learner {found.settings.learner}; backbone {found.backbone or 'not yet chosen'}")
    images = sum(found.classes.values())
    say(f"{len(found.classes)} classes, {images} images, {found.exemplars} exemplars")
    for name, images in sorted(found.classes.items()):
        say(f"{images:8}  {name}")
    say(f"Pictures are kept in {found.pictures}" if found.pictures else "No pictures are kept")
    say("Latest versions; `upland history` lists all")
    for kept in found.versions[-SHOWN_VERSIONS:]:
        say(f"{kept.version:8}  {kept.change}")
    if found.advice:
        say(f"Hint: {found.advice}")
    if queue := found.queue:
        say(
            f"Queue: {queue.entries} entries, "
            + ("served" if queue.served else "not served; run `upland up`")
        )
        for batch, state in queue.batches.items():
            say(f"{state.capitalize()}: {batch}")
        for batch, reason in queue.failed.items():
            say(f"Failed: {batch}: {reason}")


@app.command()
def export(
    file: Annotated[Path, Argument(help="The ONNX file to write.")],
    model: Model,
    version: VersionOption = None,
    unknown_rate: UnknownRate = UNKNOWN_RATE,
) -> None:
    """Write one ONNX network, from pixels to probabilities, with the class names."""
    check_output(file, model)
    Classifier.open(model).export(file, version=version, unknown_rate=unknown_rate)
    say(f"Wrote {file}.")


@app.command()
def copy(
    source: str,
    target: str,
    images: Annotated[bool, Option("--images/--no-images", help="Copy the pictures too.")] = True,
    image_store: ImageStore = None,
) -> None:
    """Copy a whole model, between files and Redis URLs."""
    copied = Classifier.open(source).copy(target, images=images, image_store=image_store).status()
    say(f"Copied version {copied.version} to {copied.model}.")
