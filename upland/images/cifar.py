"""The two official forms of CIFAR-100: binary records and pickles."""

import io
import pickle
import posixpath
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upland.errors import UsageError
from upland.images.archives import Archive, named_as_archive
from upland.images.folders import read_file
from upland.images.item import reason

Files = dict[str, Callable[[], bytes]]
Part = tuple[NDArray[np.uint8], list[str]]

_BINARY = {"train.bin", "test.bin", "fine_label_names.txt"}
_PYTHON = {"train", "test", "meta"}
_IMAGE_BYTES = 3 * 32 * 32


def read_official(folder: Path) -> tuple[Part, Part] | None:
    """Training and test images with their class names; None if neither form is there."""
    unpacked = [folder / "cifar-100-binary", folder / "cifar-100-python"]
    for place in [folder, *unpacked, *sorted(folder.glob("cifar-100-*.t*"))]:
        files = _files(place)
        if files.keys() >= _BINARY or files.keys() >= _PYTHON:
            read = _binary if files.keys() >= _BINARY else _python
            try:
                return read(files, "train"), read(files, "test")
            except Exception as error:  # a damaged pickle can raise anything
                raise UsageError(
                    f"{place} is not the official CIFAR-100 ({reason(error)}); download it again"
                ) from error
    return None


def _files(place: Path) -> Files:
    if place.is_file() and named_as_archive(place.name):
        archive = Archive(place)
        return {posixpath.basename(m.name): partial(archive.read, m) for m in archive.members}
    names = (name for name in _BINARY | _PYTHON if (place / name).is_file())
    return {name: partial(read_file, str(place / name)) for name in names}


def _binary(files: Files, part: str) -> Part:
    names = files["fine_label_names.txt"]().decode("utf-8-sig").split()
    # A record is the coarse label, the fine label and the image.
    records = np.frombuffer(files[f"{part}.bin"](), np.uint8).reshape(-1, 2 + _IMAGE_BYTES)
    return _part(records[:, 2:], records[:, 1].tolist(), names)


def _python(files: Files, part: str) -> Part:
    names = [_text(name) for name in _unpickle(files["meta"]())["fine_label_names"]]
    batch = _unpickle(files[part]())
    pixels = np.frombuffer(batch["data"].data, np.uint8).reshape(-1, _IMAGE_BYTES)
    return _part(pixels, batch["fine_labels"], names)


def _part(pixels: NDArray[np.uint8], labels: list[int], names: list[str]) -> Part:
    if len(pixels) != len(labels) or not 0 <= min(labels) <= max(labels) < len(names):
        raise ValueError("its labels do not fit its images")
    images = pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return images, [names[label] for label in labels]


def _unpickle(data: bytes) -> dict[str, Any]:
    loaded = _ArraysOnly(io.BytesIO(data), encoding="bytes").load()
    return {_text(key): value for key, value in loaded.items()}


def _text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else value


class _PickledArray:
    """Stands in for an array and its type, and keeps only the bytes.

    NumPy's own constructors would let a pickle make an array of pointers.
    """

    def __init__(self, data: object = None, *_: object) -> None:
        self.data = data

    def __setstate__(self, state: tuple[object, ...]) -> None:
        self.data = state[-1]


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        array_parts = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
        if module.partition(".")[0] == "numpy" and name in array_parts:
            return _PickledArray
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
