"""A report's pictures, as data URLs. Encoding them afresh leaves their metadata behind."""

import base64
import io
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from upland.evaluation.scoring import Mistake
from upland.images import Item, Unreadable, decode, reopen
from upland.images.chunks import image_digest
from upland.inference.prediction import Neighbour

THUMBNAIL_PIXELS, SHOWN_PIXELS = 224, 448
COLD_BRIGHTNESS = 0.2


def thumbnails(mistakes: Sequence[Mistake]) -> list[str | None]:
    """None where there is no picture to show, as for a row of features."""
    return [_thumbnail(_read(item)) for item in reopen([mistake.path for mistake in mistakes])]


def pictures_of(
    neighbours: Sequence[Neighbour], kept: Mapping[str, bytes]
) -> dict[str, str | None]:
    """By id: from the `kept` copy, or else from the file, if that is still the same image."""
    files = map(_read, reopen([n.source for n in neighbours if n.id not in kept]))
    found = {image_digest(data).hex(): data for data in files} | dict(kept)
    return {neighbour.id: _thumbnail(found.get(neighbour.id, b"")) for neighbour in neighbours}


def with_heat_map(item: Item, heat_map: Sequence[Sequence[float]]) -> tuple[str, str]:
    """The image, and the same darkened where the map is cold."""
    image = _reduced(item.read(), SHOWN_PIXELS)
    heat = Image.fromarray(np.array(heat_map, np.float32))
    smooth = np.asarray(heat.resize(image.size, Image.Resampling.BICUBIC)).clip(0, 1)
    light = COLD_BRIGHTNESS + (1 - COLD_BRIGHTNESS) * smooth[..., None]
    return _url(image), _url(Image.fromarray((np.asarray(image) * light).astype(np.uint8)))


def _read(item: Item | None) -> bytes:
    try:
        return item.read() if item else b""
    except Unreadable:
        return b""


def _thumbnail(data: bytes) -> str | None:
    try:
        return _url(_reduced(data, THUMBNAIL_PIXELS))
    except Unreadable:
        return None


def _reduced(data: bytes, pixels: int) -> Image.Image:
    (image := Image.fromarray(decode(data, pixels))).thumbnail((pixels, pixels))
    return image


def _url(image: Image.Image) -> str:
    image.save(encoded := io.BytesIO(), "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
