"""The versions that a model keeps, as a value. Its methods give new histories."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from upland.errors import UsageError
from upland.examples import as_bytes, as_digests
from upland.storage.blobs import Blobs, Pages
from upland.storage.format import ClassRecord, Entry, Head, Manifest, Undoable
from upland.storage.version import Version, class_pages, digests_of

KEPT_VERSIONS = 100
"""Besides the tagged ones."""

VersionName = int | str
"""A version's number, or one of its tags."""


@dataclass(frozen=True)
class History:
    stored: bytes | None
    """The head in the store that this was made from. None for a model that is not there yet."""
    head: Head
    blobs: Blobs

    @classmethod
    def begin(cls, version: Version, blobs: Blobs, pictures: str | None) -> History:
        manifest = _put(version.save(blobs), blobs)
        first = Entry(version=0, change="created", time=_now(), manifest=manifest)
        return cls(None, Head(versions=(first,), pictures=pictures), blobs)

    @property
    def entries(self) -> tuple[Entry, ...]:
        return self.head.versions

    @property
    def number(self) -> int:
        """Of the current version."""
        return self.entries[-1].version

    @property
    def undoable(self) -> Undoable | None:
        undo = self.entries[-1].undo
        return undo if undo and any(e.version == undo.version for e in self.entries) else None

    @cached_property
    def current(self) -> Version:
        return self.version(self.entries[-1])

    def version(self, entry: Entry) -> Version:
        return Version.load(self._manifests([entry])[0], self.blobs)

    def entry(self, name: VersionName | None) -> Entry:
        """None names the current version."""
        for entry in reversed(self.entries):
            if name is None or str(name) in (str(entry.version), *entry.tags):
                return entry
        kind = "version" if str(name).isdecimal() else "tag"
        raise UsageError(
            f"the model keeps no {kind} {name!r}; `upland history` lists what it keeps"
        )

    @cached_property
    def forgotten(self) -> frozenset[bytes]:
        """What `prune` has yet to erase."""
        return self.forgotten_by(self.entries[-1])

    def forgotten_by(self, entry: Entry) -> frozenset[bytes]:
        pages = entry.forgotten
        return frozenset(as_bytes(self.blobs.get_arrays([pages])[0]) if pages else ())

    def appended(self, version: Version, change: str) -> History:
        """With a new current version, whose `change` can be undone."""
        entry = Entry(
            version=self.number + 1,
            change=change,
            time=_now(),
            manifest=_put(version.save(self.blobs, self.current), self.blobs),
            undo=Undoable(change=change, version=self.number),
            forgotten=self.entries[-1].forgotten,
        )
        return self.with_head(versions=(*self.entries, entry))

    def amended(self, entry: Entry, version: Version | None = None, **facts: Any) -> History:
        """With other content, or other `facts`, under an entry's number."""
        if version:
            facts["manifest"] = _put(version.save(self.blobs, self.current), self.blobs)
        return self.with_head(
            versions=tuple(
                e.model_copy(update=facts) if e.version == entry.version else e
                for e in self.entries
            )
        )

    def with_forgotten(self, digests: Collection[bytes]) -> History:
        """Those that the current version holds have been learned again, and no longer count."""
        back = {digest for digest, _, _ in self.current.find(as_digests(digests))}
        if (left := set(digests) - back) == self.forgotten:
            return self
        pages = self.blobs.put_array(as_digests(sorted(left))) if left else ()
        return self.amended(self.entries[-1], forgotten=pages)

    def with_head(self, **facts: Any) -> History:
        return replace(self, head=self.head.model_copy(update=facts))

    def trimmed(self) -> History:
        """Without old untagged versions, or derived state other than the current version's."""
        recent = self.entries[-KEPT_VERSIONS:][0].version
        kept = [entry for entry in self.entries if entry.tags or entry.version >= recent]
        manifests = self._manifests(kept)
        for place, manifest in enumerate(manifests):
            lean = {k: pages for k, pages in manifest.learner.items() if k not in manifest.derived}
            if manifest.learner not in (lean, manifests[-1].learner):
                name = _put(manifest.model_copy(update={"learner": lean}), self.blobs)
                kept[place] = kept[place].model_copy(update={"manifest": name})
        return self.with_head(versions=tuple(kept))

    def needed_blobs(self, entries: Sequence[Entry] | None = None) -> set[str]:
        entries = self.entries if entries is None else entries
        values: list[Pages] = [(entry.manifest, *entry.forgotten) for entry in entries]
        for manifest in self._manifests(entries):
            values += [manifest.classes, manifest.dismissed, manifest.unfiled]
            values += manifest.learner.values()
            values += [tuple(manifest.backbone.parts)] if manifest.backbone else []
        values += [p for r in self.records(entries) for p in (r.digests, r.sources, r.features)]
        return set().union(*values)

    def records(self, entries: Sequence[Entry] | None = None) -> set[ClassRecord]:
        """The classes of these versions, or of all."""
        manifests = self._manifests(self.entries if entries is None else entries)
        pages = list({page for manifest in manifests for page in manifest.classes})
        return {record for page in class_pages(pages, self.blobs) for record in page}

    def images(self, records: Iterable[ClassRecord], *, exemplars: bool = False) -> set[bytes]:
        """The digests of these classes' images, or only of their exemplars, which have pictures."""
        every = digests_of(records := list(records), self.blobs)
        return {
            digest
            for record, digests in zip(records, every, strict=True)
            for digest in as_bytes(digests[: record.kept if exemplars else None])
        }

    def pictures_lost_since(self, base: History) -> set[bytes]:
        """The pictures that only versions dropped since `base` had a use for."""
        numbers = {entry.version for entry in self.entries}
        if not (dropped := [entry for entry in base.entries if entry.version not in numbers]):
            return set()
        kept = self.records()
        gone = base.records(dropped) - kept
        lost, names = base.images(gone, exemplars=True), {record.name for record in gone}
        # Nearly always, later versions of the same classes have them all.
        lost -= self.images((record for record in kept if record.name in names), exemplars=True)
        return lost and lost - self.images(kept, exemplars=True)

    def _manifests(self, entries: Sequence[Entry]) -> list[Manifest]:
        def read(unread: list[Pages]) -> Iterator[Manifest]:
            return map(Manifest.model_validate_json, self.blobs.get([name for (name,) in unread]))

        return self.blobs.remembered("manifest", [(entry.manifest,) for entry in entries], read)


def _put(manifest: Manifest, blobs: Blobs) -> str:
    return blobs.put(manifest.model_dump_json().encode())


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
