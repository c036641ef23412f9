"""Images that a program already holds, as items like any other."""

import bisect
import io
import os
import struct
import sys
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from upland.errors import UsageError
from upland.images import limits
from upland.images.decoder import as_deep, as_shown, as_unreadable
from upland.images.folders import file_item
from upland.images.item import Item
from upland.images.names import class_name, escape
from upland.images.scanner import absolute

ImageLike = str | os.PathLike[str] | bytes | IO[bytes] | Image.Image | NDArray[Any]
Labels = str | int | Iterable[str | int]

_PNG_COLOUR_TYPES = {1: 0, 3: 2, 4: 6}  # by number of channels
_CHANNELS = tuple(_PNG_COLOUR_TYPES)


def from_memory(
    images: ImageLike | Iterable[ImageLike], labels: Labels | None = None
) -> list[Item]:
    """One item for each image, in order. `labels` is one name for all, or one for each.

    Arrays and PIL images are not copied: they are encoded when the item is read.
    """
    labels = _plain(labels)
    listed = isinstance(labels, Iterable) and not isinstance(labels, str | bytes)
    is_one = _is_tensor(images) and isinstance(labels, list) and len(labels) == 1
    each = _separate(images, one_label_each=listed and not is_one)
    names: list[str | None]
    if listed and isinstance(labels, Iterable):
        names = [_label(label) for label in labels]
    else:
        names = [None if labels is None else _label(labels)] * len(each)
    if len(names) != len(each):
        raise UsageError(f"{len(each)} images have {len(names)} labels; give one for each image")
    return [_item(image, f"image {index}", names[index]) for index, image in enumerate(each)]


def from_dataset(dataset: Any, *, with_labels: bool) -> list[Item]:
    """A torch data set of images, or of pairs with labels. Numbers stand for its `classes`.

    Its images are fetched again when they are read, so that they need not all fit in memory.
    """
    items = []
    can_index = not isinstance(dataset, sys.modules["torch"].utils.data.IterableDataset)
    for index, example in enumerate(
        map(dataset.__getitem__, range(len(dataset))) if can_index else dataset
    ):
        image, label = _pair(example)
        if with_labels and label is None:
            raise UsageError("the data set gives no labels; have it give pairs of image and label")
        if isinstance(label := _plain(label), int) and 0 <= label < len(
            names := _classes(dataset, index)
        ):
            label = names[label]
        item = _item(image, f"image {index}", _label(label) if with_labels else None)
        items.append(replace(item, reader=partial(_fetch, dataset, index)) if can_index else item)
    return items


def _classes(dataset: Any, index: int) -> Any:
    """The names for an example's number. The parts of a joined data set each have their own."""
    if hasattr(dataset, "classes"):
        return dataset.classes
    if hasattr(dataset, "indices"):
        return _classes(dataset.dataset, dataset.indices[index])
    if ends := getattr(dataset, "cumulative_sizes", None):
        part = bisect.bisect_right(ends, index)
        return _classes(dataset.datasets[part], index - [0, *ends][part])
    return ()


def _pair(example: Any) -> tuple[Any, Any]:
    if isinstance(example, Mapping):
        return example.get("image"), example.get("label")
    return (
        (example[0], example[1])
        if isinstance(example, tuple | list) and example[1:]
        else (example, None)
    )


def _fetch(dataset: Any, index: int) -> bytes:
    return _item(_pair(dataset[index])[0], f"image {index}", None).read()


def _separate(images: Any, *, one_label_each: bool) -> list[object]:
    if isinstance(images, str | bytes | bytearray | memoryview) or hasattr(images, "read"):
        return [images]
    if _is_tensor(images):
        is_stack = images.ndim == 4 or (
            images.ndim == 3 and not _has_channels(images, one_label_each)
        )
        return list(images) if is_stack else [images]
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


def _is_tensor(value: object) -> bool:
    """Whoever has a tensor has imported torch."""
    return (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Tensor)


def _has_channels(tensor: Any, one_label_each: bool) -> bool:
    return tensor.shape[2] in _CHANNELS or (tensor.shape[0] in _CHANNELS and not one_label_each)


def _as_array(tensor: Any) -> NDArray[Any]:
    """torch has channels first."""
    tensor = tensor.detach().cpu()
    array: NDArray[Any] = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
    return array.transpose(1, 2, 0) if array.ndim == 3 and len(array) in _CHANNELS else array


def _plain(value: Any) -> Any:
    """An array, a tensor or a data frame as lists; one with no axes as its value."""
    value = value.to_numpy() if hasattr(value, "to_numpy") else value
    return value.tolist() if hasattr(value, "tolist") else value


def _label(label: object) -> str:
    if isinstance(label := _plain(label), list | tuple) and len(label) == 1:  # From shape (n, 1)
        (label,) = label
    if isinstance(label, bool) or not isinstance(label, str | int | np.integer):
        raise UsageError(f"a label is of type {type(label).__name__}; give text or an integer")
    return class_name(str(label))


def _item(image: Any, source: str, label: str | None) -> Item:
    if _is_tensor(image):
        image = _as_array(image)
    elif hasattr(image, "read") and not isinstance(image, Image.Image):
        image = _content(image, source)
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
        "give a path, a file, bytes, a PIL image, a NumPy array or a tensor"
    )


def _content(file: Any, source: str) -> bytes:
    """All of it, since a buffer that was just written stands at its end."""
    if isinstance(file, io.TextIOBase):
        raise UsageError(f"{source} is open as text; open it with 'rb'")
    if getattr(file, "closed", False):
        raise UsageError(f"{source} is a closed file; give it open, or give its path")
    if getattr(file, "seekable", bool)():
        file.seek(0)
    return bytes(file.read(limits.MAX_FILE_BYTES + 1))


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
        if deep := as_deep(image, max(image.size)):
            return _checked(deep.to_tiff())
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
