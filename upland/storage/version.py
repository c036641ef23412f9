"""A version as a value, whose large parts are read from the store when they are asked for."""

import difflib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from upland.backbones.spec import BackboneSpec
from upland.errors import UsageError
from upland.examples import Digests, Examples, Members, Sources, as_bytes, as_digests
from upland.images.levels import Levels
from upland.settings import Settings
from upland.storage.blobs import Blobs, Pages, StoredBlobs, cuts_by_content
from upland.storage.format import ClassRecord, Manifest

if TYPE_CHECKING:
    from torch import Tensor

PAGE_CLASSES, PAGE_IMAGES, PAGE_FEATURE_BYTES = 16, 512, 64 * 1024
"""Mean sizes. A version stores again only the pages that its change touched."""

_RECORDS = TypeAdapter(tuple[ClassRecord, ...])


@dataclass(frozen=True)
class Version:
    """What a step takes and gives. Its fields follow those of a `Manifest`."""

    settings: Settings
    backbone: BackboneSpec | None = None
    parts: Mapping[str, bytes] = field(default_factory=dict)
    """What the backbone names, by key."""
    classes: Mapping[str, Members] = field(default_factory=dict)
    learner: Mapping[str, Tensor] = field(default_factory=dict)
    refittable: bool = False
    derived: tuple[str, ...] = ()
    dismissed: frozenset[bytes] = frozenset()
    unfiled: frozenset[bytes] = frozenset()

    @classmethod
    def load(cls, manifest: Manifest, blobs: Blobs) -> Version:
        records = (record for page in class_pages(manifest.classes, blobs) for record in page)
        classes = {record.name: StoredClass(record, blobs) for record in records}
        stored: dict[str, Any] = {
            "parts": StoredBlobs(blobs, manifest.backbone.parts if manifest.backbone else set()),
            "classes": classes,
            "learner": StoredTensors(manifest.learner, blobs),
            "dismissed": _get_keys(manifest.dismissed, blobs),
            "unfiled": _get_keys(manifest.unfiled, blobs),
        }
        return cls(**dict(manifest) | stored)

    def save(self, blobs: Blobs, base: Version | None = None) -> Manifest:
        """Tensors that are still `base`'s are not even hashed."""
        records = [_record(name, members, blobs) for name, members in self.classes.items()]
        known = base.learner if base else None
        for part in () if isinstance(self.parts, StoredBlobs) else self.parts.values():
            blobs.put(part)
        return Manifest(
            settings=self.settings,
            backbone=self.backbone,
            classes=put_records(records, blobs),
            learner=_tensor_pages(self.learner, blobs, known),
            refittable=self.refittable,
            derived=self.derived,
            dismissed=_put_keys(self.dismissed, blobs),
            unfiled=_put_keys(self.unfiled, blobs),
        )

    @property
    def is_whole(self) -> bool:
        """Whether the learner is all there, as it is in the current version."""
        return set(self.derived) <= set(self.learner)

    @property
    def levels(self) -> Levels:
        return self.backbone.levels if self.backbone else ()

    @property
    def images(self) -> int:
        return sum(members.images for members in self.classes.values())

    def members(self, name: str) -> Members:
        if name not in self.classes:
            close = difflib.get_close_matches(name, self.classes, n=1)
            remedy = f"did you mean {close[0]!r}?" if close else "`upland status` lists them"
            raise UsageError(f"the model has no class {name!r}; {remedy}")
        return self.classes[name]

    def digests(self) -> list[Digests]:
        """Of each class, fetched together."""
        stored = [members for members in self.classes.values() if isinstance(members, StoredClass)]
        if stored:
            digests_of([members.record for members in stored], stored[0].blobs)
        return [members.digests for members in self.classes.values()]

    def find(self, digests: Digests) -> Iterator[tuple[bytes, str, int]]:
        """The digest, class and row of each example whose image is among `digests`."""
        if not self.classes or not len(digests):
            return
        learned, names = np.concatenate(each := self.digests()), list(self.classes)
        starts = np.cumsum([0, *map(len, each)])
        # A table of three-byte prefixes rules out nearly all images without sorting them.
        possible, exact = np.zeros(2**24, bool), set(as_bytes(digests))
        possible[_lots(digests) >> 8] = True
        for place in np.flatnonzero(possible[_lots(learned) >> 8]):
            if (digest := learned[place].tobytes()) in exact:
                column = int(np.searchsorted(starts, place, side="right")) - 1
                yield digest, names[column], int(place - starts[column])


@dataclass(frozen=True)
class StoredClass:
    """`Members` in a store."""

    record: ClassRecord
    blobs: Blobs

    @property
    def images(self) -> int:
        return self.record.images

    @property
    def kept(self) -> int:
        return self.record.kept

    @property
    def digests(self) -> Digests:
        return digests_of([self.record], self.blobs)[0]

    @property
    def sources(self) -> list[Sources]:
        stored = self.blobs.get_list(self.record.sources)
        return [(each,) if isinstance(each, str) else tuple(each) for each in stored]

    def exemplars(self, limit: int | None = None) -> NDArray[Any]:
        pages, wanted = self.record.features, self.kept if limit is None else min(limit, self.kept)
        count = 1 + len(pages) * wanted // max(1, self.kept)
        while len(rows := self.blobs.get_arrays([pages[:count]])[0]) < wanted and pages[count:]:
            count *= 2
        return rows[:wanted]

    def load(self) -> Examples:
        return Examples(self.digests, self.sources, self.exemplars())


class StoredTensors(Mapping[str, "Tensor"]):
    """A learner's state in a store."""

    def __init__(self, pages: Mapping[str, Pages], blobs: Blobs) -> None:
        self.pages, self._blobs = pages, blobs

    def __getitem__(self, name: str) -> Tensor:
        import torch

        def read(unread: list[Pages]) -> Iterator[Tensor]:
            return map(torch.from_numpy, self._blobs.get_arrays(unread))

        return self._blobs.remembered("tensor", [self.pages[name]], read)[0]

    def __contains__(self, name: object) -> bool:
        return name in self.pages

    def __iter__(self) -> Iterator[str]:
        return iter(self.pages)

    def __len__(self) -> int:
        return len(self.pages)

    def has_given(self, name: str, tensor: Tensor) -> bool:
        return self._blobs.parsed.get(("tensor", self.pages.get(name, ()))) is tensor


def class_pages(pages: Sequence[str], blobs: Blobs) -> list[tuple[ClassRecord, ...]]:
    def read(unread: list[Pages]) -> Iterator[tuple[ClassRecord, ...]]:
        return map(_RECORDS.validate_json, blobs.get([page for (page,) in unread]))

    return blobs.remembered("classes", [(page,) for page in pages], read)


def digests_of(records: Sequence[ClassRecord], blobs: Blobs) -> list[Digests]:
    return blobs.remembered("digests", [record.digests for record in records], blobs.get_arrays)


def put_records(records: Sequence[ClassRecord], blobs: Blobs) -> Pages:
    lots = np.array([zlib.crc32(record.name.encode()) for record in records], np.uint32)
    return blobs.put_list([r.model_dump() for r in records], cuts_by_content(lots, PAGE_CLASSES))


def _record(name: str, members: Members, blobs: Blobs) -> ClassRecord:
    if isinstance(members, StoredClass):
        return members.record.model_copy(update={"name": name})
    examples = members.load()
    lots, features = _lots(examples.digests), examples.features
    cuts = cuts_by_content(lots, PAGE_IMAGES)
    page_rows = PAGE_FEATURE_BYTES // (features.shape[1] * features.itemsize)
    return ClassRecord(
        name=name,
        images=examples.images,
        kept=examples.kept,
        digests=blobs.put_array(examples.digests, cuts),
        sources=blobs.put_list([each if each[1:] else each[0] for each in examples.sources], cuts),
        features=blobs.put_array(features, cuts_by_content(lots[: examples.kept], page_rows)),
    )


def _tensor_pages(state: Mapping[str, Tensor], blobs: Blobs, known: object) -> dict[str, Pages]:
    if isinstance(state, StoredTensors):
        return dict(state.pages)
    pages = {}
    for name, tensor in sorted(state.items()):
        if isinstance(known, StoredTensors) and known.has_given(name, tensor):
            pages[name] = known.pages[name]
        else:
            pages[name] = blobs.put_array(tensor.numpy())
            blobs.parsed["tensor", pages[name]] = tensor
    return pages


def _get_keys(pages: Pages, blobs: Blobs) -> frozenset[bytes]:
    def read(unread: list[Pages]) -> Iterator[frozenset[bytes]]:
        return (frozenset(as_bytes(keys)) for keys in blobs.get_arrays(unread))

    return blobs.remembered("keys", [pages], read)[0] if pages else frozenset()


def _put_keys(keys: frozenset[bytes], blobs: Blobs) -> Pages:
    rows = as_digests(sorted(keys))
    return blobs.put_array(rows, cuts_by_content(_lots(rows), PAGE_IMAGES)) if keys else ()


def _lots(digests: Digests) -> NDArray[np.uint32]:
    return np.ascontiguousarray(digests).view("<u4")[:, 0]
