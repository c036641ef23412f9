"""The versions of a stored model: reading the current one, and committing the next."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from upland.errors import UplandError
from upland.model.manifest import FORMAT, Head, Manifest, Receipt
from upland.model.settings import Settings
from upland.storage.blobs import Blobs, Missing, StoredBlobs
from upland.storage.store import Commit, Conflict, Store

KEPT_VERSIONS = 4

Result = TypeVar("Result")


@dataclass(frozen=True)
class Versions:
    """The versions that a store held at one moment, oldest first."""

    head: bytes | None
    """None for a model that has not been committed yet."""
    manifests: tuple[Manifest, ...]

    @property
    def current(self) -> Manifest:
        return self.manifests[-1]

    def blobs(self) -> set[str]:
        if self.head is None:
            return set()
        return set(Head.model_validate_json(self.head).versions).union(
            *(m.blobs() for m in self.manifests)
        )


class History:
    """With `settings`, stands for a model that the first commit creates if the store has none."""

    def __init__(self, store: Store, settings: Settings | None = None) -> None:
        self.store, self._settings = store, settings
        self._last: Versions | None = None

    def read(self) -> Versions:
        """The latest versions. Cheap when nothing has changed."""
        while True:
            head, last = self.store.head(), self._last
            if last and last.head == head:
                return last
            try:
                self._last = last = self._parse(head)
                return last
            except Missing:
                if self.store.head() == head:
                    raise

    def reading(self, use: Callable[[Manifest], Result]) -> Result:
        """`use` the current version; start over if it is pruned from under it."""
        while True:
            versions = self.read()
            try:
                return use(versions.current)
            except Missing:
                if self.store.head() == versions.head:
                    raise

    def create(self) -> None:
        """Commit the empty model if there is none, and refuse settings that contradict one."""
        while True:
            try:
                versions = self.check_settings()
                if versions.head is None:
                    self.commit(versions, versions.manifests, Blobs(self.store))
                return
            except Conflict:
                continue

    def check_settings(self) -> Versions:
        versions = self.read()
        manifest, asked = versions.current, self._settings or Settings()
        held = manifest.settings.model_dump()
        known = (
            {"backbone": manifest.backbone.name, **manifest.backbone.model_dump()}
            if manifest.backbone
            else {}
        )
        for name, value in asked.model_dump(exclude_unset=True).items():
            same = value.items() <= held[name].items() if name == "options" else value == held[name]
            if same or value == known.get(name):
                continue
            if manifest.version == 0 and manifest.backbone is None:
                fresh = Manifest(settings=manifest.settings.with_changes(asked).pinned())
                return self.commit(versions, [fresh], Blobs(self.store))
            raise UplandError(
                f"{self.store} was created with {name} {known.get(name, held[name])}, not {value}; "
                "leave the setting out, or change it with `upland rebuild`"
            )
        return versions

    def commit(
        self,
        base: Versions,
        manifests: Sequence[Manifest],
        blobs: Blobs,
        receipts: Sequence[Receipt] = (),
    ) -> Versions:
        """Replace `base` by the last of `manifests`, with the receipts, or raise `Conflict`."""
        kept = tuple(manifests[-KEPT_VERSIONS:])
        names = tuple(blobs.put(manifest.model_dump_json().encode()) for manifest in kept)
        after = Versions(Head(versions=names).model_dump_json().encode(), kept)
        needed, stored = after.blobs(), base.blobs()
        # With the head unchanged, nothing would stop a rival from committing what is swept here.
        garbage = set(self.store.keys("blobs")) - needed if after.head != base.head else set()
        assert after.head
        self.store.commit(
            Commit(
                expected=base.head,
                head=after.head,
                blobs=StoredBlobs(blobs, needed - stored),
                receipts={
                    receipt.batch: receipt.model_dump_json().encode() for receipt in receipts
                },
                garbage=garbage,
            )
        )
        self._last = after
        return after

    def receipt(self, batch: str) -> Receipt | None:
        (stored,) = self.store.get("receipts", [batch])
        return Receipt.model_validate_json(stored) if stored else None

    def copy_to(self, target: Store) -> Manifest:
        """Copy all kept versions and the receipts into a store that holds no model."""

        def copy(_: Manifest) -> Manifest:
            batches = self.store.keys("receipts")
            receipts = dict(zip(batches, self.store.get("receipts", batches), strict=True))
            versions = self.read()
            assert versions.head
            blobs = StoredBlobs(Blobs(self.store), versions.blobs())
            target.commit(
                Commit(None, versions.head, blobs, {k: v for k, v in receipts.items() if v})
            )
            return versions.current

        try:
            if target.head() is not None:
                raise Conflict
            return self.reading(copy)
        except Conflict:
            raise UplandError(f"{target} already holds a model; copy to a new name") from None

    def _parse(self, head: bytes | None) -> Versions:
        if head is None:
            if self._settings is None:
                raise UplandError(
                    f"there is no model at {self.store}; check the name, or create one with "
                    "`upland learn` or `upland up`"
                )
            return Versions(None, (Manifest(settings=self._settings.pinned()),))
        try:
            if (stored_format := json.loads(head)["format"]) != FORMAT:
                raise UplandError(
                    f"{self.store} has format {stored_format!r}, and this release reads "
                    f"format {FORMAT}; upgrade Upland"
                )
            manifests = Blobs(self.store).get(Head.model_validate_json(head).versions)
            return Versions(head, tuple(map(Manifest.model_validate_json, manifests)))
        except (ValueError, KeyError, TypeError, RecursionError):
            raise UplandError(
                f"{self.store} is damaged (its head is unreadable); restore a copy"
            ) from None
