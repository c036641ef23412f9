"""The many forms in which `Classifier` is given images."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from upland.errors import UsageError
from upland.images.item import Listing
from upland.images.memory import ImageLike, from_dataset, from_memory
from upland.images.reading import FRAMES_PER_SECOND
from upland.images.scanner import absolute, scan, scan_labelled
from upland.images.videos import with_frames

Images = ImageLike | Iterable[ImageLike] | Mapping[Any, Any] | Listing
"""Files, folders, archives or lists; PIL images, arrays, tensors, open files or encoded bytes; a
dict from path to label; or a torch data set."""

Labels = str | Sequence[Any] | None
"""One class for all images, one for each, or None where folders or a CSV list name them."""


def labelled(images: Images, labels: Labels) -> Listing:
    if isinstance(images, Listing):
        return images
    if _is_dataset(images):
        items = from_dataset(images, with_labels=labels is None)
        if labels is None:
            return Listing(items)
        names = from_memory([b""] * len(items), labels)
        return Listing(
            [replace(item, label=named.label) for item, named in zip(items, names, strict=True)]
        )
    if isinstance(images, Mapping):
        if labels is not None:
            raise UsageError("the images are a dict, which has their labels; give no others")
        return labelled(list(images), list(images.values()))
    images, paths = spelled_out(images)
    if paths and (labels is None or isinstance(labels, str)):
        return scan_labelled(paths, labels)
    if labels is None:
        raise UsageError("the images have no labels; give one for all, or one for each")
    return with_frames(Listing(from_memory(images, labels)), FRAMES_PER_SECOND)


def unlabelled(images: Images) -> Listing:
    if isinstance(images, Listing):
        return images
    if _is_dataset(images):
        return Listing(from_dataset(images, with_labels=False))
    images, paths = spelled_out(images)
    if isinstance(images, list) and not images:
        return Listing()
    return scan(paths) if paths else Listing(from_memory(images))


def spelled_out(images: Any) -> tuple[Any, list[Path]]:
    """`images` with any iterator made a list, and its paths if it holds nothing else."""
    is_several = isinstance(images, Iterator | tuple | set | Mapping) and not hasattr(
        images, "read"
    )
    images = list(images) if is_several else images
    each = images if isinstance(images, list) else [images]
    are_paths = all(isinstance(image, str | os.PathLike) for image in each)
    return images, [absolute(path) for path in each] if are_paths else []


def _is_dataset(images: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(images, torch.utils.data.Dataset)
