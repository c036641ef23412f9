"""Printing results. Users' text stays text: no markup, control codes or formulas."""

import json
import re
import sys
from collections.abc import Sequence

from upland.records import Skipped
from upland.storage.format import Receipt
from upland.wording import counted

CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")


def say(line: str) -> None:
    print(_printable(line))


def warn(message: str, level: str = "warning") -> None:
    note(f"{level}: {message}")


def note(line: str) -> None:
    """Beside the result, and not part of it."""
    print(_printable(line), file=sys.stderr)


def say_json(value: object) -> None:
    print(json.dumps(value))


def warn_of(skipped: Sequence[Skipped], warnings: Sequence[str]) -> None:
    for image in skipped:
        warn(f"skipped {image.path}: {image.reason}")
    for warning in warnings:
        warn(warning)


def say_receipt(receipt: Receipt, as_json: bool, done: str | None = None) -> None:
    warn_of(receipt.skipped, receipt.warnings)
    if as_json:
        return say_json(receipt.model_dump(mode="json", exclude={"error"}))
    left_out = f"{counted(receipt.duplicates, 'duplicate')}, {len(receipt.skipped)} skipped"
    counts = f"learned {counted(receipt.learned, 'image')} ({left_out})"
    counts += ", and revised the backbone" * receipt.revised
    say(f"Version {receipt.version}: {done or counts}.")
    if (made := receipt.new_classes) and not done:
        say(f"New {'classes' if made[1:] else 'class'}: {', '.join(made)}")
    if receipt.advice:
        warn(receipt.advice, "hint")


def _printable(text: str) -> str:
    escaped = CONTROL.sub(lambda found: repr(found[0])[1:-1], text)
    encoding = sys.stdout.encoding or "utf-8"
    return escaped.encode(encoding, "backslashreplace").decode(encoding)
