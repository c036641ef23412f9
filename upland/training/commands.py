"""Changes other than learning, as values that can travel through the queue."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from upland.records import Record

ID_PATTERN = "^[0-9a-f]{32}$"


class ImageRef(Record):
    """Learned images: one by its content or else all that came from a file, folder or archive."""

    source: str
    digest: str | None = Field(default=None, pattern=ID_PATTERN)
    label: str | None = None
    """In a `Relabel`, their right class, if it is not the command's."""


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
    images: tuple[ImageRef, ...] = Field(min_length=1)
    label: str | None = None


class Filed(Record):
    source: str
    label: str | None = None
    """The class that its folder names. None if it may be as it was, but could not be looked at."""


class Sync(Record):
    """How a folder differs from what the model has recorded of it."""

    do: Literal["sync"] = "sync"
    folder: str
    former: tuple[str, ...] = ()
    """Where the folder used to be."""
    images: dict[Annotated[str, Field(pattern=ID_PATTERN)], tuple[Filed, ...]] = {}
    """By digest: all files that the folder now has of each image that differs."""
    dismissed: tuple[Annotated[str, Field(pattern=ID_PATTERN)], ...] = ()
    """The keys of dismissed files that have moved with the folder."""


class Undo(Record):
    do: Literal["undo"] = "undo"
    expect: int | None = None
    """Refuse unless this is the current version."""


class Restore(Record):
    do: Literal["restore"] = "restore"
    version: int | str
    expect: int | None = None


class Tag(Record):
    do: Literal["tag"] = "tag"
    name: str
    version: int | str | None = None
    action: Literal["add", "move", "remove"] = "add"


class Prune(Record):
    """Drop all versions but the current and the tagged ones, and erase what was forgotten."""

    do: Literal["prune"] = "prune"


Command = Forget | Rename | Relabel | Sync | Undo | Restore | Tag | Prune
COMMAND: TypeAdapter[Command] = TypeAdapter(Annotated[Command, Field(discriminator="do")])
