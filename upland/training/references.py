"""From the images that a user names in a correction, to references that the model can look up."""

import contextlib
import os
import re
from pathlib import Path

from upland.errors import UsageError
from upland.images import Item, Unreadable
from upland.images.chunks import image_digest
from upland.images.inputs import Images, spelled_out, unlabelled
from upland.images.names import escape
from upland.images.scanner import NoImages
from upland.training.commands import ID_PATTERN, ImageRef


def references(images: Images) -> tuple[tuple[ImageRef, ...], dict[bytes, Item]]:
    """The references, and by digest those of the images that can still be read."""
    images, paths = spelled_out(images)
    found, files = [], []
    items = [] if paths else unlabelled(images).items
    for named, path in zip(images if isinstance(images, list) else [images], paths, strict=False):
        if os.path.isdir(path):  # noqa: PTH112 (Path's raises on an overlong name)
            with contextlib.suppress(NoImages):
                items += unlabelled(path).items
                continue
        # A path that leads through a file names something in an archive.
        elif os.path.exists(path) or any(map(os.path.isfile, path.parents)):  # noqa: PTH110
            files.append(path)
            continue
        is_id = re.fullmatch(ID_PATTERN, os.fspath(named))
        found.append(ImageRef(source=path.name, digest=path.name) if is_id else _by_path(path))
    readable = {}
    for item in items + unlabelled(files).items:
        try:
            readable[digest := image_digest(item.read())] = item
            found.append(ImageRef(source=item.source, digest=digest.hex()))
        except Unreadable:
            found.append(ImageRef(source=item.source))
    if not found:
        raise UsageError("the list of images is empty; give at least one")
    return tuple(found), readable


def _by_path(path: Path) -> ImageRef:
    """A file or folder that is gone, or emptied, stands for what was learned from it."""
    return ImageRef(source=escape(str(path)))
