"""The parts of a report's page. They form a tree, so users' text can never turn into markup."""

from collections.abc import Iterable, Sequence
from importlib import resources
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from upland.errors import UplandError

Content = Element | str

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
OPEN_ROWS = 15
"""A longer table folds the rest of its rows away."""


def tag(name: str, /, *contents: Content, **attributes: object) -> Element:
    """`class_` stands for `class`, and `aria_label` for `aria-label`."""
    named = {key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()}
    element = Element(name, named)
    for content in contents:
        if isinstance(content, Element):
            element.append(content)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + content
        else:
            element.text = (element.text or "") + content
    return element


def named(name: str) -> Element:
    """A name written from right to left must not reorder the text around it."""
    return tag("bdi", name)


def counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def note(text: str) -> Element:
    return tag("p", text, class_="note")


def section(title: str, *contents: Content) -> Element:
    return tag("section", tag("h2", title), *contents)


def bar(share: float, text: str) -> Element:
    track = tag("span", tag("span", style=f"width:{share:.1%}"), class_="track")
    return tag("span", tag("span", text), track, class_="bar")


def table(headings: Sequence[str], rows: Sequence[Sequence[Content]]) -> Element:
    """A column of bare strings holds figures, and is kept narrow to leave room for names."""

    def heading(title: str, cell: Content) -> Element:
        return tag("th", title, class_="figure") if isinstance(cell, str) else tag("th", title)

    def part(shown: Iterable[Sequence[Content]]) -> Element:
        head = tag("thead", tag("tr", *map(heading, headings, rows[0])))
        lines = (tag("tr", *(tag("td", cell) for cell in row)) for row in shown)
        return tag("table", head, tag("tbody", *lines))

    if not (rest := rows[OPEN_ROWS:]):
        return part(rows)
    folded = tag("details", tag("summary", f"{len(rest):,} more"), part(rest))
    return tag("div", part(rows[:OPEN_ROWS]), folded)


def write_page(path: Path, title: str, *contents: Content) -> None:
    style = resources.files("upland.evaluation").joinpath("report.css").read_text(encoding="utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", style),
    )
    page = tag("html", head, tag("body", tag("main", *contents)), lang="en")
    text = "<!doctype html>\n" + tostring(page, encoding="unicode", method="html")
    try:
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UplandError(f"cannot write {path} ({error.strerror}); give another file") from None
