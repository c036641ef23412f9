"""Samples wider than a byte, brought down to one."""

import re
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from upland.images.formats import open_image

_WIDE_COLOUR = re.compile(r"(RGB[AX]?|LA);16[BLN]")
_PHOTOMETRIC_TAG, _WHITE_IS_ZERO = 262, 0


def narrow(samples: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale samples to 0..255.

    Sensors put 10, 12 or 14 bits in 16-bit files and seldom say so. The depth is therefore
    taken to be the smallest even number of bits that holds the brightest sample.
    """
    if samples.dtype.kind == "f":
        samples = np.nan_to_num(samples, posinf=0, neginf=0)
    low, high = samples.min().item(), samples.max().item()
    if low < 0 or high > 65535:
        return _stretch(samples, low, high)
    if samples.dtype.kind == "f" and high <= 1:
        return _stretch(samples, 0, 1)
    bits = max(int(high).bit_length(), 1)
    white = 2 ** (bits + bits % 2) - 1
    return _stretch(np.arange(white + 1), 0, white)[samples.astype(np.uint16, copy=False)]


def narrow_grey(image: Image.Image) -> Image.Image:
    """An image of mode I, I;16 or F as L, or as LA if one of its values is transparent."""
    samples = np.asarray(image)
    grey = narrow(samples)
    # Pillow inverts such a TIFF only at 8 bits or fewer.
    if getattr(image, "tag_v2", {}).get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO:
        grey = np.invert(grey)
    result = Image.fromarray(grey)
    if "transparency" in image.info:
        result.putalpha(Image.fromarray(samples != image.info["transparency"]))
    return result


def has_wide_colour(image: ImageFile.ImageFile) -> bool:
    """Whether an image that is not yet loaded has 16 bits in each of several channels."""
    return bool(image.tile and _WIDE_COLOUR.fullmatch(_raw_mode(image.tile[0].args)))


def narrow_colour(image: ImageFile.ImageFile, data: bytes) -> Image.Image:
    """Pillow keeps each sample's high byte, which leaves 12-bit data 16 dark levels."""
    high = np.asarray(image)
    if high[..., :3].max() >= 64:
        return image
    samples = high.astype(np.uint16) << 8 | _low_bytes(data)
    channels = [narrow(samples[..., :3])]
    if image.mode == "RGBA":
        channels.append(narrow(samples[..., 3:]))
    return Image.fromarray(np.concatenate(channels, axis=2))


def _low_bytes(data: bytes) -> NDArray[np.uint8]:
    """Decode again with the byte order misdeclared, so that Pillow keeps the other byte."""
    image = open_image(data)
    mode = _raw_mode(image.tile[0].args)
    grey_and_alpha = mode.startswith("LA")
    little = mode.endswith("L") or (mode.endswith("N") and sys.byteorder == "little")
    # There is no little-endian LA, but its four bytes can be read as four channels.
    swapped = "RGBA" if grey_and_alpha else mode[:-1] + ("B" if little else "L")
    image.tile = [
        tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        for tile in image.tile
    ]
    low = np.asarray(image)
    return low[..., [1, 1, 1, 3]] if grey_and_alpha else low


def _raw_mode(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _stretch(samples: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
    scale = 255 / ((white - black) or 1)
    scaled = samples.astype(np.float32) * scale - black * scale
    result: NDArray[np.uint8] = scaled.round().clip(0, 255).astype(np.uint8)
    return result
