"""Finding learned images again: their original files if possible, or else the kept copies."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from upland.examples import as_bytes
from upland.images import Item, Unreadable, reopen
from upland.images.chunks import image_digest
from upland.progress import progress
from upland.records import Skipped
from upland.storage.history import History
from upland.storage.repository import Repository

Sighting = tuple[bytes, str]
"""An image's digest, and a source that it came from."""


def sightings(history: History) -> list[Sighting]:
    """By digest, so that the classes are mixed, as the sample that prepares a backbone needs."""
    return sorted(
        sighting
        for members in history.current.classes.values()
        for sighting in zip(as_bytes(members.digests), members.sources, strict=True)
    )


def recover(
    wanted: Sequence[Sighting], copies: Callable[[list[bytes]], Mapping[bytes, Callable[[], bytes]]]
) -> tuple[dict[bytes, Item], list[Skipped]]:
    """The images that can be had, and those that cannot. `copies` gives readers of kept copies.

    A file counts only if its content is what was learned, so a source cannot lead to another file.
    """
    found: dict[bytes, Item] = {}
    lost: dict[bytes, Skipped] = {}
    with progress("Checking the files", len(wanted)) as advance:
        for (digest, source), item in zip(wanted, reopen([s for _, s in wanted]), strict=True):
            try:
                if item is None or image_digest(item.read()) != digest:
                    raise Unreadable("changed since it was learned" if item else "gone")
                found.setdefault(digest, replace(item, label=""))
            except Unreadable as problem:
                lost[digest] = Skipped(path=source, reason=str(problem))
            advance(1)
    if missing := [digest for digest in lost if digest not in found]:
        for digest, read in copies(missing).items():
            found[digest] = Item(lost[digest].path, "", read, original=digest)
    in_order = {digest: found[digest] for digest, _ in wanted if digest in found}
    return in_order, [image for digest, image in lost.items() if digest not in found]


def kept_copies(
    repository: Repository, history: History, digests: Iterable[bytes]
) -> dict[bytes, Callable[[], bytes]]:
    def read(digest: bytes) -> bytes:
        for _, picture in repository.pictures(history, [digest]):
            return picture
        raise Unreadable("its kept copy is gone")

    held = map(bytes.fromhex, with_pictures(repository, history, [d.hex() for d in digests]))
    return {digest: partial(read, digest) for digest in held}


def with_pictures(repository: Repository, history: History, keys: Sequence[str]) -> set[str]:
    place = history.head.pictures
    return repository.store.picture_keys(place, keys) if place and history.stored else set()


def lacking_pictures(repository: Repository, history: History, keys: list[str]) -> Collection[str]:
    """Which images to make copies of. A forgotten one's may be erased at any moment."""
    if history.head.pictures is None:
        return ()
    safe = [key for key in keys if bytes.fromhex(key) not in history.forgotten]
    return set(keys) - with_pictures(repository, history, safe)
