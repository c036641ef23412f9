"""Corrections, as values that can travel through the queue."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from upland.model.manifest import Record


class ImageRef(Record):
    """A learned image: known by its content or, if the file is gone, by where it came from."""

    source: str
    digest: str | None = Field(default=None, pattern="^[0-9a-f]{32}$")

    @property
    def is_file(self) -> bool:
        """Other sources, such as `image 3`, do not tell one image from another."""
        return Path(self.source).is_absolute()


class Forget(Record):
    """Forget a class, or only `images`: those of that class, or of any if none is named."""

    do: Literal["forget"] = "forget"
    label: str | None = None
    images: tuple[ImageRef, ...] = ()


class Rename(Record):
    do: Literal["rename"] = "rename"
    old: str
    new: str


class Relabel(Record):
    do: Literal["relabel"] = "relabel"
    images: tuple[ImageRef, ...]
    label: str


class Undo(Record):
    do: Literal["undo"] = "undo"


class Prune(Record):
    """Drop all versions but the current one."""

    do: Literal["prune"] = "prune"


Command = Forget | Rename | Relabel | Undo | Prune
COMMAND: TypeAdapter[Command] = TypeAdapter(Annotated[Command, Field(discriminator="do")])
