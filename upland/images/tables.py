"""CSV files of paths and labels, as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from upland.errors import UplandError, UsageError
from upland.images import limits
from upland.images.folders import file_item
from upland.images.formats import named_as_image
from upland.images.item import Listing, reason
from upland.images.lookup import FileLookup
from upland.images.names import class_name, escape, some

_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 50
# Headings in falling order of certainty: a table with both path and image means the first.
_PATH_HEADINGS = (
    {"path"},
    {"filepath", "imagepath", "imgpath", "paths", "filepaths"},
    {"file", "filename", "image", "imagefile", "imagename", "img", "photo"},
    {"imageid", "id"},
)
_LABEL_HEADINGS = ({"label"}, {"labels", "class", "classname", "category"})
_YES, _NO = {"true", "1", "yes"}, {"false", "0", "no", ""}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class _Columns(NamedTuple):
    delimiter: str
    path: int
    label: int | None
    width: int
    first_line: int
    header: list[str] | None


class Row(NamedTuple):
    name: str
    """The cell that names the image."""
    path: str
    label: str | None


def cell(text: str) -> str:
    """A CSV cell that a spreadsheet will not run. Reading a table takes the apostrophe off."""
    return f"'{text}" if text.lstrip("' ").startswith(_FORMULA_STARTS) else text


def is_table(path: Path) -> bool:
    return path.suffix.lower() in (".csv", ".tsv")


def read_table(path: Path, *, with_labels: bool) -> Listing:
    """The images that a CSV file names, sorted by path. Missing ones stay in the list."""
    rows, warnings = read_rows(path, files := FileLookup(path.parent), with_labels=with_labels)
    if rows and not files.found_any:
        raise UsageError(
            f"{escape(str(path))}: none of its files exists, the first being "
            f"{escape(rows[0].path)}; write paths relative to the CSV file"
        )
    items = (file_item(row.path, row.label) for row in rows)
    return Listing(sorted(items, key=lambda item: item.source), warnings)


def read_rows(path: Path, files: FileLookup, *, with_labels: bool) -> tuple[list[Row], list[str]]:
    """The rows that count, and warnings of the others."""
    shown = escape(str(path))
    try:
        rows, incomplete, unknown = _read(_text(path), files, with_labels)
    except UplandError as error:
        raise UsageError(f"{shown}: {error}") from None
    warnings = []
    if unknown:
        warnings.append(
            f"{shown}: rows marked unknown are left out: line {some(map(str, unknown))}; "
            "clear that mark where you have put the label right"
        )
    if incomplete:
        warnings.append(
            f"{shown}: rows without a path or label are left out: line {some(map(str, incomplete))}"
        )
    if not rows:
        warnings.append(f"{shown} names no images; add rows of path,label")
    return rows, warnings


def _read(
    text: str, files: FileLookup, with_labels: bool
) -> tuple[list[Row], list[int], list[int]]:
    columns = _find_columns(text, with_labels)
    headings = [heading.lower() for heading in columns.header or ()] if with_labels else []
    rows, incomplete, unknown = [], [], []
    for line, cells in _rows(text, columns.delimiter, strict=True):
        if line < columns.first_line or cells == columns.header:
            continue
        try:
            name, label = map(_plain, _path_and_label(cells, columns))
            if not name or (with_labels and not label):
                incomplete.append(line)
            elif "unknown" in headings and _is_unknown(dict(zip(headings, cells, strict=False))):
                unknown.append(line)
            else:
                rows.append(Row(name, files.find(name), class_name(label) if with_labels else None))
        except UplandError as error:
            raise UsageError(f"line {line}: {error}") from None
    return rows, incomplete, unknown


def _plain(text: str) -> str:
    return text[1:] if text and cell(text[1:]) == text else text


def _is_unknown(row: dict[str, str]) -> bool:
    """Whether the label is only the guess of `predict` at an image unlike all its classes."""
    flag = row.get("unknown", "").lower()
    if flag not in _YES | _NO and "probability" in row:
        raise UsageError(f"{row['unknown']!r} under unknown is not clear; write true or false")
    return flag in _YES


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > limits.MAX_CSV_BYTES:
            raise UsageError(f"over {limits.MAX_CSV_BYTES // limits.MIB} MiB; split it")
        text = path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"{reason(error)}; check the file") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"line {line} is not UTF-8 text; save it as CSV UTF-8") from error
    if "\0" in text:
        raise UsageError("not UTF-8 text; save it as CSV UTF-8")
    return text


def _rows(text: str, delimiter: str, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with its first line and without trailing empty cells."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise UsageError(f"line {line}: {reason(error)}; check its quotes") from error


def _find_columns(text: str, with_labels: bool) -> _Columns:
    start = text[: limits.MIB]
    rows = [
        (delimiter, line, cells)
        for delimiter in _DELIMITERS
        for line, cells in islice(_rows(start, delimiter), _MAX_TITLE_ROWS)
    ]
    # Among readings of one line, the right delimiter gives the most cells.
    rows.sort(key=lambda row: (row[1], -len(row[2])))
    for delimiter, line, cells in rows:
        if any(map(named_as_image, cells)):
            continue
        path = _column(cells, _PATH_HEADINGS)
        if path is None:
            continue
        label = _column(cells, _LABEL_HEADINGS) if with_labels else None
        if label is not None or not with_labels:
            return _Columns(delimiter, path, label, len(cells), line + 1, cells)
    # Without a header, only a table that starts with an image and one other cell is certain.
    for delimiter, line, cells in rows:
        images = [index for index, cell in enumerate(cells) if named_as_image(cell)]
        if line == rows[0][1] and len(images) == 1 and (len(cells) == 2 or not with_labels):
            label = 1 - images[0] if with_labels else None
            return _Columns(delimiter, images[0], label, len(cells), line, None)
    found = f"it starts with {rows[0][0].join(rows[0][2])[:60]!r}" if rows else "it is empty"
    raise UsageError(f"no columns called path and label ({found}); add that header")


def _column(cells: list[str], headings: tuple[set[str], ...]) -> int | None:
    plain = [re.sub(r"[\W_]", "", cell).lower() for cell in cells]
    for names in headings:
        matches = [index for index, cell in enumerate(plain) if cell in names]
        if len(matches) > 1:
            rivals = some(repr(cells[index]) for index in matches)
            raise UsageError(f"the columns {rivals} mean the same; rename all but one")
        if matches:
            return matches[0]
    return None


def _path_and_label(cells: list[str], columns: _Columns) -> tuple[str, str]:
    if columns.label is not None and len(cells) > columns.width:
        raise UsageError(
            f"{len(cells)} cells under {columns.width} columns; name every column, and put "
            f"quotes round a value that holds {columns.delimiter!r}"
        )
    padded = cells + [""] * (columns.width - len(cells))
    return padded[columns.path], "" if columns.label is None else padded[columns.label]
