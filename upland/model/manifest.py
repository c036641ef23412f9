"""The records of a stored model. docs/format.md describes them for other programs."""

from pydantic import BaseModel, ConfigDict, Field

from upland.backbones.spec import BackboneSpec
from upland.model.settings import Settings
from upland.storage.blobs import Pages

FORMAT = 1


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Head(Record):
    format: int = FORMAT
    versions: tuple[str, ...] = Field(min_length=1)
    """The digests of the manifests that `undo` can return to, then that of the current one."""


class ClassRecord(Record):
    name: str
    images: int
    kept: int
    """The class's exemplars are its first so many images."""
    digests: Pages
    sources: Pages
    features: Pages


class Manifest(Record):
    """One version. A class's place in `classes` is its column in the learner's scores."""

    version: int = 0
    change: str = "created"
    settings: Settings
    backbone: BackboneSpec | None = None
    """None until the first batch has been seen."""
    tuning: str | None = None
    classes: tuple[ClassRecord, ...] = ()
    learner: dict[str, Pages] = {}

    def blobs(self) -> set[str]:
        """Every blob that this version needs."""
        values = [*self.learner.values(), (self.tuning,) if self.tuning else ()]
        values += [pages for c in self.classes for pages in (c.digests, c.sources, c.features)]
        return {key for pages in values for key in pages}


class Skipped(Record):
    path: str
    reason: str


class Receipt(Record):
    """What became of a batch or a correction."""

    batch: str
    version: int
    """The first version that includes it; after an error, the version that stayed."""
    learned: int = 0
    duplicates: int = 0
    forgotten: int = 0
    skipped: tuple[Skipped, ...] = ()
    warnings: tuple[str, ...] = ()
    exact: bool = True
    """False if a correction could only be approximated; `warnings` then says how."""
    error: str | None = None
