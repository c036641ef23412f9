"""Lists of paths and labels, as spreadsheets and labelling tools save them."""

import collections
import contextlib
import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from upland.errors import UplandError, UsageError
from upland.images import limits
from upland.images.columns import COLD, HOT, Columns, Line, find_columns
from upland.images.folders import read_file
from upland.images.item import reason
from upland.images.names import class_name, escape, some
from upland.images.reading import AS_USUAL, Reading

FIRST_ROWS = 200
_DELIMITERS = ",;\t|"
_YES, _NO = {"true", "1", "yes"}, {"false", "0", "no", ""}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# A formula's error in any language, such as #REF! or #WERT!; and those without a mark at the end.
_ERROR = re.compile(r"#[^a-z!?]+[!?]|#(N/[ABD]|NV|I/T|Н/Д|SAKNAS|GETTING_DATA)|Err:\d{3}")  # noqa: RUF001
_LEFT_OUT = {
    "unknown": "rows marked unknown are left out: line {}; "
    "clear that mark where you have put the label right",
    "incomplete": "rows without a path or label are left out: line {}",
    "error": "rows with a spreadsheet's error, such as #N/A, are left out: line {}",
    "several": "rows with several labels are left out: line {}",
    "denied": "rows with a confidence of 0 are left out: line {}",
}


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


class Table:
    """Errors and warnings begin with `shown`."""

    def __init__(self, shown: str, read: Callable[[int], bytes]) -> None:
        """`read` gives so many of the file's first bytes."""
        self.shown, self._read = shown, read
        self._is_json = shown.lower().endswith((".json", ".jsonl"))
        with self._named():
            start = "" if self._is_json else read(limits.MIB).decode("utf-8-sig", "replace")
            delimiters = _DELIMITERS + " " * shown.lower().endswith(".txt")
            self.starts = (
                {",": self._records[:FIRST_ROWS]}
                if self._is_json
                else {d: list(islice(_rows(start, d), FIRST_ROWS)) for d in delimiters}
            )
            """The first rows, as each delimiter would part them."""

    @cached_property
    def _text(self) -> str:
        return _text(self._read(limits.MAX_CSV_BYTES + 1))

    @cached_property
    def _records(self) -> list[Line]:
        return _records(self._text)

    @classmethod
    def at(cls, path: Path) -> Table:
        return cls(escape(str(path)), partial(read_file, str(path)))

    def columns(self, with_labels: bool, reading: Reading) -> Columns:
        with self._named():
            return find_columns(self.starts, with_labels, reading)

    def rows(
        self, find: Callable[[str], str], *, with_labels: bool, reading: Reading = AS_USUAL
    ) -> tuple[list[Row], list[str]]:
        """The rows that count, and warnings of the others. `find` gives the path for a cell."""
        with self._named():
            text = self._text
        columns = self.columns(with_labels, reading)
        lines = self._records if self._is_json else _rows(text, columns.delimiter, strict=True)
        rows, left_out = [], collections.defaultdict(list)
        headings = (
            [heading.lower() for heading in columns.header or ()]
            if columns.label is not None
            else []
        )
        with self._named():
            for line, cells in lines:
                if line < columns.first_line or cells == columns.header:
                    continue
                try:
                    name, labels = _path_and_labels(cells, columns)
                    named = dict(zip(headings, cells, strict=False))
                    if fault := _fault(name, labels if with_labels else ["-"], named):
                        left_out[fault].append(str(line))
                    else:
                        label = class_name(labels[0]) if with_labels else None
                        rows.append(Row(name, find(name), label))
                except UplandError as error:
                    raise UsageError(f"line {line}: {error}") from None
            if len(left_out["several"]) > len(rows):
                raise UsageError("most rows have several labels; keep one for each image")
        said = (text.format(some(left_out[f])) for f, text in _LEFT_OUT.items() if left_out[f])
        warnings = [f"{self.shown}: {text}" for text in said]
        return rows, warnings + [f"{self.shown} names no images; add rows of path,label"] * (
            not rows
        )

    @contextlib.contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except UplandError as error:
            raise UsageError(f"{self.shown}: {error}") from None


def _fault(name: str, labels: list[str], row: dict[str, str]) -> str | None:
    if not (name and labels):
        return "incomplete"
    if _ERROR.fullmatch(name) or _ERROR.fullmatch(labels[0]):
        return "error"
    if len(labels) > 1 or labels[0].startswith('{"choices"'):  # Label Studio's
        return "several"
    if "labelname" in row and row.get("confidence") == "0":  # Open Images' "checked, and absent"
        return "denied"
    return "unknown" if _is_unknown(row) else None


def _plain(text: str) -> str:
    return text[1:] if text and cell(text[1:]) == text else text


def _is_unknown(row: dict[str, str]) -> bool:
    """Whether the label is only the guess of `predict` at an image unlike all its classes."""
    flag = row.get("unknown", "").lower()
    if flag not in _YES | _NO and "probability" in row:
        raise UsageError(f"{row['unknown']!r} under unknown is not clear; write true or false")
    return flag in _YES


def _text(data: bytes) -> str:
    if len(data) > limits.MAX_CSV_BYTES:
        raise UsageError(f"over {limits.MAX_CSV_BYTES // limits.MIB} MiB; split it")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"line {line} is not UTF-8 text; save it as CSV UTF-8") from error
    if "\0" in text:
        raise UsageError("not UTF-8 text; save it as CSV UTF-8")
    return text


def _rows(text: str, delimiter: str, *, strict: bool = False) -> Iterator[Line]:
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


def _records(text: str) -> list[Line]:
    """JSON objects, a line each or in one list, as rows under a header at line 0."""
    try:
        lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
        is_list = text.lstrip().startswith("[")
        records = (
            [*enumerate(json.loads(text), 1)] if is_list else [(n, json.loads(t)) for n, t in lines]
        )
        records = [(number, _flat(record)) for number, record in records]
        header = [*{key: None for _, record in records[:FIRST_ROWS] for key, _ in record.items()}]
        rows = [(n, [_as_cell(record.get(key)) for key in header]) for n, record in records]
    except ValueError, AttributeError, LookupError, TypeError, RecursionError:
        raise UsageError(
            "not a list of JSON objects, or one on each line; export it as CSV"
        ) from None
    return [(0, header), *rows]


def _flat(record: Any) -> Any:
    """Label Studio's full export nests each image and its choices."""
    if not {"data", "annotations"} <= record.keys():
        return record
    results = (result for each in record["annotations"] for result in each["result"])
    choices = {choice for result in results for choice in result["value"].get("choices", ())}
    return record["data"] | {"label": sorted(choices)}


def _as_cell(value: object) -> str:
    if isinstance(value, list):
        return (
            json.dumps({"choices": value}) if len(value) > 1 else _as_cell(next(iter(value), None))
        )
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)


def _path_and_labels(cells: list[str], columns: Columns) -> tuple[str, list[str]]:
    if (columns.label is not None or columns.is_one_hot) and len(cells) > columns.width:
        raise UsageError(
            f"{len(cells)} cells under {columns.width} columns; name every column, and put "
            f"quotes round a value that holds {columns.delimiter!r}"
        )
    padded = cells + [""] * (columns.width - len(cells))
    labels = [] if columns.label is None else [padded[columns.label]]
    for place, heading in enumerate(columns.header or ()) if columns.is_one_hot else ():
        if place != columns.path and (mark := padded[place].lower()) not in COLD:
            if mark not in HOT:
                raise UsageError(f"{padded[place]!r} under {heading} is not clear; write 1 or 0")
            labels.append(heading)
    return _plain(padded[columns.path]), [_plain(label) for label in labels if label]
