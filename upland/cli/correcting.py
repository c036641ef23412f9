"""Commands that take something back. Each commits a new version."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from upland.classifier import Classifier
from upland.cli.options import Json, Model, with_settings
from upland.cli.output import say_receipt
from upland.settings import Settings
from upland.wording import counted

app = typer.Typer()


@app.command()
def forget(
    model: Model,
    name: Annotated[str | None, Argument(metavar="[CLASS]", help="The class to forget.")] = None,
    image: Annotated[
        list[Path] | None, Option(help="Forget only this image, id or folder. Repeatable.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Forget a class, or single images."""
    receipt = Classifier.open(model).forget(name, image)
    say_receipt(receipt, as_json, f"forgot {counted(receipt.forgotten, 'image')}")


@app.command()
def rename(old: str, new: str, model: Model, as_json: Json = False) -> None:
    """Rename a class. Onto the name of another, this merges the two."""
    say_receipt(Classifier.open(model).rename(old, new), as_json, f"{old} is now {new}")


@app.command()
def relabel(
    paths: Annotated[list[Path], Argument(help="Images, ids or folders; or a CSV list.")],
    model: Model,
    label: Annotated[str | None, Option(help="Their right class, unless a list gives it.")] = None,
    as_json: Json = False,
) -> None:
    """Move learned images to other classes, in one commit."""
    receipt = Classifier.open(model).relabel(paths, label)
    moved = f"moved {counted(receipt.learned, 'image')}"
    say_receipt(receipt, as_json, moved + f" to {label}" * bool(label))


@app.command()
@with_settings
def rebuild(
    model: Model,
    settings: Settings,
    drop_missing: Annotated[
        bool,
        Option("--drop-missing", help="Go on without images that have no file and no picture."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Learn the recorded images again with another preset or learner, keeping the corrections."""
    changes = settings.given()
    say_receipt(Classifier.open(model).rebuild(drop_missing=drop_missing, **changes), as_json)
