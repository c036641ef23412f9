"""Which columns of a table name the images and their labels."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from upland.errors import UsageError
from upland.images.formats import named_as_image, named_as_video
from upland.images.names import some
from upland.images.reading import Reading

Line = tuple[int, list[str]]
"""A row's first line in the file, and its cells."""

MAX_TITLE_ROWS = 50
# Headings in falling order of certainty: a table with both path and image means the first.
_PATH_HEADINGS = (
    {"path"},
    {"filepath", "imagepath", "imgpath", "paths", "filepaths"},
    {"file", "filename", "image", "imagefile", "imagename", "img", "photo"},
    {"imagefilename", "imgname", "imgfile", "fname", "imageid", "imgid"},
    {"id"},
)
_LABEL_HEADINGS = (
    {"label"},
    {"labels", "class", "classname", "category"},
    {"labelname", "classlabel", "categoryname", "choice"},
    {"target", "species", "breed", "classid", "categoryid"},
)
HOT, COLD = {"1", "1.0", "true"}, {"0", "0.0", "false", ""}


class Columns(NamedTuple):
    delimiter: str
    path: int
    label: int | None
    width: int
    first_line: int
    header: list[str] | None
    is_one_hot: bool = False
    """Whether each other column is a class."""


def find_columns(starts: dict[str, list[Line]], with_labels: bool, reading: Reading) -> Columns:
    """`starts` are a table's first rows, as each delimiter would part them."""
    rows = [
        (delimiter, line, cells, lines[place + 1 :])
        for delimiter, lines in starts.items()
        for place, (line, cells) in enumerate(lines[:MAX_TITLE_ROWS])
    ]
    # Among readings of one line, the right delimiter gives the most cells.
    rows.sort(key=lambda row: (row[1], -len(row[2])))
    paths, labels = (
        _headings(reading.path_column, _PATH_HEADINGS),
        _headings(reading.label_column, _LABEL_HEADINGS),
    )
    unclear = None
    for delimiter, line, cells, below in rows:
        if any(map(names_file, cells)):
            continue
        path = _column(cells, paths, "--path-column")
        if path is None and not reading.path_column and len(cells) > 1:
            path = _by_content(cells, below)
        if path is None:
            continue
        label = _column(cells, labels, "--label-column") if with_labels else None
        found = Columns(delimiter, path, label, len(cells), line + 1, cells)
        is_sure = reading.label_column or any(
            plain(c) in set().union(*_LABEL_HEADINGS[:2]) for c in cells
        )
        if with_labels and not is_sure and _is_one_hot(found, below):
            return found._replace(label=None, is_one_hot=True)
        if label is not None or not with_labels:
            return found
        unclear = unclear or (cells if len(cells) > 1 else None)
    if unclear:
        raise UsageError(
            f"no column is called {reading.label_column or 'label'} "
            f"(it has {some(map(repr, unclear))}); add that header, or give --label-column NAME"
        )
    # Without a header, only a table that starts with an image and one other cell is certain.
    for delimiter, line, cells, _ in () if reading.path_column or reading.label_column else rows:
        images = [index for index, cell in enumerate(cells) if names_file(cell)]
        if line == rows[0][1] and len(images) == 1 and (len(cells) == 2 or not with_labels):
            label = 1 - images[0] if with_labels else None
            return Columns(delimiter, images[0], label, len(cells), line, None)
    start = f"it starts with {rows[0][0].join(rows[0][2])[:60]!r}" if rows else "it is empty"
    raise UsageError(
        f"no columns called {reading.path_column or 'path'} and {reading.label_column or 'label'} "
        f"({start}); add that header, or give --path-column and --label-column"
    )


def names_file(cell: str) -> bool:
    return named_as_image(cell) or named_as_video(cell)


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def _headings(given: str | None, usual: Sequence[set[str]]) -> Sequence[set[str]]:
    return [{plain(given)}] if given else usual


def _column(cells: list[str], headings: Sequence[set[str]], flag: str) -> int | None:
    spelled = list(map(plain, cells))
    for names in headings:
        matches = [index for index, cell in enumerate(spelled) if cell in names]
        if len(matches) > 1:
            rivals = some(repr(cells[index]) for index in matches)
            raise UsageError(
                f"the columns {rivals} mean the same; rename all but one, or give {flag}"
            )
        if matches:
            return matches[0]
    return None


def _by_content(header: list[str], below: Sequence[Line]) -> int | None:
    """The one column in which the next row names an image."""
    cells = below[0][1] if below else []
    images = [index for index, cell in enumerate(cells) if names_file(cell)]
    return images[0] if len(images) == 1 and len(cells) == len(header) else None


def _is_one_hot(columns: Columns, below: Sequence[Line]) -> bool:
    marks = {c.lower() for _, cells in below for n, c in enumerate(cells) if n != columns.path}
    return columns.width > 2 and marks <= HOT | COLD and bool(marks & HOT)
