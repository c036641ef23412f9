"""The reduced copy that a model keeps of each image: upright, and nothing but pixels."""

import io
import math

from PIL import Image

from upland.images.decoder import LEAST_SIZE, narrowed, read
from upland.images.depth import Deep
from upland.images.levels import Levels

SIZE = LEAST_SIZE
"""The backbone input that copies are made for. They hold twice its pixels in each direction."""

MAX_PIXELS = 2 * SIZE * 600
LOSSLESS_SAMPLES = 50_000
"""An image of at most so many bytes is kept exactly."""
FINE_PIXELS = 2 * SIZE**2
"""The backbone sees each pixel of so small an image, and with it each of JPEG's artefacts."""


def reduced_copy(image: Image.Image | Deep) -> bytes:
    """A PNG or JPEG of about 50 kB for a photo, or a TIFF of a deep image's own type."""
    if isinstance(image, Deep):
        factor = math.ceil(math.sqrt(image.samples[..., 0].size / MAX_PIXELS))
        return image.reduced(factor).to_tiff()
    if (scale := math.sqrt(MAX_PIXELS / (image.width * image.height))) < 1:
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        image = image.resize(size, Image.Resampling.HAMMING, reducing_gap=2)
    # A new image, since Pillow would carry comments and profiles over from the old one's `info`.
    bare, file = Image.frombytes(image.mode, image.size, image.tobytes()), io.BytesIO()
    pixels, is_too_long = bare.width * bare.height, max(bare.size) > 65_500  # JPEG's limit
    if pixels * len(bare.getbands()) <= LOSSLESS_SAMPLES or is_too_long:
        bare.save(file, "PNG", compress_level=1)
    elif pixels <= FINE_PIXELS:
        bare.save(file, "JPEG", quality=95, subsampling=0)
    else:
        bare.save(file, "JPEG", quality=85)
    return file.getvalue()


def of_file(data: bytes) -> bytes:
    """The copy of an encoded image. Raises `Unreadable`."""
    return reduced_copy(read(data, SIZE).image)


def for_viewing(data: bytes, levels: Levels) -> bytes:
    """The same, but as a model with these `levels` sees it, in a format that browsers show."""
    return reduced_copy(narrowed(read(data, SIZE).image, levels))
