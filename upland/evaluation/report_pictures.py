"""A report's worst mistakes, with their pictures inside the page."""

import base64
import io
from collections.abc import Sequence

from PIL import Image

from upland.evaluation.scoring import Mistake
from upland.images import Item, Unreadable, decode, reopen

THUMBNAIL_PIXELS = 224


def thumbnails(mistakes: Sequence[Mistake]) -> list[str | None]:
    """None where there is no picture to show, as for a row of features."""
    return [_thumbnail(item) for item in reopen([mistake.path for mistake in mistakes])]


def _thumbnail(item: Item | None) -> str | None:
    """A data URL. Encoding afresh also leaves the photo's metadata, such as its place, behind."""
    if item is None:
        return None
    try:
        image = Image.fromarray(decode(item.read(), THUMBNAIL_PIXELS))
    except Unreadable:
        return None
    image.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS))
    image.save(encoded := io.BytesIO(), "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
