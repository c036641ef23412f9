"""From the images that a user names in a correction, to references that the model can look up."""

import os
import re
from pathlib import Path

from upland.errors import UsageError
from upland.images import Item, Unreadable
from upland.images.archives import named_as_archive
from upland.images.chunks import image_digest
from upland.images.inputs import Images, spelled_out, unlabelled
from upland.images.names import escape
from upland.images.scanner import NoImages
from upland.training.commands import ID_PATTERN, ImageRef


def references(images: Images) -> tuple[tuple[ImageRef, ...], dict[bytes, Item]]:
    """The references, and by digest those of the images that can still be read."""
    images, paths = spelled_out(images)
    found, present = [], []
    for given, path in zip(images if isinstance(images, list) else [images], paths, strict=False):
        # A path that leads through a file names something in an archive.
        if os.path.exists(path) or any(map(os.path.isfile, path.parents)):  # noqa: PTH110
            present.append(path)
            if path.is_dir() or named_as_archive(path.name):  # Some of its files may be gone.
                found.append(ImageRef(source=escape(str(path)), optional=True))
        elif re.fullmatch(ID_PATTERN, os.fspath(given)):
            found.append(ImageRef(source=path.name, digest=path.name))
        else:
            found.append(ImageRef(source=escape(str(path))))
    readable = {}
    for item in _items(present) if paths else unlabelled(images).items:
        try:
            readable[digest := image_digest(item.read())] = item
            found.append(ImageRef(source=item.source, digest=digest.hex()))
        except Unreadable:
            found.append(ImageRef(source=item.source))
    if not found:
        raise UsageError("the list of images is empty; give at least one")
    return tuple(found), readable


def _items(paths: list[Path]) -> list[Item]:
    """A folder that has been emptied still stands for what was learned from it."""
    try:
        return unlabelled(paths).items
    except NoImages:
        if all(map(Path.is_dir, paths)):
            return []
        raise
