"""A model in a store: reading its history, and committing the next."""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from upland.errors import StoreError, UsageError
from upland.settings import Settings
from upland.storage.blobs import Blobs, Missing, StoredBlobs
from upland.storage.format import FORMAT, Head, Receipt
from upland.storage.history import History
from upland.storage.migrations import from_format_1
from upland.storage.store import Commit, Conflict, Picture, Store
from upland.storage.version import Version

log = logging.getLogger(__name__)


PICTURES_AT_ONCE = 256


class Repository:
    """With `settings`, stands for a model that the first commit creates if the store has none."""

    def __init__(self, store: Store, settings: Settings | None = None) -> None:
        self.store, self._settings = store, settings
        self._last: History | None = None

    def read(self) -> History:
        """The latest history. Cheap when nothing has changed."""
        while True:
            head, last = self.store.head(), self._last
            if last and last.stored == head:
                return last
            try:
                parsed = self._parse(head)
            except Missing:
                if self.store.head() == head:
                    raise
                continue
            if self._last is last:  # Or a commit on another thread has left a better one.
                self._last = parsed
            return parsed

    def reading[Result](self, use: Callable[[History], Result]) -> Result:
        """`use` the latest history; start over if a commit takes some of it away meanwhile."""
        while True:
            history = self.read()
            try:
                return use(history)
            except Missing:
                if self.store.head() == history.stored:
                    raise

    def changing[Result](self, change: Callable[[History], Result]) -> Result:
        """Have `change` work on a copy of the latest history, in this writer's turn.

        It may `commit` what it makes of that. If it fails, the copy goes and nothing is left.
        """
        with self.store.turn():
            while True:
                base = self.read()
                try:
                    return change(replace(base, blobs=base.blobs.fork()))
                except Conflict, Missing:
                    if self.store.head() == base.stored:
                        raise

    def create(self) -> None:
        """Commit the empty model if there is none, and refuse settings that contradict one."""
        if self.read().stored is None:
            self.changing(lambda base: base.stored or self.commit(base, base))
        self.check_settings()

    def check_settings(self) -> None:
        history, asked = self.read(), self._settings or Settings()
        backbone, held = history.current.backbone, history.current.settings.model_dump()
        named = backbone.networks[0] if backbone and len(backbone.networks) == 1 else None
        known = {"backbone": named.name, **named.model_dump()} if named else {}
        for name, value in asked.model_dump(exclude_unset=True).items():
            same = value.items() <= held[name].items() if name == "options" else value == held[name]
            if not same and (name not in known or value != known[name]):
                raise UsageError(
                    f"{self.store} was created with {name} {known.get(name, held[name])}, "
                    f"not {value}; leave the setting out, or change it with `upland rebuild`"
                )
        place = history.head.pictures
        if asked.images not in (None, place is not None) or (
            asked.image_store and not self.store.is_place_in(place, asked.image_store)
        ):
            raise UsageError(
                f"{self.store} keeps {f'its pictures in {place}' if place else 'no pictures'}; "
                "leave the setting out, or change it with `upland keep-images`"
            )

    def commit(
        self,
        base: History,
        after: History,
        receipts: Sequence[Receipt] = (),
        pictures: Iterable[Picture] = (),
    ) -> History:
        """Replace `base` by `after`, with the receipts and new pictures, or raise `Conflict`."""
        after = after.trimmed()
        head, needed = after.head.model_dump_json().encode(), after.needed_blobs()
        held, place = set(self.store.keys("blobs")), after.head.pictures
        self._commit(
            self.store,
            Commit(
                expected=base.stored,
                head=head,
                # A blob that the base does not need may be swept by a rival at any moment.
                blobs=StoredBlobs(after.blobs, needed - (held & base.needed_blobs())),
                receipts={r.batch: r.model_dump_json().encode() for r in receipts},
                # With the head unchanged, a rival could still commit what is swept here.
                garbage=held - needed if head != base.stored else (),
                place=place,
                pictures=pictures if place else (),
                lost_pictures=[d.hex() for d in after.pictures_lost_since(base)] if place else (),
            ),
            quiet=self._settings is not None and self._settings.images is False,
        )
        blobs, in_use = Blobs(self.store), after.needed_blobs(after.entries[-1:])
        blobs.parsed = {
            (kind, pages): value
            for (kind, pages), value in after.blobs.parsed.items()
            if (needed if kind in ("manifest", "classes") else in_use).issuperset(pages)
        }
        self._last = committed = History(head, after.head, blobs)
        return committed

    def receipt(self, batch: str) -> Receipt | None:
        (stored,) = self.store.get("receipts", [batch])
        try:
            return Receipt.model_validate_json(stored) if stored else None
        except ValueError:
            raise self._damaged(f"the receipt of {batch}") from None

    def pictures(self, history: History, digests: Iterable[bytes]) -> Iterator[Picture]:
        """The kept copies of those of these images that have one."""
        keys = [digest.hex() for digest in digests] if history.head.pictures else []
        for start in range(0, len(keys), PICTURES_AT_ONCE):
            assert history.head.pictures
            some = keys[start : start + PICTURES_AT_ONCE]
            found = zip(some, self.store.get_pictures(history.head.pictures, some), strict=True)
            yield from ((key, picture) for key, picture in found if picture)

    def copy_to(
        self, target: Store, *, images: bool = True, image_store: str | None = None
    ) -> None:
        """Copy the history and the receipts, and all pictures but those of forgotten images."""

        def copy(history: History) -> None:
            wanted = images and history.head.pictures is not None
            place = target.new_place(image_store) if wanted else None
            digests = history.images(history.records(), exemplars=True) if place else set()
            batches = self.store.keys("receipts")
            receipts = dict(zip(batches, self.store.get("receipts", batches), strict=True))
            commit = Commit(
                expected=None,
                head=history.with_head(pictures=place).head.model_dump_json().encode(),
                blobs=StoredBlobs(history.blobs, history.needed_blobs()),
                receipts={batch: receipt for batch, receipt in receipts.items() if receipt},
                place=place,
                pictures=self.pictures(history, sorted(digests - history.forgotten)),
            )
            self._commit(target, commit, quiet=not wanted)

        taken = UsageError(f"{target} already holds a model; copy to a new name")
        if target.head() is not None:
            raise taken
        try:
            with target.turn():
                try:
                    copy(self.read())
                except Missing:  # A busy model could outrun the copy for ever, so it has to wait.
                    with self.store.turn():
                        self.reading(copy)
        except Conflict:
            raise taken from None

    @staticmethod
    def _commit(store: Store, commit: Commit, *, quiet: bool) -> None:
        store.commit(commit)
        if commit.expected is None and commit.place:
            log.warning(
                "%s keeps a reduced copy of each image that it learns, in %s. "
                "`upland copy --no-images` makes a model without them.",
                *(store, commit.place),
            )
        elif commit.expected is None and not quiet:
            log.warning(
                "%s keeps no pictures, since no place is named for them. "
                "`upland keep-images --image-store FOLDER` names one.",
                store,
            )

    def _parse(self, head: bytes | None) -> History:
        if head is None:
            return self._unborn()
        try:
            stored_format, blobs = json.loads(head)["format"], Blobs(self.store)
            if stored_format not in range(1, FORMAT + 1):
                raise UsageError(
                    f"{self.store} has format {stored_format!r}, and this release reads "
                    f"formats up to {FORMAT}; upgrade Upland"
                )
            if stored_format == 1:
                history = from_format_1(head, blobs)
            else:
                history = History(head, Head.model_validate_json(head), blobs)
            _ = history.current
        except ValueError, KeyError, TypeError, RecursionError:
            raise self._damaged("its head") from None
        return history

    def _unborn(self) -> History:
        if (asked := self._settings) is None:
            raise UsageError(
                f"there is no model at {self.store}; check the name, or create one with "
                "`upland learn` or `upland up`"
            )
        if asked.images is False and asked.image_store:
            raise UsageError("--no-images and --image-store exclude each other; give one")
        place = None if asked.images is False else self.store.new_place(asked.image_store)
        if asked.images and not place:
            raise UsageError(f"{self.store} cannot hold pictures; give --image-store FOLDER")
        return History.begin(Version(asked.pinned()), Blobs(self.store), place)

    def _damaged(self, part: str) -> StoreError:
        return StoreError(f"{self.store} is damaged ({part} is unreadable); restore a copy")
