"""Putting copies of a pile's images, or links to them, into folders that `learn` reads back."""

import collections
import contextlib
import functools
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from upland.images import Item, Listing, Reading, Unreadable, scan
from upland.images.archives import SEPARATOR
from upland.images.chunks import image_digest
from upland.images.class_folders import ClassFolders, check_writable, stands_for, write_new
from upland.images.formats import format_of, named_as_image
from upland.images.names import escape, unescape
from upland.images.scanner import NoImages, absolute
from upland.progress import progress
from upland.records import Skipped
from upland.training.plan import is_path
from upland.wording import counted

UNSURE, GROUP = "unsure", "new"

Kind = str | int | None
"""A class, the number of a group, or None for unsure."""


class Filed(NamedTuple):
    files: Sequence[str | None]
    skipped: Sequence[Skipped] = ()
    warnings: Sequence[str] = ()


class Filing:
    def __init__(self, into: Path, *, link: bool = False) -> None:
        self._into, self._link = absolute(into), link
        check_writable(self._into)

    def without_own(self, pile: Listing) -> Listing:
        """A pile that contains the folder does not contain what was sorted into it before."""
        inside = escape(f"{self._into}/")
        outside = [item for item in pile.items if not item.source.startswith(inside)]
        return Listing(outside or pile.items, pile.warnings)

    def file(self, items: Sequence[Item], kinds: Sequence[Kind]) -> Filed:
        """An image that the folder has already is left where a person may have put it.

        It is only added again if it now has a class, and had none.
        """
        folders = ClassFolders(self._into, {kind for kind in kinds if isinstance(kind, str)})
        places = dict[Kind, Path]([*folders.of.items(), (None, folders.unsorted(UNSURE))])
        for number in sorted({kind for kind in kinds if isinstance(kind, int)}):
            places[number] = folders.group(GROUP)
        present = _Present(self._into, {item.source for item in items})
        files: list[str | None] = []
        skipped, again = [], 0
        with progress("Filing", len(items)) as advance:
            for item, kind in zip(items, kinds, strict=True):
                try:
                    file = present.find(data := item.read(), in_class=isinstance(kind, str))
                    again += file is not None
                    files.append(file or self._add(folders, places[kind], item.source, data))
                except Unreadable as problem:
                    skipped.append(Skipped(path=item.source, reason=str(problem)))
                    files.append(None)
                advance(1)
        warning = f"{escape(str(self._into))} had {counted(again, 'image')} already, left as before"
        return Filed(files, skipped, [warning] * bool(again))

    def _add(self, folders: ClassFolders, folder: Path, source: str, data: bytes) -> str:
        name = unescape(source.replace(SEPARATOR, "/").rpartition("/")[2])
        name += "" if named_as_image(name) else f".{format_of(data)}".lower()
        make = functools.partial(write_new, data)
        if self._link and is_path(source) and os.path.isfile(original := unescape(source)):  # noqa: PTH113
            make = functools.partial(os.symlink, original)
        return escape(str(folders.add(folder, name, make)))


class _Present:
    """The images in a folder, apart from the `pile`. Only those of a wanted size are read."""

    def __init__(self, folder: Path, pile: Collection[str]) -> None:
        self._folder, self._unread = folder, collections.defaultdict(list)
        self._read: dict[bytes, list[str]] = collections.defaultdict(list)
        with contextlib.suppress(NoImages):
            for item in scan([folder], Reading(fps=0)).items if folder.is_dir() else ():
                if item.source not in pile:
                    with contextlib.suppress(OSError):
                        self._unread[Path(unescape(item.source)).stat().st_size].append(item)

    def find(self, data: bytes, *, in_class: bool) -> str | None:
        for item in self._unread.pop(len(data), ()):
            with contextlib.suppress(Unreadable):
                self._read[image_digest(item.read())].append(item.source)
        same = self._read.get(image_digest(data), ()) if self._read else ()
        return next((source for source in same if not in_class or self._has_class(source)), None)

    def _has_class(self, source: str) -> bool:
        top, *rest = Path(unescape(source)).relative_to(self._folder).parts
        return bool(rest) and stands_for(self._folder / top) is not None
