"""Having an existing model start or stop keeping pictures, or keep them elsewhere."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping

from upland.errors import StoreError, UsageError
from upland.images import Item, Unreadable, copies
from upland.images.chunks import new_batch_id
from upland.storage.format import Receipt
from upland.storage.history import History
from upland.storage.repository import Repository
from upland.storage.store import Picture
from upland.training.recovery import recover, sightings
from upland.wording import counted


def keep_images(repository: Repository, image_store: str | None = None) -> Receipt:
    """Exemplars that have no picture get one from their files, where those are still there."""
    store = repository.store

    def attempt(base: History) -> Receipt:
        old = place = base.head.pictures
        if old is None or (image_store and not store.is_place_in(old, image_store)):
            place = store.new_place(image_store)
        if place is None:
            raise UsageError(f"{store} cannot hold pictures; give --image-store FOLDER")
        if image_store:
            store.open_place(place)
        held: set[bytes] = set()
        with contextlib.suppress(StoreError) if place != old else contextlib.nullcontext():
            held = set(map(bytes.fromhex, store.picture_keys(old) if old else ()))
        wanted = base.images(base.records(base.entries[-1:]), exemplars=True) - held
        items, lost = recover([each for each in sightings(base) if each[0] in wanted], lambda _: {})
        moving = repository.pictures(base, sorted(held)) if place != old else ()
        receipt = Receipt(
            batch=new_batch_id(),
            version=base.number,
            change=f"keeps its pictures in {place}; {counted(len(items), 'picture')} added",
            skipped=tuple(lost),
        )
        repository.commit(base, base.with_head(pictures=place), [receipt], _all(moving, items))
        if old and place != old and held:
            store.delete_pictures(old, None)
        return receipt

    return repository.changing(attempt)


def drop_images(repository: Repository) -> Receipt:
    """Erase all pictures, and keep none from now on."""

    def attempt(base: History) -> Receipt:
        receipt = Receipt(batch=new_batch_id(), version=base.number, change="keeps no pictures")
        if place := base.head.pictures:
            # First, so that a model never says that it has none while it has.
            repository.store.delete_pictures(place, None)
            repository.commit(base, base.with_head(pictures=None), [receipt])
            repository.store.scrub()
        return receipt

    return repository.changing(attempt)


def _all(moving: Iterable[Picture], items: Mapping[bytes, Item]) -> Iterator[Picture]:
    yield from moving
    for digest, item in items.items():
        with contextlib.suppress(Unreadable):  # It was read a moment ago.
            yield digest.hex(), copies.of_file(item.read())
