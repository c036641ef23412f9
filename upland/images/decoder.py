"""The one decoder: any supported file to upright RGB."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from upland.images import colour, limits, optional, tiff
from upland.images.deep_colour import deep_samples
from upland.images.depth import Deep, Picture
from upland.images.formats import format_of, open_image
from upland.images.item import Unreadable, reason
from upland.images.levels import Levels
from upland.images.mending import mended

REVISION = 2
"""Raised whenever some file is decoded differently, so that no cached features outlive that."""
LEAST_SIZE = 224
"""What is shrunk as it is read is still large enough for a kept copy."""

_DEEP_JPEG = re.compile(rb"\xff[\xc1-\xc3]\0[\x0b\x11][\x09-\x10]")
_ORIENTATION_TAG = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(data: bytes, size: int, levels: Levels = ()) -> NDArray[np.uint8]:
    """An upright, writable H x W x 3 array of the whole image. Raises only `Unreadable`.

    `size` is the side that the backbone will resize to. A large image is shrunk by cheap means,
    but no side below twice that, so that the backbone's own filter decides the result.
    `levels` are a model's, for deep images.
    """
    return shrunk(narrowed(read(data, size).image, levels), size)


def read(data: bytes, size: int) -> Picture:
    """In mode L or RGB, or else deep; in its own proportions. A large one may come smaller."""
    limits.check_file_size(len(data))
    format, side, note = format_of(data), 2 * max(size, LEAST_SIZE), None
    with as_unreadable():
        if format == "RAW":
            return optional.raw(data)
        if format == "DICOM":
            return optional.dicom(data, side)
        if format == "TIFF":
            if isinstance(found := tiff.read(data, side), Picture):
                return found
            note = found
        try:
            return Picture(_by_pillow(data, size, side), note)
        except OSError, ValueError, SyntaxError:
            if format == "JPEG" and _DEEP_JPEG.search(data):
                raise Unreadable("a JPEG of over 8 bits; save it as PNG or TIFF") from None
            if (image := _mended(data, size, side)) is None:
                raise
            return Picture(image)


def narrowed(image: Image.Image | Deep, levels: Levels) -> Image.Image:
    return colour.shown(image.narrowed(levels)) if isinstance(image, Deep) else image


def shrunk(image: Image.Image, size: int) -> NDArray[np.uint8]:
    """`decode`'s result, from `upright`'s."""
    factors = (max(image.width // (2 * size), 1), max(image.height // (2 * size), 1))
    with as_unreadable():
        if factors != (1, 1):
            image = image.reduce(factors)
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def longer_side(data: bytes) -> int:
    """In pixels, from the header alone."""
    with as_unreadable(), open_image(data) as file:
        return max(file.size)


def as_shown(image: Image.Image, side: int | None = None) -> Image.Image:
    """What a viewer shows for a PIL image of a byte a sample, in mode L or RGB."""
    flat, turn = colour.shown(image, side), _TURNS.get(_orientation(image))
    return flat if turn is None else flat.transpose(turn)


def as_deep(image: Image.Image, side: int) -> Deep | None:
    """For a PIL image of deep grey samples."""
    if not image.mode.startswith(("I", "F")):
        return None
    samples = np.atleast_3d(np.asarray(image))
    if image.mode == "I" and 0 <= samples.min() <= samples.max() < 2**16:  # As Netpbm comes.
        samples = samples.astype(np.uint16)
    return Deep.of(samples, side, orientation=_orientation(image))


@contextmanager
def as_unreadable() -> Iterator[None]:
    """Codecs answer damaged input with almost every kind of exception."""
    try:
        yield
    except Unreadable:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise Unreadable(f"over the limit of {limits.MAX_PIXELS:,} pixels") from error
    except MemoryError as error:
        raise Unreadable("not enough memory to decode it") from error
    except Exception as error:
        raise Unreadable(f"damaged or truncated image ({reason(error)})") from error


def _by_pillow(data: bytes, size: int, side: int) -> Image.Image | Deep:
    with open_image(data) as file:
        if file.format in ("JPEG", "MPO"):
            file.draft(None, (2 * size, 2 * size))
        if (samples := deep_samples(file, data)) is None:
            return as_deep(file, side) or as_shown(file, side)
        profile = file.info.get("icc_profile")
        has_alpha, turn = samples.shape[2] in (2, 4), _orientation(file)
        return Deep.of(samples, side, has_alpha=has_alpha, orientation=turn, profile=profile)


def _mended(data: bytes, size: int, side: int) -> Image.Image | Deep | None:
    for files in mended(data, format_of(data)):
        with suppress(OSError, ValueError, SyntaxError, Unreadable):
            image, *others = (_by_pillow(file, size, side) for file in files)
            if all(np.array_equal(np.asarray(image), np.asarray(other)) for other in others):
                return image
    return None


def _orientation(image: Image.Image) -> int:
    # Damaged metadata is no reason to lose good pixels.
    with suppress(Exception):
        value = image.getexif().get(_ORIENTATION_TAG)
        if value in _TURNS:
            return int(value)
    return 1
