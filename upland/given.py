"""The many forms in which `Classifier` is given images."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from upland.errors import UplandError
from upland.images import ImageLike, Listing, Unreadable, from_memory, scan, scan_labelled
from upland.images.scanner import absolute
from upland.model.chunks import image_digest
from upland.model.commands import ImageRef

Images = ImageLike | Iterable[ImageLike] | Listing
"""Files, folders, archives or CSV lists; PIL images, arrays or encoded bytes."""

Labels = str | Sequence[Any] | None
"""One class for all images, one for each, or None where folders or a CSV list name them."""


def labelled(images: Images, labels: Labels) -> Listing:
    if isinstance(images, Listing):
        return images
    images, paths = _spelled_out(images)
    if paths and (labels is None or isinstance(labels, str)):
        return scan_labelled(paths, labels)
    if labels is None:
        raise UplandError("the images have no labels; give one for all, or one for each")
    return Listing(from_memory(images, labels))


def unlabelled(images: Images) -> Listing:
    if isinstance(images, Listing):
        return images
    images, paths = _spelled_out(images)
    if isinstance(images, list) and not images:
        return Listing()
    return scan(paths) if paths else Listing(from_memory(images))


def references(images: Images) -> tuple[tuple[ImageRef, ...], Listing]:
    """References to learned images, and those that can still be read. Others are known by path."""
    images, paths = _spelled_out(images)
    # A path that leads through a file names something in an archive.
    gone = [p for p in paths if not p.exists() and not any(map(Path.is_file, p.parents))]
    present = unlabelled([path for path in paths if path not in gone] if paths else images)
    found = [ImageRef(source=str(path)) for path in gone]
    for item in present.items:
        try:
            found.append(ImageRef(source=item.source, digest=image_digest(item.read()).hex()))
        except Unreadable:
            found.append(ImageRef(source=item.source))
    if not found:
        raise UplandError("the list of images is empty; give at least one")
    return tuple(found), present


def _spelled_out(images: Any) -> tuple[Any, list[Path]]:
    """`images` with any iterator made a list, and its paths if it holds nothing else."""
    images = list(images) if isinstance(images, Iterator | tuple | set) else images
    each = images if isinstance(images, list) else [images]
    are_paths = all(isinstance(image, str | os.PathLike) for image in each)
    return images, [absolute(path) for path in each] if are_paths else []
