"""What a folder and an archive have in common: images at relative paths."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from upland.errors import UsageError
from upland.images.names import escape, some

Parts = tuple[str, ...]

OUTSIDE = ".."
"""The first part of a list that lies beside the tree."""
_LIST = re.compile(r"(\.[ct]sv|\.jsonl?|(labels?|annotations?|train|val|test|list)\.txt)$", re.I)

_SYSTEM_NAMES = frozenset(
    {
        "__macosx",
        "__pycache__",
        *("@eadir", "#recycle", "#snapshot", "@tmp", "@sharebin"),  # Synology
        *("@recycle", "@recently-snapshot", "@__thumb", "@transcode"),  # QNAP
        *("~snapshot", "network trash folder", "temporary items", "recycler", "found.000"),
        "$recycle.bin",
        "desktop.ini",
        "lost+found",
        "system volume information",
        "thumbs.db",
    }
)


def is_system_name(name: str) -> bool:
    return name.lower() in _SYSTEM_NAMES or name.startswith("._") or name == ".DS_Store"


def is_ignored(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def named_as_list(name: str) -> bool:
    return bool(_LIST.search(name))


class Video(NamedTuple):
    source: str
    open: Callable[[], IO[bytes]]


class Entry(NamedTuple):
    parts: Parts
    source: str
    reader: Callable[[], bytes]


@dataclass
class Tree:
    path: str  # as the user would type it
    name: str  # of the class, should the tree be a single one
    images: list[Entry] = field(default_factory=list)
    folders: set[Parts] = field(default_factory=set)
    other_files: list[Parts] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    marks: dict[Parts, Callable[[], bytes]] = field(default_factory=dict)  # by folder
    lists: dict[Parts, Callable[[int], bytes]] = field(default_factory=dict)
    """Files that may hold labels. Each function gives so many of the first bytes."""
    videos: dict[Parts, Video] = field(default_factory=dict)
    """Until their frames have joined the images."""

    def branches(self) -> list[str]:
        """The top folders that hold images."""
        return sorted({entry.parts[0] for entry in self.images if len(entry.parts) > 1})

    def loose(self) -> list[Entry]:
        """The images that are in no folder."""
        return [entry for entry in self.images if len(entry.parts) == 1]

    def inside(self, name: str) -> Tree:
        def within(parts: Parts) -> bool:
            return len(parts) > 1 and parts[0] == name

        return Tree(
            f"{self.path}/{escape(name)}",
            name,
            [Entry(at[1:], source, reader) for at, source, reader in self.images if within(at)],
            {parts[1:] for parts in self.folders if within(parts)},
            [parts[1:] for parts in self.other_files if within(parts)],
            self.warnings,
            {parts[1:]: reader for parts, reader in self.marks.items() if parts[:1] == (name,)},
            {at[1:]: read for at, read in self.lists.items() if within(at)}
            | {(OUTSIDE, *at): read for at, read in self.lists.items() if len(at) == 1},
        )

    def descend(self, names: Iterable[str]) -> Tree:
        """The tree of a folder that a user names, with or without a wrapping folder."""
        tree = self
        for name in names:
            holder = tree if name in tree.branches() else tree.unwrapped()
            if name not in holder.branches():
                raise UsageError(
                    f"{tree.path} has no folder of images called {escape(name)}; "
                    f"it has {some(tree.branches()) or 'none'}"
                )
            tree = holder.inside(name)
        return tree

    def unwrapped(self) -> Tree:
        """The inner tree if all images lie in one folder that has folders; else this one."""
        branches = self.branches()
        if len(branches) == 1 and not self.loose():
            inner = self.inside(branches[0])
            if inner.branches():
                return inner
        return self
