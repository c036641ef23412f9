"""A version's examples for people to look at, and their pictures as class folders."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from upland.errors import UsageError
from upland.examples import as_bytes, as_digests
from upland.images.class_folders import ClassFolders, write_new
from upland.images.formats import format_of
from upland.records import Record
from upland.storage.history import History
from upland.storage.repository import Repository
from upland.storage.version import Version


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
        for sources, digest in sorted(zip(members.sources, as_bytes(members.digests), strict=True)):
            yield Example(id=digest.hex(), label=name, source=sources[0])


def examples_of(version: Version, id: str) -> Iterator[Example]:
    """One image, under each label that it has."""
    for _, name, row in version.find(as_digests([bytes.fromhex(id)])):
        yield Example(id=id, label=name, source=version.classes[name].sources[row][0])


def covers(history: History) -> dict[str, str]:
    """By class, the id of its first image, if that has a picture."""
    if history.head.pictures is None:
        return {}
    each = zip(history.current.classes.items(), history.current.digests(), strict=True)
    return {name: digests[0].tobytes().hex() for (name, members), digests in each if members.kept}


def write_pictures(
    repository: Repository, history: History, listed: Sequence[Example], into: Path
) -> list[Example]:
    """Files are named by their id, so one that is there already is the same, and is left alone."""
    if history.head.pictures is None:
        raise UsageError(f"{repository.store} keeps no pictures; `upland keep-images` has it start")
    folders, files = ClassFolders(into.absolute(), history.current.classes), {}
    labels: dict[str, list[str]] = {}
    for example in listed:
        labels.setdefault(example.id, []).append(example.label)
    for key, picture in repository.pictures(history, map(bytes.fromhex, labels)):
        for label in labels[key]:
            suffix = {"PNG": "png", "TIFF": "tif"}.get(format_of(picture) or "", "jpg")
            if not (file := folders.of[label] / f"{key}.{suffix}").exists():
                file = folders.add(file.parent, file.name, partial(write_new, picture))
            files[key, label] = str(file)
    return [e.model_copy(update={"file": files.get((e.id, e.label))}) for e in listed]
