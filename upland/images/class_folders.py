"""Writing images into class folders that `learn` reads back. Nothing that is there is changed."""

import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from upland.errors import StoreError, UsageError, store_error
from upland.images.folders import read_file
from upland.images.layout import is_split_name
from upland.images.marks import MARK, MAX_MARK_BYTES, label_of, mark
from upland.images.tree import is_ignored

MAX_NAME_BYTES = 200
_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


class ClassFolders:
    """A label is its own folder's name wherever that is free, and valid on every system.

    A folder is made with its first image, and is marked if its name does not say what it is.
    """

    def __init__(self, into: Path, labels: Iterable[str]) -> None:
        check_writable(into)
        self._into, self._labels = into, dict[Path, str | None]()
        self._taken = {_key(child.name): child for child in into.glob("*")}
        self._copies: dict[Path, Iterator[Path]] = {}
        in_order = sorted(labels, key=lambda label: valid_name(label) != label)
        self.of = {label: self._claim(_numbered(valid_name(label)), label) for label in in_order}
        """Each label's folder."""

    def unsorted(self, name: str) -> Path:
        """A folder that is no class. One that was made like this before is used again."""
        return self._claim(_numbered(name), None)

    def group(self, stem: str) -> Path:
        """A new folder that is no class."""
        names = (f"{stem}-{number}" for number in itertools.count(1))
        return self._claim((name for name in names if _key(name) not in self._taken), None)

    def add(self, folder: Path, name: str, make: Callable[[Path], None]) -> Path:
        """Have `make` create a file under the first free name like this one."""
        self._make(folder)
        stem, suffix = os.path.splitext(name)  # noqa: PTH122 (Path would look for folders in it)
        stem, suffix = valid_name(stem), _UNSAFE.sub("_", suffix[1:10])
        free = (folder / f"{each}.{suffix}".rstrip(".") for each in _numbered(stem))
        # Many files of one name do not each try all the earlier numbers.
        for file in self._copies.setdefault(folder / name, free):
            try:
                make(file)
            except FileExistsError:
                continue
            except OSError as error:
                raise _cannot_write(file, error) from None
            break
        return file

    def _claim(self, names: Iterator[str], label: str | None) -> Path:
        for name in names:
            if (there := self._taken.get(_key(name))) is None:
                self._taken[_key(name)] = there = self._into / name
                self._labels[there] = label
            if there in self._labels:
                if self._labels[there] == label:
                    return there
            elif there.is_dir() and stands_for(there) == label:
                return there
        raise AssertionError("the names never end")

    def _make(self, folder: Path) -> None:
        if folder not in self._labels:
            return
        label = self._labels.pop(folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if label != folder.name or is_split_name(folder.name):
                write_new(mark(folder.name, label), folder / MARK)
        except OSError as error:
            raise _cannot_write(folder, error) from None


def stands_for(folder: Path) -> str | None:
    """The class of a folder on disk, if it has one."""
    read = partial(read_file, str(folder / MARK), MAX_MARK_BYTES)
    return label_of(folder.name, read if (folder / MARK).exists() else None)


def check_writable(folder: Path) -> None:
    """Before the work rather than after it."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UsageError(f"cannot make {folder}, or write in it; give another folder")


def write_new(data: bytes, file: Path) -> None:
    """Raises `FileExistsError` rather than replace anything, and leaves no part of a file."""
    opened = file.open("xb")
    try:
        with opened:
            opened.write(data)
    except BaseException:
        file.unlink()
        raise


def valid_name(text: str) -> str:
    name = _UNSAFE.sub("_", text.encode(errors="replace")[:MAX_NAME_BYTES].decode(errors="ignore"))
    return f"_{name}_" if not name or is_ignored(name) or _DEVICE.fullmatch(name) else name


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name} ({number})" for number in itertools.count(2))


def _key(name: str) -> str:
    """Some file systems take names with the same key for one."""
    return unicodedata.normalize("NFC", name).casefold()


def _cannot_write(path: Path, error: OSError) -> StoreError:
    return store_error(
        error, f"cannot write {path} ({error.strerror}); check the folder and its free space"
    )
