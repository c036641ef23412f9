"""A model at a glance."""

import itertools
from datetime import datetime

from upland.records import Record
from upland.settings import Settings
from upland.storage.format import ClassRecord, Entry
from upland.storage.history import History

ADVISED_IMAGES, ADVISED_CLASS_IMAGES = 30, 3
"""With fewer, in all or for the mean class, `improve` could hardly tell a gain from noise."""
GOOD_ENOUGH = 0.97


class KeptVersion(Record):
    version: int
    change: str
    time: datetime | None
    """None for a version from before format 2."""
    tags: tuple[str, ...]

    @classmethod
    def all_of(cls, history: History) -> list[KeptVersion]:
        return [cls(**entry.model_dump(include=set(cls.model_fields))) for entry in history.entries]


class ChangedVersion(KeptVersion):
    classes: dict[str, tuple[int, int]] | None
    """For each class whose images changed, how many it had before and after. None if the version
    before is not kept."""

    @classmethod
    def with_changes(cls, history: History) -> list[ChangedVersion]:
        def changed(before: Entry, after: Entry) -> dict[str, tuple[int, int]]:
            old, new = history.records([before]), history.records([after])
            was, now = ({record.name: record for record in own} for own in (old - new, new - old))
            sizes = [{name: record.images for name, record in own.items()} for own in (was, now)]
            return {
                name: (sizes[0].get(name, 0), sizes[1].get(name, 0))
                for name in sorted(was | now)
                if sizes[0].get(name) != sizes[1].get(name) or differ(was[name], now[name])
            }

        def differ(a: ClassRecord, b: ClassRecord) -> bool:
            """A new backbone may only put the same images in another order."""
            return a.digests != b.digests and history.images([a]) != history.images([b])

        pairs = itertools.pairwise(history.entries)
        found = {b.version: changed(a, b) for a, b in pairs if b.version == a.version + 1}
        return [cls(**dict(k), classes=found.get(k.version)) for k in KeptVersion.all_of(history)]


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
    undo_to: int | None
    """The version that it would return to."""
    advice: str | None
    """Set if `improve` is worthwhile."""
    queue: QueueStatus | None
    """None for a model in a file."""

    @classmethod
    def of(cls, model: str, history: History, queue: QueueStatus | None) -> Status:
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
            undo_to=undo.version if undo else None,
            advice=advice(history),
            queue=queue,
        )


def advice(history: History) -> str | None:
    """For a preset's backbone that makes mistakes, once and then whenever the model has doubled."""
    version, head = history.current, history.head
    classes, backbone = len(version.classes), version.backbone
    if not (backbone and version.settings.preset and head.pictures and classes > 1):
        return None
    enough = max(ADVISED_IMAGES, ADVISED_CLASS_IMAGES * classes, 2 * head.improved)
    if version.images < enough or (backbone.accuracy or 0) >= GOOD_ENOUGH:
        return None
    cause = "the model has doubled since its last run" if head.improved else "it has not run yet"
    return f"`upland improve` may find a more accurate backbone for these images; {cause}"
