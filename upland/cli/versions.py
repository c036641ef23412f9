"""Commands for a model's history and its kept images."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from upland.classifier import Classifier
from upland.cli.options import ImageStore, Json, Model, VersionOption
from upland.cli.output import say, say_json, say_receipt, warn
from upland.errors import UsageError
from upland.wording import counted

app = typer.Typer()


@app.command()
def history(model: Model, as_json: Json = False) -> None:
    """List the kept versions."""
    versions = Classifier.open(model).history()
    if as_json:
        return say_json({"versions": [kept.model_dump(mode="json") for kept in versions]})
    for kept in versions:
        time = f"{kept.time.astimezone():%Y-%m-%d %H:%M}" if kept.time else ""
        say(f"{kept.version:8}  {time:16}  {kept.change}" + "".join(f"  [{t}]" for t in kept.tags))


@app.command()
def undo(
    model: Model,
    expect: Annotated[int | None, Option(help="Refuse unless this is the current version.")] = None,
    as_json: Json = False,
) -> None:
    """Take back the last change."""
    receipt = Classifier.open(model).undo(expect)
    done = f"{receipt.change}; `upland restore {receipt.undone}` brings it back"
    say_receipt(receipt, as_json, done)


@app.command()
def restore(
    version: Annotated[str, Argument(help="A kept version or a tag.")],
    model: Model,
    as_json: Json = False,
) -> None:
    """Commit a kept version as the current one."""
    say_receipt(receipt := Classifier.open(model).restore(version), as_json, receipt.change)


@app.command()
def tag(
    name: str,
    model: Model,
    version: VersionOption = None,
    move: Annotated[bool, Option("--move", help="Take the tag from another version.")] = False,
    remove: Annotated[bool, Option("--remove", help="Remove the tag instead.")] = False,
    as_json: Json = False,
) -> None:
    """Keep a version under a name."""
    if remove and (move or version):
        raise UsageError("--remove takes only the tag's name; leave the other flags out")
    receipt = Classifier.open(model).tag(name, version, move=move, remove=remove)
    say_receipt(receipt, as_json, receipt.change)


@app.command()
def prune(model: Model, as_json: Json = False) -> None:
    """Drop the earlier versions that have no tag, and erase what was forgotten."""
    say_receipt(receipt := Classifier.open(model).prune(), as_json, receipt.change)


@app.command("list")
def list_images(
    model: Model,
    name: Annotated[str | None, Argument(metavar="[CLASS]", help="Only this class.")] = None,
    into: Annotated[Path | None, Option(help="Write the pictures here, as class folders.")] = None,
    as_json: Json = False,
) -> None:
    """List the learned images."""
    examples = Classifier.open(model).list(name, into=into)
    for example in examples:
        if as_json:
            say_json(example.model_dump(exclude=None if into else {"file"}))
        else:
            say(f"{example.id}\t{example.label}\t{example.file or example.source}")
    if into and (missing := sum(example.file is None for example in examples)):
        warn(f"the model has no picture of {counted(missing, 'image')}")
    folders = {
        example.label: Path(example.file).parent.name for example in examples if example.file
    }
    for label, folder in folders.items():
        if folder != label:
            warn(f"{label!r} cannot name a folder; its pictures are in {folder!r}")


@app.command()
def keep_images(
    model: Model,
    image_store: ImageStore = None,
    off: Annotated[bool, Option("--off", help="Erase the pictures, and keep no more.")] = False,
    as_json: Json = False,
) -> None:
    """Have a model keep pictures from now on, also of the images whose files are still there."""
    receipt = Classifier.open(model).keep_images(image_store, off=off)
    say_receipt(receipt, as_json, f"the model {receipt.change}")
