"""Deep samples in formats of which Pillow would keep only the high byte of each colour."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ImageFile

from upland.images import limits
from upland.images.formats import is_deep_png

_NETPBM = re.compile(rb"P6(?:(?:\s|#[^\n]*\n)+(\d+)){3}\s")
_JPEG_2000_SIZES, _DEPTH_AT = b"\xff\x4f\xff\x51", 42


def deep_samples(file: ImageFile.ImageFile, data: bytes) -> NDArray[Any] | None:
    """[height, width, bands], or None if Pillow loses nothing."""
    netpbm = _NETPBM.match(data[:4096]) if file.format == "PPM" else None
    is_colour_2000 = file.format == "JPEG2000" and file.mode in ("RGB", "RGBA")
    is_deep_2000 = is_colour_2000 and data[data.find(_JPEG_2000_SIZES) + _DEPTH_AT] & 127 > 7
    if not (is_deep_png(data) or is_deep_2000 or (netpbm and int(netpbm[1]) > 255)):
        return None
    limits.check_samples(8 * file.width * file.height)
    if netpbm:
        samples = np.frombuffer(data, ">u2", 3 * file.width * file.height, netpbm.end())
        return samples.reshape(file.height, file.width, 3).astype(np.uint16)
    import imagecodecs

    file.load()  # It notices damage that the other would pass over.
    return np.atleast_3d(
        (imagecodecs.jpeg2k_decode if is_deep_2000 else imagecodecs.png_decode)(data)
    )
