"""A version's examples for people to look at, and their pictures as class folders."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from upland.errors import StoreError, UsageError
from upland.examples import as_bytes
from upland.images.formats import format_of
from upland.images.tree import is_ignored
from upland.records import Record
from upland.storage.history import History
from upland.storage.repository import Repository
from upland.storage.version import Version

MAX_FOLDER_BYTES = 200
_UNSAFE = re.compile(r'[<>:"/\\|?*]|^[. ]|[. ]$')


class Example(Record):
    id: str
    """The image's digest. Corrections take it in place of a path."""
    label: str
    source: str
    """Where the image was last seen."""
    file: str | None = None
    """Where its picture was written, if that was asked for and it has one."""


def examples(version: Version, label: str | None = None) -> Iterator[Example]:
    for name in version.classes if label is None else [label]:
        members = version.members(name)
        for source, digest in sorted(zip(members.sources, as_bytes(members.digests), strict=True)):
            yield Example(id=digest.hex(), label=name, source=source)


def write_pictures(
    repository: Repository, history: History, listed: Sequence[Example], into: Path
) -> list[Example]:
    """Files are named by their id, so one that is there already is the same, and is left alone."""
    if history.head.pictures is None:
        raise UsageError(f"{repository.store} keeps no pictures; `upland keep-images` has it start")
    folders, files = _folder_names(history.current.classes), {}
    labels: dict[str, list[str]] = {}
    for example in listed:
        labels.setdefault(example.id, []).append(example.label)
    for key, picture in repository.pictures(history, map(bytes.fromhex, labels)):
        for label in labels[key]:
            suffix = "png" if format_of(picture) == "PNG" else "jpg"
            files[key, label] = str(file := into.absolute() / folders[label] / f"{key}.{suffix}")
            _write_new(file, picture)
    return [e.model_copy(update={"file": files.get((e.id, e.label))}) for e in listed]


def _folder_names(labels: Iterable[str]) -> dict[str, str]:
    """A label is its own folder's name wherever that is valid on every system."""
    wanted = {label: _valid(label) for label in labels}
    names, taken = {}, set()
    for label in sorted(wanted, key=lambda label: wanted[label] != label):
        name, number = wanted[label], 1
        while name.casefold() in taken:
            name = f"{wanted[label]} ({(number := number + 1)})"
        names[label] = name
        taken.add(name.casefold())
    return names


def _valid(label: str) -> str:
    name = _UNSAFE.sub("_", label.encode()[:MAX_FOLDER_BYTES].decode(errors="ignore"))
    return f"_{name}_" if is_ignored(name) else name


def _write_new(file: Path, picture: bytes) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make {file.parent} ({error.strerror}); give another") from None
    try:
        if not file.exists():
            file.write_bytes(picture)
    except OSError as error:
        file.unlink(missing_ok=True)
        raise StoreError(f"cannot write {file} ({error.strerror}); check the free space") from None
