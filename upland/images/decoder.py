"""The one decoder: any supported file to upright RGB."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from upland.images import depth, limits
from upland.images.formats import open_image
from upland.images.item import Unreadable, reason

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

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


def decode(data: bytes, size: int) -> NDArray[np.uint8]:
    """An upright, writable H x W x 3 array of the whole image. Raises only `Unreadable`.

    `size` is the side that the backbone will resize to. A large image is shrunk by cheap means,
    but no side below twice that, so that the backbone's own filter decides the result.
    """
    return shrunk(upright(data, size), size)


def upright(data: bytes, size: int) -> Image.Image:
    """The image in mode L or RGB, in its own proportions. A large JPEG comes smaller."""
    with as_unreadable(), open_image(data) as file:
        if file.format in ("JPEG", "MPO"):
            file.draft(None, (2 * size, 2 * size))
        if depth.has_wide_colour(file, data):
            return _upright(_flatten(depth.narrow_colour(file, data)), file)
        return as_shown(file)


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


def as_shown(image: Image.Image) -> Image.Image:
    """What a viewer shows for a PIL image, in mode L or RGB and at full size."""
    return _upright(_flatten(image), image)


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


def _flatten(image: Image.Image) -> Image.Image:
    image.load()
    if image.mode.startswith(("I", "F")):
        image = depth.narrow_grey(image)
    if image.has_transparency_data:
        layer = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
        white = Image.new("RGB", image.size, "white")
        white.paste(layer, mask=layer)
        return white
    if image.mode in ("L", "RGB"):
        return image
    profile = image.info.get("icc_profile")
    if image.mode == "CMYK" and isinstance(profile, bytes) and (inks := _inks_to_rgb(profile)):
        return inks.apply(image)
    return image.convert("L" if image.mode == "1" else "RGB")


@lru_cache(maxsize=4)
def _inks_to_rgb(profile: bytes) -> ImageCmsTransform | None:
    """Building a transform costs more than decoding, and a catalogue shares one profile."""
    from PIL import ImageCms

    try:
        return ImageCms.buildTransform(
            BytesIO(profile), ImageCms.createProfile("sRGB"), "CMYK", "RGB"
        )
    except ImageCms.PyCMSError:
        return None


def _upright(image: Image.Image, original: Image.Image) -> Image.Image:
    turn = _TURNS.get(_orientation(original))
    return image if turn is None else image.transpose(turn)


def _orientation(image: Image.Image) -> int:
    # Damaged metadata is no reason to lose good pixels.
    with suppress(Exception):
        value = image.getexif().get(_ORIENTATION_TAG)
        if value in _TURNS:
            return int(value)
    return 1
