"""The file that a spreadsheet's cell means."""

import os
import unicodedata
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from upland.errors import UsageError
from upland.images.formats import named_as_image
from upland.images.names import some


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
