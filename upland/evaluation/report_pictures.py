"""A report's worst mistakes, with their pictures inside the page."""

import base64
import io
from collections.abc import Sequence
from xml.etree.ElementTree import Element

from PIL import Image

from upland.evaluation.report_markup import named, table, tag
from upland.evaluation.scoring import Mistake
from upland.images import Item, Unreadable, decode, reopen

THUMBNAIL_PIXELS = 224


def gallery(mistakes: Sequence[Mistake]) -> Element:
    """A table instead where there is no picture to show, as for rows of features."""
    pictures = [_thumbnail(item) for item in reopen([mistake.path for mistake in mistakes])]
    if any(pictures):
        return tag("div", *map(_card, mistakes, pictures), class_="gallery")
    rows = [
        (named(m.path), named(m.label), named(m.predicted), f"{m.probability:.1%}")
        for m in mistakes
    ]
    return table(["Image", "Class", "Taken for", "Probability"], rows)


def _card(mistake: Mistake, picture: str | None) -> Element:
    caption = tag(
        "figcaption",
        tag("strong", named(mistake.label)),
        tag("span", "taken for ", named(mistake.predicted), f" ({mistake.probability:.0%})"),
        tag("small", named("/".join(mistake.path.split("/")[-2:])), title=mistake.path),
    )
    if picture is None:
        return tag("figure", tag("div", "No picture", class_="absent"), caption)
    return tag("figure", tag("img", src=picture, alt=mistake.label), caption)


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
