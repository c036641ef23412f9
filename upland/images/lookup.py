"""The file that a spreadsheet's cell means."""

import os
import re
import unicodedata
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from upland.errors import UsageError
from upland.images.archives import SEPARATOR
from upland.images.formats import named_as_image, named_as_video
from upland.images.layout import split_of
from upland.images.names import some
from upland.images.tree import OUTSIDE, Entry, Parts, Tree

_FOREIGN = re.compile(r"[/\\]|\w+:")  # An absolute path or a URL, from where the list was made.
_UPLOADED = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts this before a name.


class FileLookup:
    """Finds files as written or, failing that, as Windows, macOS and Excel respell them.

    That covers backslashes, letter case, composed accents, a missing extension, and the leading
    zeros that Excel drops from a name that is only a number.
    """

    def __init__(self, folder: Path) -> None:
        self.found_any = False
        self._folder = folder
        self._indexes: dict[Path, dict[str, list[str]]] = {}

    def find(self, cell: str) -> str:
        """An absolute path, which is the one written if there is no such file."""
        path = self._folder / cell.replace("\\", "/")
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
            self.found_any = True
            return str(path)
        match = Path(path.anchor)
        for part in path.parts[1:-1]:
            exact = os.path.isdir(match / part)  # noqa: PTH112
            match /= part if exact else self._respelled(match, part, cell) or part
        name = self._respelled(match, path.name, cell)
        self.found_any |= name is not None
        return str(match / name if name else path)

    def _respelled(self, folder: Path, name: str, cell: str) -> str | None:
        if folder not in self._indexes:
            self._indexes[folder] = _index(folder)
        matches = self._indexes[folder].get(_key(name), [])
        exact = [match for match in matches if name in (match, match.rpartition(".")[0])]
        matches = exact or matches
        if len(matches) > 1:
            raise UsageError(f"{cell!r} could be any of {some(matches)}; write the name in full")
        return matches[0] if matches else None


class TreeLookup:
    """Finds a cell's image in a tree, also where a tool wrote only its name, or its own path."""

    def __init__(self, tree: Tree) -> None:
        self.frames: dict[str, list[Entry]] = defaultdict(list)
        """By the source that `find` gives: the image itself, or all frames of the video."""
        self._top = _key(tree.name)
        self._ending: dict[Parts, list[Entry]] = defaultdict(list)
        for entry in tree.images:
            name = entry.parts[-1]
            time = (
                name[name.rfind(SEPARATOR) :]
                if named_as_video(name.rpartition(SEPARATOR)[0])
                else ""
            )
            if (source := entry.source.removesuffix(time)) not in self.frames:
                name, folders = name.removesuffix(time), (self._top, *map(_key, entry.parts[:-1]))
                for key in {_key(name), _key(name.rpartition(".")[0] or name)}:
                    for ending in {(key,), (folders[-1], key), ("", *folders[1:], key)}:
                        self._ending[ending].append(entry._replace(source=source))
            self.frames[source].append(entry)

    def find(self, cell: str, table: Parts) -> str | None:
        """The image's source. `table` is where the list lies."""
        is_foreign = bool(_FOREIGN.match(cell))
        *folders, name = map(
            _key,
            re.split(r"[/\\=]" if is_foreign else r"[/\\]", unquote(cell) if is_foreign else cell),
        )
        folders, beside = [f for f in folders if f != "."], [*map(_key, table[:-1])]
        names = dict.fromkeys([name, _UPLOADED.sub("", name)])
        endings = [("", *beside, *folders), tuple(folders[-1:]), *[()] * is_foreign]
        candidates = (self._ending.get((*ending, n)) for ending in endings for n in names)
        found = next(filter(None, candidates), [])
        if not folders and (split := split_of(table[-1].rpartition(".")[0])):
            # train.csv is not about test/, though the two share their numbers.
            above = [self._top] * (table[0] == OUTSIDE)
            found = [e for e in found if {*map(split_of, (*above, *e.parts[:-1]))} <= {split, None}]
        if len(found) > 1:
            paths = some("/".join(entry.parts) for entry in found)
            raise UsageError(f"{cell!r} could be any of {paths}; write the path in full")
        return found[0].source if found else None


def _index(folder: Path) -> dict[str, list[str]]:
    index = defaultdict(list)
    with suppress(OSError):
        for child in sorted(folder.iterdir()):
            index[_key(child.name)].append(child.name)
            if named_as_image(child.name):
                index[_key(child.stem)].append(child.name)
    return index


def _key(name: str) -> str:
    return name.lstrip("0") if name.isdigit() else unicodedata.normalize("NFC", name).casefold()
