"""The queue's entries, as fields and values. docs/queue.md describes them for other programs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import TypeAdapter

from upland.errors import UplandError, UsageError
from upland.images import class_name
from upland.images.chunks import Chunk, Encoded
from upland.settings import explain
from upland.storage.redis_keys import NAME
from upland.training.commands import COMMAND, Command

Fields = Mapping[bytes, bytes]
Kind = Literal["chunk", "end", "command"]

KINDS: tuple[Kind, ...] = ("chunk", "end", "command")
MAX_CHUNK_IMAGES = 1024
MAX_NUMBER_DIGITS = 9
WARNINGS = TypeAdapter(list[str])


class Malformed(UsageError):
    """An entry does not follow the wire format. No retry will help."""


@dataclass(frozen=True)
class Header:
    """What the coordinator knows of an entry without fetching its images."""

    entry: str
    batch: str
    kind: Kind = "chunk"
    number: int = 0
    """A chunk's number, or the count of chunks before an end marker or a command."""
    total: int = 0
    """The images in the whole batch, if the publisher says."""
    problem: str = ""

    @property
    def place(self) -> tuple[int, ...]:
        """Sorts as the queue does."""
        return tuple(map(int, self.entry.split("-")))


def chunk_entry(batch: str, number: int, total: int, chunk: Chunk) -> dict[str, bytes | str | int]:
    fields: dict[str, bytes | str | int] = {"batch": batch, "chunk": number, "total": total}
    for place, image in enumerate(chunk):
        fields[f"label:{place}"], fields[f"source:{place}"] = image.label, image.source
        fields[f"{'problem' if image.problem else 'image'}:{place}"] = image.problem or image.data
    return fields


def end_entry(batch: str, chunks: int, warnings: Sequence[str]) -> dict[str, bytes | str | int]:
    return {"batch": batch, "end": chunks, "warnings": json.dumps(list(warnings))}


def command_entry(batch: str, command: Command, chunks: int = 0) -> dict[str, bytes | str | int]:
    return {"batch": batch, "command": command.model_dump_json(), "chunks": chunks}


def read_header(entry: str, fields: Fields) -> Header:
    """Never raises: an entry that makes no sense gets a `problem`, and if need be a batch id."""
    batch = fields.get(b"batch", b"").decode(errors="replace")
    if not NAME.fullmatch(batch):
        problem = "the entry needs a `batch` of at most 100 letters, digits and _ . -"
        return Header(entry, f"malformed-{entry}", problem=problem)
    kinds = [kind for kind in KINDS if kind.encode() in fields]
    if len(kinds) != 1:
        return Header(entry, batch, problem="the entry needs one of `chunk`, `end` and `command`")
    (kind,) = kinds
    count = "chunks" if kind == "command" else kind
    numbers = fields.get(count.encode(), b"0"), fields.get(b"total", b"0")
    if not all(number.isdigit() and len(number) <= MAX_NUMBER_DIGITS for number in numbers):
        return Header(entry, batch, problem=f"`{count}` and `total` have to be whole numbers")
    return Header(entry, batch, kind, int(numbers[0]), int(numbers[1]))


def read_chunk(fields: Fields) -> Chunk:
    count = sum(name.startswith((b"image:", b"problem:")) for name in fields)
    if not 0 < count <= MAX_CHUNK_IMAGES:
        raise Malformed(f"a chunk has {count} images; put 1 to {MAX_CHUNK_IMAGES} in each")
    return [_read_image(fields, place) for place in range(count)]


def _read_image(fields: Fields, place: int) -> Encoded:
    label, source, problem, data = (
        fields.get(f"{name}:{place}".encode()) for name in ("label", "source", "problem", "image")
    )
    if label is None or (data is None and problem is None):
        raise Malformed(f"a chunk lacks label:{place} or image:{place}; number images from 0 on")
    try:
        name, origin = class_name(label.decode()), (source or b"").decode() or f"image {place}"
        return Encoded(origin, name, data or b"", (problem or b"").decode())
    except (UnicodeDecodeError, UplandError) as error:
        raise Malformed(f"image {place} of a chunk has a bad label or source: {error}") from None


def read_warnings(fields: Fields) -> list[str]:
    try:
        return WARNINGS.validate_json(fields.get(b"warnings", b"[]"))
    except ValueError:
        raise Malformed("`warnings` has to be a JSON list of strings") from None


def read_command(fields: Fields) -> Command:
    try:
        return COMMAND.validate_json(fields[b"command"])
    except ValueError as error:
        raise Malformed(f"the command is malformed: {explain(error)}") from None
