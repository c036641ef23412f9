"""The part of `Classifier` that changes a model."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from upland.backbones.cache import FeatureCache
from upland.classifier.handle import Handle
from upland.errors import UsageError
from upland.images.inputs import Images, Labels, labelled
from upland.images.scanner import absolute
from upland.settings import Settings
from upland.storage import Location
from upland.storage.format import Receipt
from upland.storage.history import VersionName
from upland.training import keeping
from upland.training.commands import (
    ID_PATTERN,
    Command,
    Forget,
    Prune,
    Relabel,
    Rename,
    Restore,
    Tag,
    Undo,
)
from upland.training.following import Confirm, Following, Synced
from upland.training.improvement import DEFAULT_MINUTES, MAX_MINUTES, Improvement
from upland.training.references import references, relabellings, without_features


class Changes(Handle):
    def learn(self, images: Images, labels: Labels = None, *, batch: str | None = None) -> Receipt:
        """Learn one batch. Without `labels`, each image's class is its folder's name.

        `batch` is an id for it, of 32 hexadecimal digits. No id is learned twice.
        """
        return self._route.learn(labelled(images, labels), _checked(batch))

    def publish(self, images: Images, labels: Labels = None, *, batch: str | None = None) -> str:
        """Queue a batch for a model in Redis, and return its id without waiting for the step."""
        publisher, listing = self.publisher, labelled(images, labels)
        return publisher.publish(listing.items, listing.warnings, _checked(batch))

    def sync(
        self,
        folder: Location,
        *,
        dry_run: bool = False,
        confirm: Confirm = False,
        moved_from: Location | None = None,
        labels_from: str | None = None,
    ) -> Synced:
        """Make the model match a folder of class folders, in one commit.

        `confirm` allows it to remove most of the model, or is a function to ask. `moved_from` is
        where the folder was before, if that place still exists.
        """
        return self._following(folder, confirm, moved_from, labels_from).once(dry_run=dry_run)

    def watch(
        self,
        folder: Location,
        *,
        confirm: Confirm = False,
        moved_from: Location | None = None,
        labels_from: str | None = None,
    ) -> Iterator[Synced]:
        """`sync` now, and again whenever the folder has changed. It never ends."""
        return self._following(folder, confirm, moved_from, labels_from).watch()

    def _following(
        self, folder: Location, confirm: Confirm, former: Location | None, labels_from: str | None
    ) -> Following:
        route, places = self._route, (absolute(folder), absolute(former) if former else None)
        return Following(self.repository, route.learn, route.apply, *places, confirm, labels_from)

    def forget(self, label: str | None = None, images: Images | None = None) -> Receipt:
        """Forget a class; or some images, of that class or of any."""
        return self.apply(
            Forget(label=label, images=() if images is None else references(images)[0])
        )

    def rename(self, old: str, new: str) -> Receipt:
        """Rename a class. Onto the name of another, this merges the two."""
        return self.apply(Rename(old=old, new=new))

    def relabel(self, images: Images, label: Labels = None) -> Receipt:
        """Move learned images to other classes, which may be new, in one commit.

        `label` is one class for all, or one for each. Without it, `images` is a CSV list.
        """
        wanted, readable, warnings = relabellings(images, label)
        dropped = without_features(self.repository.read(), readable)
        receipt = self._route.apply(Relabel(images=wanted), dropped)
        return receipt.model_copy(update={"warnings": (*warnings, *receipt.warnings)})

    def undo(self, expect: int | None = None) -> Receipt:
        """Take back the last change, as a new version; but only at version `expect`, if given."""
        return self.apply(Undo(expect=expect))

    def restore(self, version: VersionName) -> Receipt:
        """Commit a kept version as the current one."""
        return self.apply(Restore(version=version))

    def tag(
        self,
        name: str,
        version: VersionName | None = None,
        *,
        move: bool = False,
        remove: bool = False,
    ) -> Receipt:
        """Keep a version, by default the current one, until the tag is moved or removed."""
        action: Any = "remove" if remove else "move" if move else "add"
        return self.apply(Tag(name=name, version=version, action=action))

    def prune(self) -> Receipt:
        """Drop the earlier versions that have no tag, and erase what was forgotten from all."""
        return self.apply(Prune())

    def apply(self, command: Command) -> Receipt:
        before = self.repository.read().forgotten if isinstance(command, Prune) else ()
        receipt = self._route.apply(command)
        if isinstance(command, Forget | Prune):  # A coordinator reaches only its own nodes' caches.
            FeatureCache().forget(self.repository.read().forgotten.union(before))
        return receipt

    def rebuild(self, *, drop_missing: bool = False, **settings: Any) -> Receipt:
        """Learn the recorded images again with changed settings. `memory=None` lifts a bound."""
        from upland.training.rebuild import rebuild

        changes = Settings.of(
            **settings | ({"memory": "all"} if settings.get("memory", 0) is None else {})
        )
        if changes.images or changes.image_store:
            self.keep_images(changes.image_store)
        check = (lambda _: None) if drop_missing else self._route.check_switch
        receipt = rebuild(self.repository, changes, check, drop_missing=drop_missing)
        if changes.images is False:
            self.keep_images(off=True)
        return receipt

    def improve(
        self, minutes: float = DEFAULT_MINUTES, progress: Callable[[str], None] | None = None
    ) -> Improvement:
        """Let backbones compete on the learned images, and switch if one clearly wins.

        `progress` is called with a line of text at each stage.
        """
        if not 0 < minutes <= MAX_MINUTES:
            raise UsageError(f"minutes={minutes} is out of range; give over 0, up to {MAX_MINUTES}")
        return self._route.improve(minutes, progress or (lambda _: None))

    def keep_images(self, image_store: Location | None = None, *, off: bool = False) -> Receipt:
        """Start keeping pictures, or move them elsewhere. With `off`, erase them and stop."""
        if off:
            return keeping.drop_images(self.repository)
        return keeping.keep_images(self.repository, str(image_store) if image_store else None)


def _checked(batch: str | None) -> str | None:
    if batch is not None and not re.fullmatch(ID_PATTERN, batch):
        raise UsageError(f"{batch[:40]!r} cannot be a batch's id; give 32 hexadecimal digits")
    return batch
