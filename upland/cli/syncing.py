"""The command that makes a model match a folder."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from upland.classifier import Classifier
from upland.cli.options import Json, LabelsFrom, Model, with_settings
from upland.cli.output import say, say_json, warn_of
from upland.errors import UsageError
from upland.settings import Settings
from upland.training.following import Confirm, Synced

app = typer.Typer()


@app.command()
@with_settings
def sync(
    folder: Annotated[Path, Argument(help="A folder with a folder for each class.")],
    model: Model,
    settings: Settings,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would change.")] = False,
    watch: Annotated[bool, Option("--watch", help="Go on until interrupted.")] = False,
    yes: Annotated[bool, Option("--yes", help="Even if most of the model is removed.")] = False,
    moved_from: Annotated[
        Path | None, Option(help="Where the folder was before, if that place still exists.")
    ] = None,
    labels_from: LabelsFrom = None,
    as_json: Json = False,
) -> None:
    """Make the model match a folder: images added, moved and deleted. Creates the model."""
    if dry_run and watch:
        raise UsageError("--dry-run and --watch exclude each other; give one")
    classifier = Classifier.open(model, settings)
    confirm: Confirm = yes or (sys.stdin.isatty() and sys.stderr.isatty() and _ask)
    if watch:
        for found in classifier.watch(
            folder, confirm=confirm, moved_from=moved_from, labels_from=labels_from
        ):
            _say(found, as_json, dry_run)
    else:
        found = classifier.sync(
            folder, dry_run=dry_run, confirm=confirm, moved_from=moved_from, labels_from=labels_from
        )
        _say(found, as_json, dry_run)


def _ask(loss: str) -> bool:
    try:
        return typer.confirm(f"{loss.capitalize()}. Go on?", err=True)
    except typer.Abort:
        return False


def _say(found: Synced, as_json: bool, dry_run: bool) -> None:
    warn_of(found.skipped, found.warnings)
    counts = f"{found.added} added, {found.moved} moved, {found.removed} removed"
    if as_json:
        say_json(found.model_dump(mode="json"))
    elif dry_run:
        say(f"Nothing was changed. There would be {counts}.")
    else:
        say(f"Version {found.version}: {counts}{', and revised the backbone' * found.revised}.")
    sys.stdout.flush()
