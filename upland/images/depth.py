"""Samples wider than a byte, brought down to one."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_PNG_BIT_DEPTH_AT = 24
_BITS_TAG = 258
_PHOTOMETRIC_TAG, _WHITE_IS_ZERO = 262, 0
_PLANAR_TAG, _SEPARATE_PLANES = 284, 2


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
    if _tiff_tags(image).get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO:
        grey = np.invert(grey)
    result = Image.fromarray(grey)
    if "transparency" in image.info:
        result.putalpha(Image.fromarray(samples != image.info["transparency"]))
    return result


def has_wide_colour(image: Image.Image, data: bytes) -> bool:
    """Whether the file has 16 bits in each of several channels."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "PNG":
        return data[_PNG_BIT_DEPTH_AT] == 16
    return 16 in _tiff_tags(image).get(_BITS_TAG, ())


def narrow_colour(image: Image.Image, data: bytes) -> Image.Image:
    """Pillow keeps each sample's high byte, which leaves 12-bit data 16 dark levels."""
    import imagecodecs  # Few files need it.

    samples = (
        imagecodecs.png_decode(data) if image.format == "PNG" else imagecodecs.tiff_decode(data)
    )
    if _tiff_tags(image).get(_PLANAR_TAG) == _SEPARATE_PLANES:
        samples = np.moveaxis(samples, 0, -1)
    if samples.shape[2] == 2:
        samples = samples[..., [0, 0, 0, 1]]
    if samples[..., :3].max() >= 2**14:
        return image
    channels = [narrow(samples[..., :3])]
    if image.mode == "RGBA":
        channels.append(narrow(samples[..., 3:]))
    return Image.fromarray(np.concatenate(channels, axis=2))


def _tiff_tags(image: Image.Image) -> Mapping[int, Any]:
    return getattr(image, "tag_v2", {})


def _stretch(samples: NDArray[Any], black: float, white: float) -> NDArray[np.uint8]:
    scale = 255 / ((white - black) or 1)
    scaled = samples.astype(np.float32) * scale - black * scale
    result: NDArray[np.uint8] = scaled.round().clip(0, 255).astype(np.uint8)
    return result
