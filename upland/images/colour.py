"""From an image's own colours to what a viewer shows: sRGB, with nothing transparent."""

from functools import lru_cache
from io import BytesIO
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

NEARLY_WHITE, WHITE_SHARE = 235, 0.99
"""An image whose visible part is so white would vanish on white, and is laid on black."""
SAME_COLOUR = 2
"""Profiles that are sRGB under another name move no sample further."""


def shown(image: Image.Image, side: int | None = None) -> Image.Image:
    """In mode L or RGB. One that has to be converted is first shrunk, but not below `side`."""
    image.load()
    profile, alpha = image.info.get("icc_profile"), None
    if image.has_transparency_data:
        layer = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
        image, alpha = layer.convert("RGB"), layer.getchannel("A")
    elif image.mode not in ("L", "RGB", "CMYK"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    if isinstance(profile, bytes) and (transform := _to_srgb(profile, image.mode)):
        if side and not alpha and (factor := min(image.size) // side) > 1:
            image = image.reduce(factor)
        image = transform.apply(image)
    elif image.mode == "CMYK":
        image = image.convert("RGB")
    if alpha is None:
        return image
    ground = Image.new("RGB", image.size, "black" if _is_white(image, alpha) else "white")
    ground.paste(image, mask=alpha)
    return ground


def _is_white(image: Image.Image, alpha: Image.Image) -> bool:
    visible = image.convert("L").histogram(alpha)
    return 0 < WHITE_SHARE * sum(visible) <= sum(visible[NEARLY_WHITE:])


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCmsTransform | None:
    """Building a transform costs more than decoding, and a camera's photos share one profile."""
    from PIL import ImageCms

    if mode == "L":
        return None
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(BytesIO(profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    if mode == "RGB":
        colours = np.array([list(product(range(0, 256, 51), repeat=3))], np.uint8)
        moved = np.asarray(transform.apply(Image.fromarray(colours)), int) - colours
        return transform if abs(moved).max() > SAME_COLOUR else None
    return transform
