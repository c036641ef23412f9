"""Images that a program already holds, as items like any other."""

import os
import struct
import zlib
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from upland.errors import UsageError
from upland.images import limits
from upland.images.decoder import as_shown, as_unreadable
from upland.images.folders import file_item
from upland.images.item import Item
from upland.images.names import class_name, escape
from upland.images.scanner import absolute

ImageLike = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]
Labels = str | int | Iterable[str | int]

_PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # by number of channels
_CHANNELS = tuple(_PNG_COLOUR_TYPES)


def from_memory(
    images: ImageLike | Iterable[ImageLike], labels: Labels | None = None
) -> list[Item]:
    """One item for each image, in order. `labels` is one name for all, or one for each.

    Arrays and PIL images are not copied: they are encoded when the item is read.
    """
    listed = isinstance(labels, Iterable) and not isinstance(labels, str | bytes)
    each = _separate(images, one_label_each=listed)
    names: list[str | None]
    if listed and isinstance(labels, Iterable):
        names = [_label(label) for label in labels]
    else:
        names = [None if labels is None else _label(labels)] * len(each)
    if len(names) != len(each):
        raise UsageError(f"{len(each)} images have {len(names)} labels; give one for each image")
    return [_item(image, f"image {index}", names[index]) for index, image in enumerate(each)]


def _separate(images: object, *, one_label_each: bool) -> list[object]:
    if isinstance(images, str | bytes | bytearray | memoryview):
        return [images]
    if not isinstance(images, np.ndarray):
        return list(images) if isinstance(images, Iterable) else [images]
    if images.ndim == 3 and images.shape[2] not in _CHANNELS:
        if images.shape[0] in (3, 4) and not one_label_each:
            raise UsageError(
                f"an array of shape {images.shape} could be grey images or one with its channels "
                "first; give list(array), or array.transpose(1, 2, 0)"
            )
        return list(images)
    is_list = images.ndim == 1 and images.dtype.kind in "OU"
    return list(images) if images.ndim == 4 or is_list else [images]


def _label(label: object) -> str:
    if isinstance(label, bool) or not isinstance(label, str | int | np.integer):
        raise UsageError(f"a label is of type {type(label).__name__}; give text or an integer")
    return class_name(str(label))


def _item(image: object, source: str, label: str | None) -> Item:
    if isinstance(image, str | os.PathLike):
        path = str(absolute(image))
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
            raise UsageError(f"{escape(path)} is not a file; give the path of an image")
        return file_item(path, label)
    if isinstance(image, bytes | bytearray | memoryview):
        return Item(source, label, partial(_checked, bytes(image)))
    if isinstance(image, Image.Image):
        return Item(source, label, partial(_encode_pil, image))
    if isinstance(image, np.ndarray):
        _check_array(image, source)
        return Item(source, label, partial(_encode_array, image))
    raise UsageError(
        f"{source} is of type {type(image).__name__}; "
        "give a path, bytes, a PIL image or a NumPy array"
    )


def _check_array(array: NDArray[Any], source: str) -> None:
    if not array.size or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _CHANNELS)):
        raise UsageError(
            f"{source} has shape {array.shape}; give height x width, with 1, 3 or 4 channels last"
        )
    kind = array.dtype.kind
    if kind == "f":
        low, high = array.min(), array.max()
        # Resizing leaves rounding errors just outside the range.
        if not -1e-3 <= low <= high <= 1 + 1e-3:
            raise UsageError(
                f"{source} has floats from {low:g} to {high:g}; scale them to 0..1, or give uint8"
            )
    elif kind not in "bu" or array.itemsize > 2:
        raise UsageError(
            f"{source} is of type {array.dtype}, whose white is unknown; "
            "give uint8, uint16, bool, or floats in 0..1"
        )


def _checked(data: bytes) -> bytes:
    limits.check_file_size(len(data))
    return data


def _encode_pil(image: Image.Image) -> bytes:
    limits.check_pixels(*image.size)
    with as_unreadable():
        return _encode_array(np.asarray(as_shown(image)))


def _encode_array(array: NDArray[Any]) -> bytes:
    """Headers are written here so that an image's digest does not change with Pillow's version."""
    height, width = array.shape[:2]
    channels = array.shape[2] if array.ndim == 3 else 1
    sample_bytes = array.itemsize if array.dtype.kind == "u" else 1
    limits.check_pixels(width, height)
    limits.check_file_size(array.size * sample_bytes)
    if array.dtype.kind != "u":
        array = (array.astype(np.float32) * 255).round().astype(np.uint8)
    if sample_bytes == 1 and channels != 4:
        header = b"P%d\n%d %d\n255\n" % (5 if channels == 1 else 6, width, height)
        return _checked(header + array.tobytes())
    # Netpbm as Pillow reads it has neither alpha nor 16-bit colour.
    rows = np.ascontiguousarray(array, f">u{sample_bytes}").reshape(height, -1).view(np.uint8)
    shape = struct.pack(">IIBB3x", width, height, 8 * sample_bytes, _PNG_COLOUR_TYPES[channels])
    unfiltered = np.pad(rows, ((0, 0), (1, 0))).tobytes()
    chunks = (b"IHDR" + shape, b"IDAT" + zlib.compress(unfiltered, 0), b"IEND")
    return _checked(b"\x89PNG\r\n\x1a\n" + b"".join(map(_png_chunk, chunks)))


def _png_chunk(body: bytes) -> bytes:
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
