"""The command that looks for wrong labels."""

import csv
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from upland.classifier import Classifier
from upland.cli.options import Json, Model, check_output
from upland.cli.output import note, say, say_json, warn, warn_of
from upland.curation.results import Diagnosis, Suspect
from upland.errors import UsageError
from upland.files import replacing
from upland.images.tables import cell, is_table
from upland.storage import is_redis
from upland.wording import counted

app = typer.Typer()


@app.command()
def diagnose(
    model: Model,
    top: Annotated[int, Option(min=1, help="List so many confusions and images.")] = 10,
    fixes: Annotated[
        Path | None, Option(help="Save the suspects as a CSV list for `relabel`.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Estimate accuracy with no test set, and find confused classes and wrong labels."""
    check_output(fixes, model)
    if fixes and not is_table(fixes):
        raise UsageError(f"{fixes} is to be a list for `relabel`; give a name that ends in .csv")
    found = Classifier.open(model).diagnose()
    warn_of([], found.warnings)
    lines = [_relabel_line(suspect, model) for suspect in found.suspects]
    if lines and is_redis(model) and os.environ.get("UPLAND_MODEL") != model:
        warn("the relabel lines leave the URL out; set UPLAND_MODEL to it before running them")
    if as_json:
        answer = found.model_dump(mode="json")
        for suspect, line in zip(answer["suspects"], lines, strict=True):
            suspect["fix"] = line
        say_json(answer)
    else:
        _say_diagnosis(found, lines, top)
    if fixes:
        _write_fixes(fixes, found.suspects)
        note(f"Wrote {counted(len(lines), 'row')} to {fixes}. Check them before `upland relabel`.")


def _write_fixes(path: Path, suspects: Sequence[Suspect]) -> None:
    """With a byte order mark, without which Excel misreads UTF-8."""
    with (
        replacing(path) as draft,
        draft.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        table = csv.writer(file, delimiter="\t" if path.suffix.lower() == ".tsv" else ",")
        table.writerow(["id", "label", "was", "probability", "source"])
        for s in suspects:
            table.writerow(map(cell, [s.id, s.suggested, s.label, f"{s.probability:.2f}", s.path]))


def _relabel_line(suspect: Suspect, model: str) -> str:
    """A URL is left out, since it can hold a password."""
    image = suspect.path if Path(suspect.path).is_absolute() else suspect.id
    words = ["upland", "relabel", image, "--label", suspect.suggested]
    return shlex.join(words if is_redis(model) else [*words, "--model", model])


def _say_diagnosis(found: Diagnosis, lines: Sequence[str], top: int) -> None:
    def heading(title: str, count: int) -> None:
        extent = f" ({top} of {count}; --top shows more)" if count > top else ""
        say("")
        say(f"{title}{extent}:{'' if count else ' none.'}")

    say(
        f"Estimated accuracy {found.accuracy:.1%} ± {found.margin:.1%}, from {found.images} "
        f"images held out of learning; {found.mean_class_accuracy:.1%} by class."
    )
    say("Photos that seem to be from one sitting were held out together.")
    heading("Confused classes", len(found.confusions))
    for pair in found.confusions[:top]:
        tried = found.classes[pair.label].images
        say(f"  {pair.label} taken for {pair.predicted}: {pair.images} of {tried}")
    heading("Images that look mislabelled", len(found.suspects))
    for suspect, line in zip(found.suspects[:top], lines, strict=False):
        say(
            f"  {suspect.path}: labelled {suspect.label}, "
            f"looks like {suspect.suggested} ({suspect.probability:.0%})"
        )
        say(f"    {line}")
    heading("Nearly the same image in two classes", len(found.duplicates))
    for one, other in (pair.images for pair in found.duplicates[:top]):
        say(f"  {one.source} ({one.label}) and {other.source} ({other.label})")
