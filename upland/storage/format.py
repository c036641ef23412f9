"""The records of a stored model. docs/format.md describes them for other programs.

Any change here that an older release would misread, even one more value for a setting, raises
`FORMAT`. tests/storage/test_stored.py holds the records to that.
"""

from datetime import datetime

from pydantic import Field

from upland.backbones.spec import BackboneSpec
from upland.records import Record, Skipped
from upland.settings import Settings
from upland.storage.blobs import Pages

FORMAT = 2


class Undoable(Record):
    """What `undo` would do at a version."""

    change: str
    """The change that it would take back."""
    version: int
    """The version that it would return to."""


class Entry(Record):
    """One kept version."""

    version: int
    change: str
    time: datetime | None
    """None for a version from format 1."""
    tags: tuple[str, ...] = ()
    manifest: str
    undo: Undoable | None = None
    forgotten: Pages = ()
    """The digests of images that had been forgotten by then, and that other versions may hold."""


class Head(Record):
    format: int = FORMAT
    versions: tuple[Entry, ...] = Field(min_length=1)
    """Oldest first. The last is current."""
    pictures: str | None = None
    """Where the kept images are; None if the model keeps none."""
    improved: int = 0
    """How many images the model had when `improve` last ran to its end."""


class ClassRecord(Record):
    name: str
    images: int
    kept: int
    """The class's exemplars are its first so many images."""
    digests: Pages
    sources: Pages
    features: Pages


class Manifest(Record):
    """What a version holds."""

    settings: Settings
    backbone: BackboneSpec | None = None
    """None until the first batch has been seen."""
    classes: Pages = ()
    """JSON lists of class records. A class's place is its column in the learner's scores."""
    learner: dict[str, Pages] = {}
    refittable: bool = False
    """Whether the learner's state follows from the exemplars alone."""
    derived: tuple[str, ...] = ()
    """The learner's tensors that can be made again. Only the current version has to hold them."""
    dismissed: Pages = ()
    """A key for each file whose image was forgotten, so that `sync` does not learn it again."""
    unfiled: Pages = ()
    """A key for each source that only says where its image is, so `sync` takes it for a move."""


class Receipt(Record):
    """What became of a batch or a correction."""

    batch: str
    version: int
    """The first version that includes it; after an error, the version that stayed."""
    change: str = ""
    """What was done, in words."""
    learned: int = 0
    new_classes: tuple[str, ...] = ()
    duplicates: int = 0
    forgotten: int = 0
    moved: int = 0
    """After `sync`, the images that changed their class."""
    undone: int | None = None
    """After `undo`, the version to restore in order to have the change back."""
    tags: tuple[str, ...] = ()
    """After `prune`, the tags of the versions that lost forgotten images."""
    skipped: tuple[Skipped, ...] = ()
    warnings: tuple[str, ...] = ()
    exact: bool = True
    """False if a correction could only be approximated; `warnings` then says how."""
    revised: bool = False
    """Whether the batch also changed the backbone."""
    advice: str | None = None
    error: str | None = None
