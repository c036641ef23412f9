"""The one scanner: the paths that a user gives, to items."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from upland.errors import UplandError, UsageError
from upland.images import labelling, layout
from upland.images.archives import SEPARATOR, Archive, named_as_archive
from upland.images.folders import file_item, has_image_content, walk
from upland.images.formats import named_as_image, named_as_video
from upland.images.item import Item, Listing, reason
from upland.images.names import class_name, escape, some, unescape
from upland.images.reading import AS_USUAL, Reading
from upland.images.tree import Tree, is_system_name, named_as_list
from upland.images.videos import add_frames, with_frames

AnyPath = str | os.PathLike[str]

_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


class NoImages(UsageError):
    """The paths exist, but hold no image."""


def scan_labelled(
    paths: Sequence[AnyPath], label: str | None = None, reading: Reading = AS_USUAL
) -> Listing:
    """Labelled images, taken from each class in turn. With `label`, all of them get it."""
    name = None if label is None else class_name(label)
    found = _scan(paths, reading, find_labels=name is None)
    items = found.items if name is None else [Item(i.source, name, i.reader) for i in found.items]
    return Listing(layout.interleave(items), found.warnings)


def scan(paths: Sequence[AnyPath], reading: Reading = AS_USUAL) -> Listing:
    """Images without labels: the paths in the order given, and the images of each sorted."""
    return _scan(paths, reading, find_labels=False)


def scan_split(path: AnyPath) -> tuple[Listing, Listing]:
    """The training and test images of a folder or archive that holds train/ and test/."""
    outer = _tree(absolute(path), AS_USUAL, by_class=True)
    tree = outer and outer.unwrapped()
    train_name, test_name = layout.split_names(tree) if tree else (None, None)
    if not (tree and train_name and test_name):
        raise UsageError(
            f"{escape(os.fspath(path))} does not hold images in both train/ and test/; "
            "give a folder or archive that does"
        )
    train, test = (layout.by_folder(_split(tree, name)) for name in (train_name, test_name))
    taught, tested = ({item.label or "" for item in part.items} for part in (train, test))
    if untested := sorted(taught - tested):
        test.warnings.append(f"{tree.path}/{test_name} has no images of {some(untested)}")
    if untaught := sorted(tested - taught):
        test.warnings.append(f"{tree.path}/{train_name} has no images of {some(untaught)}")
    return (
        Listing(layout.interleave(train.items), warnings_of(tree) + train.warnings),
        Listing(layout.interleave(test.items), test.warnings),
    )


def reopen(sources: Sequence[str]) -> list[Item | None]:
    """An item without a label for each recorded source; None if it is gone or was no file."""

    @cache
    def members(archive: str) -> dict[str, Item]:
        try:
            images = _recorded_archive(Path(_existing(archive) or archive)).tree().images
        except UplandError:
            return {}
        return {source: Item(source, None, reader) for _, source, reader in images}

    def find(source: str) -> Item | None:
        if not os.path.isabs(source):  # noqa: PTH117 (a Path for each source is slow)
            return None
        pieces = source.split(SEPARATOR)
        for count in range(1, len(pieces)):
            archive = SEPARATOR.join(pieces[:count])
            if named_as_archive(archive) and source in members(archive):
                return members(archive)[source]
        path = _existing(source)
        return file_item(path) if path else None

    return [find(source) for source in sources]


def absolute(path: AnyPath) -> Path:
    """Links are kept, since a link's own name is the class name that the user chose."""
    if not os.fspath(path):
        raise UsageError("the path is empty; give a folder, archive, CSV file or image")
    whole = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (Path's raises on "~x")
    if ".." not in whole.parts:
        return whole
    last = len(whole.parts) - whole.parts[::-1].index("..")
    return Path(os.path.realpath(Path(*whole.parts[:last])), *whole.parts[last:])


def _scan(paths: Sequence[AnyPath], reading: Reading, *, find_labels: bool) -> Listing:
    given = [
        absolute(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
    ]
    listing = Listing()
    for path in given:
        # A shell's * brings these along.
        if not (is_system_name(path.name) and os.access(path, os.F_OK)):
            found = _scan_one(path, reading, find_labels)
            listing.items += found.items
            listing.warnings += found.warnings
    if not listing.items:
        remedy = "give images, a folder of them, a zip or tar file, or a CSV file"
        raise NoImages(f"no images found: {listing.warnings[0] if listing.warnings else remedy}")
    return listing


def _scan_one(path: Path, reading: Reading, find_labels: bool) -> Listing:
    tree = _tree(path, reading, by_class=find_labels)
    if tree is None:
        return _scan_file(path, reading, find_labels)
    if not tree.images:
        empty = f"{tree.path} holds no images; check the path"
        return Listing([], [*warnings_of(tree), empty])
    if not find_labels:
        return Listing([Item(at, None, read) for _, at, read in tree.images], warnings_of(tree))
    if path.is_file():
        tree = tree.unwrapped()
    found = labelling.labelled(tree, reading)
    return Listing(found.items, warnings_of(tree) + found.warnings)


def _scan_file(path: Path, reading: Reading, find_labels: bool) -> Listing:
    shown, suffix = escape(str(path)), path.suffix.lower()
    if named_as_image(path.name) or named_as_video(path.name) or has_image_content(str(path)):
        if find_labels:
            raise UsageError(f"{shown} has no class; give --label NAME, or the folder it is in")
        return with_frames(Listing([file_item(str(path))]), reading.fps)
    if named_as_list(path.name):
        return labelling.from_list(path, reading, with_labels=find_labels)
    if suffix in _WORKBOOKS:
        return Listing([], [f"{shown} is a workbook and is left out; save it as CSV UTF-8"])
    return Listing([], [f"{shown} is not an image, a zip or tar file, or a CSV file"])


def _tree(path: Path, reading: Reading, *, by_class: bool) -> Tree | None:
    """The tree of a folder, an archive or a folder in an archive; None for any other file."""
    try:
        if path.is_dir():
            return add_frames(walk(path, by_class=by_class), reading.fps)
        if path.exists():
            return archive_tree(path, reading) if named_as_archive(path.name) else None
        archive = next((p for p in path.parents if named_as_archive(p.name) and p.is_file()), None)
    except OSError as error:
        raise UsageError(f"{escape(str(path))}: {reason(error)}; check the path") from error
    if archive is None:
        raise UsageError(f"{escape(str(path))} does not exist; check the path")
    return archive_tree(archive, reading).descend(path.relative_to(archive).parts)


def archive_tree(path: Path, reading: Reading) -> Tree:
    return add_frames(Archive(path, reading.zip_encoding).tree(), reading.fps)


def _split(tree: Tree, name: str) -> Tree:
    part = tree.inside(name)
    if not part.branches():
        raise UsageError(f"{part.path} has no class folders; put its images in one for each class")
    return part


def warnings_of(tree: Tree) -> list[str]:
    """What the user should hear about the files that a tree leaves out."""
    packed = sorted("/".join(at) for at in tree.other_files if named_as_archive(at[-1]))
    unopened = f"archives inside {tree.path} are not opened: {some(packed)}; give each by itself"
    return tree.warnings + ([unopened] if packed else [])


def _recorded_archive(path: Path) -> Archive:
    """Names that were read in another code page are not found again, and their copies stand in."""
    try:
        return Archive(path)
    except UsageError:
        return Archive(path, "cp437")


def _existing(source: str) -> str | None:
    names = (source, unescape(source))
    return next(filter(os.path.isfile, names), None)
