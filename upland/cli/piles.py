"""Commands for a pile of images that have no labels yet."""

import csv
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from upland.classifier import Classifier
from upland.cli.options import (
    Csv,
    Json,
    Model,
    Paths,
    VersionOption,
    check_format,
    with_reading,
    with_settings,
)
from upland.cli.output import note, say, say_json, warn_of
from upland.curation.results import MIN_ACCURACY, SUGGESTIONS
from upland.images import Reading, scan
from upland.images.tables import cell
from upland.settings import Settings
from upland.wording import counted

app = typer.Typer()


@app.command()
@with_settings
@with_reading
def suggest(
    paths: Paths,
    reading: Reading,
    settings: Settings,
    model: Annotated[
        str | None,
        Option("--model", "-m", envvar="UPLAND_MODEL", help="A file or a Redis URL, if any yet."),
    ] = None,
    count: Annotated[int, Option(help="How many to pick.")] = SUGGESTIONS,
    into: Annotated[Path | None, Option(help="Copy them into folders here, to tidy.")] = None,
    as_csv: Csv = False,
    as_json: Json = False,
) -> None:
    """Pick the images that are most worth labelling, also before there is a model."""
    check_format(as_csv, as_json)
    with tempfile.TemporaryDirectory() as nowhere:
        classifier = Classifier.open(model or Path(nowhere, "model"), settings)
        found = classifier.suggest(scan(paths, reading), count, into=into)
    warn_of(found.skipped, found.warnings)
    table = csv.writer(sys.stdout, lineterminator="\n")
    if as_csv:
        table.writerow(["path", "label", "guess", "group"])
    for image in found.images:
        if as_json:
            say_json(image.model_dump(mode="json"))
        elif as_csv:
            table.writerow([cell(image.path), "", cell(image.label or ""), image.group])
        else:
            place = Path(image.file).parent.name if image.file else f"group {image.group}"
            say(f"{image.path}\t{place}" + f"\t{image.label}?" * bool(image.label))
    if into:
        note(f"Copied to {into}. Name or tidy its folders, and then `upland learn` it.")


@app.command()
@with_reading
def sort(
    paths: Paths,
    reading: Reading,
    into: Annotated[Path, Option(help="The folder to make the class folders in.")],
    model: Model,
    min_accuracy: Annotated[
        float, Option(help="How much of what gets a class is to be right, from 0 to 1.")
    ] = MIN_ACCURACY,
    link: Annotated[bool, Option("--link", help="Make symbolic links and not copies.")] = False,
    version: VersionOption = None,
    as_json: Json = False,
) -> None:
    """Copy a pile into class folders, `unsure`, and groups of things that look new."""
    found = Classifier.open(model).sort(
        scan(paths, reading), into, min_accuracy=min_accuracy, link=link, version=version
    )
    warn_of(found.skipped, found.warnings)
    if as_json:
        return say_json(found.model_dump(mode="json"))
    expected = f", about {found.accuracy:.0%} of them rightly" if found.accuracy else ""
    say(f"Sorted {counted(found.sorted, 'image')} into {into}{expected}; {found.unsure} unsure.")
    for group in found.groups:
        say(f"{group.images:8}  look new and alike: {group.name}")
    if found.unsure or found.groups:
        say("Rename a group or move images to their class; `upland learn` leaves out the rest.")
