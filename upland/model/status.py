"""A model at a glance."""

from upland.model.history import Versions
from upland.model.manifest import Record
from upland.model.settings import Settings


class Change(Record):
    version: int
    change: str


class QueueStatus(Record):
    served: bool
    entries: int
    """Chunks and end markers that wait."""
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
    versions: list[Change]
    """The kept versions, oldest first."""
    queue: QueueStatus | None
    """None for a model in a file."""

    @classmethod
    def of(cls, model: str, versions: Versions, queue: QueueStatus | None) -> "Status":
        manifest = versions.current
        return cls(
            model=model,
            version=manifest.version,
            classes={record.name: record.images for record in manifest.classes},
            exemplars=sum(record.kept for record in manifest.classes),
            settings=manifest.settings,
            backbone=str(manifest.backbone) if manifest.backbone else None,
            versions=[Change(version=m.version, change=m.change) for m in versions.manifests],
            queue=queue,
        )
