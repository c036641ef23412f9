"""Finding learned images again: their original files if possible, or else the kept copies."""

import collections
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from upland.errors import UsageError
from upland.examples import Sources
from upland.images import Item, Unreadable, reopen
from upland.images.chunks import image_digest
from upland.images.names import some
from upland.progress import progress
from upland.records import Skipped
from upland.storage.history import History
from upland.storage.repository import Repository
from upland.training.plan import Plan, Sighting, sightings_after
from upland.wording import counted

NAMED_FILES = 20

Copies = Callable[[list[bytes]], Mapping[bytes, Callable[[], bytes]]]
"""Gives readers for the kept copies of those of some images that have one."""


def sightings(history: History) -> list[Sighting]:
    """By digest, so that the classes are mixed, as the sample that prepares a backbone needs."""
    return sorted(itertools.chain(*sightings_after(Plan(history.current)).values()))


def finder(
    known: Iterable[Sighting], copies: Copies
) -> Callable[[Sequence[bytes]], dict[bytes, Item]]:
    """A function that finds all of the known images that it is asked for, or raises."""
    sources: dict[bytes, Sources] = collections.defaultdict(tuple)
    for digest, own in known:
        sources[digest] += own

    def find(digests: Sequence[bytes]) -> dict[bytes, Item]:
        found, lost = recover([(digest, sources[digest]) for digest in digests], copies)
        if lost:
            raise missing(lost, "put them back, or `upland forget` them")
        return found

    return find


def missing(lost: Sequence[Skipped], remedy: str) -> UsageError:
    return UsageError(
        f"the model has no picture of {counted(len(lost), 'learned image')} whose file is gone "
        f"or changed ({some((image.path for image in lost), NAMED_FILES)}); {remedy}"
    )


def recover(wanted: Sequence[Sighting], copies: Copies) -> tuple[dict[bytes, Item], list[Skipped]]:
    """The images that can be had, and those that cannot.

    A file counts only if its content is what was learned, so a source cannot lead to another file.
    """
    found: dict[bytes, Item] = {}
    lost: dict[bytes, Skipped] = {}
    files = [(digest, source) for digest, sources in wanted for source in sources]
    with progress("Checking the files", len(files)) as advance:
        for (digest, source), item in zip(files, reopen([s for _, s in files]), strict=True):
            advance(1)
            if digest in found:
                continue
            try:
                if item is None or image_digest(item.read()) != digest:
                    raise Unreadable("changed since it was learned" if item else "gone")
                found[digest] = replace(item, label="")
            except Unreadable as problem:
                lost.setdefault(digest, Skipped(path=source, reason=str(problem)))
    if gone := [digest for digest in lost if digest not in found]:
        for digest, read in copies(gone).items():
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
