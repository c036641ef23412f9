"""A model at a glance."""

from datetime import datetime

from upland.records import Record
from upland.settings import Settings
from upland.storage.history import History


class KeptVersion(Record):
    version: int
    change: str
    time: datetime | None
    """None for a version from before format 2."""
    tags: tuple[str, ...]

    @classmethod
    def all_of(cls, history: History) -> "list[KeptVersion]":
        return [cls(**entry.model_dump(include=set(cls.model_fields))) for entry in history.entries]


class QueueStatus(Record):
    served: bool
    entries: int
    """Chunks and end markers that wait."""
    batches: dict[str, str]
    """The state of each batch that is on its way."""
    failed: dict[str, str]
    """The reason for each batch that was set aside."""


class Status(Record):
    model: str
    version: int
    classes: dict[str, int]
    """How many images each has learned."""
    exemplars: int
    settings: Settings
    backbone: str | None
    pictures: str | None
    """Where the kept images are; None if the model keeps none."""
    versions: list[KeptVersion]
    """Oldest first."""
    undo: str | None
    """The change that `undo` would take back."""
    queue: QueueStatus | None
    """None for a model in a file."""

    @classmethod
    def of(cls, model: str, history: History, queue: QueueStatus | None) -> "Status":
        version, undo = history.current, history.undoable
        return cls(
            model=model,
            version=history.number,
            classes={name: members.images for name, members in version.classes.items()},
            exemplars=sum(members.kept for members in version.classes.values()),
            settings=version.settings,
            backbone=str(version.backbone) if version.backbone else None,
            pictures=history.head.pictures,
            versions=KeptVersion.all_of(history),
            undo=undo.change if undo else None,
            queue=queue,
        )
