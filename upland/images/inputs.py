"""The many forms in which `Classifier` is given images."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from upland.errors import UsageError
from upland.images.item import Listing
from upland.images.memory import ImageLike, from_memory
from upland.images.scanner import absolute, scan, scan_labelled

Images = ImageLike | Iterable[ImageLike] | Listing
"""Files, folders, archives or CSV lists; PIL images, arrays or encoded bytes."""

Labels = str | Sequence[Any] | None
"""One class for all images, one for each, or None where folders or a CSV list name them."""


def labelled(images: Images, labels: Labels) -> Listing:
    if isinstance(images, Listing):
        return images
    images, paths = spelled_out(images)
    if paths and (labels is None or isinstance(labels, str)):
        return scan_labelled(paths, labels)
    if labels is None:
        raise UsageError("the images have no labels; give one for all, or one for each")
    return Listing(from_memory(images, labels))


def unlabelled(images: Images) -> Listing:
    if isinstance(images, Listing):
        return images
    images, paths = spelled_out(images)
    if isinstance(images, list) and not images:
        return Listing()
    return scan(paths) if paths else Listing(from_memory(images))


def spelled_out(images: Any) -> tuple[Any, list[Path]]:
    """`images` with any iterator made a list, and its paths if it holds nothing else."""
    images = list(images) if isinstance(images, Iterator | tuple | set) else images
    each = images if isinstance(images, list) else [images]
    are_paths = all(isinstance(image, str | os.PathLike) for image in each)
    return images, [absolute(path) for path in each] if are_paths else []
