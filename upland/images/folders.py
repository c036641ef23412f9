"""Images in the file system. Paths are strings here: `Path` would double the time of a scan."""

import contextlib
import os
import stat
from collections import deque
from functools import partial
from pathlib import Path

from upland.images import limits
from upland.images.formats import HEAD_BYTES, named_as_image, named_as_video, starts_as_image
from upland.images.item import Item, Unreadable, reason
from upland.images.marks import MARK, MAX_MARK_BYTES
from upland.images.names import escape
from upland.images.tree import OUTSIDE, Entry, Parts, Tree, Video, is_ignored, named_as_list


def read_file(path: str, count: int | None = None) -> bytes:
    """A whole file within the size limit, or its first `count` bytes."""
    try:
        with open(path, "rb", opener=_open_without_waiting) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise Unreadable("not a regular file")
            if count is None:
                limits.check_file_size(status.st_size)
            return file.read(status.st_size if count is None else min(count, status.st_size))
    except (OSError, ValueError) as error:
        raise Unreadable(reason(error)) from error


def file_item(path: str, label: str | None = None) -> Item:
    return Item(escape(path), label, partial(read_file, path))


def video_file(path: str) -> Video:
    return Video(escape(path), lambda: open(path, "rb", opener=_open_without_waiting))


def has_image_content(path: str) -> bool:
    try:
        return starts_as_image(read_file(path, HEAD_BYTES))
    except Unreadable:
        return False


def walk(root: Path, *, by_class: bool) -> Tree:
    """Every image under `root`, following links and listing each file once.

    With `by_class`, once for each top folder: a file linked into two classes belongs to both.
    """
    walker = _Walker(root, by_class)
    walker.enter(str(root), walker.real_root, ())
    # Links come last, so that a file is known by its own name where it has one here.
    while walker.links:
        walker.follow(*walker.links.popleft())
    walker.tree.images.sort(key=lambda entry: entry.parts)
    if by_class and not walker.tree.branches():
        with contextlib.suppress(OSError), os.scandir(root.parent) as beside:
            lists = (entry for entry in beside if named_as_list(entry.name))
            walker.tree.lists |= {(OUTSIDE, e.name): partial(read_file, e.path) for e in lists}
    return walker.tree


def _open_without_waiting(path: str, flags: int) -> int:
    """Opening a named pipe would otherwise wait for a writer for ever."""
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


class _Walker:
    def __init__(self, root: Path, by_class: bool) -> None:
        self.tree = Tree(escape(str(root)), root.name)
        self.real_root = os.path.realpath(root)
        self.links: deque[tuple[str, str, Parts]] = deque()
        self._by_class = by_class
        self._seen: set[tuple[Parts, str]] = set()

    def enter(self, path: str, real: str, parts: Parts) -> None:
        pending = [(path, real, parts)]
        while pending:
            path, real, parts = pending.pop()
            if not self._is_new(parts, real):
                continue
            self.tree.folders.add(parts)
            for child in self._children(path):
                child_real, child_parts = real + os.sep + child.name, (*parts, child.name)
                if child.name == MARK:
                    self.tree.marks[parts] = partial(read_file, child.path, MAX_MARK_BYTES)
                elif child.is_symlink():
                    self.links.append((child.path, real, child_parts))
                elif child.is_dir():
                    pending.append((child.path, child_real, child_parts))
                else:
                    self._add(child.path, child_real, child_parts)

    def follow(self, path: str, real_parent: str, parts: Parts) -> None:
        real = os.path.realpath(path)
        if os.path.isdir(real):  # noqa: PTH112 (Path.is_dir raises where access is denied)
            # A link back up would pour every other class into this one.
            above = (self.real_root, real_parent)
            if not any(Path(folder).is_relative_to(real) for folder in above):
                self.enter(path, real, parts)
        elif os.access(real, os.F_OK) or named_as_image(parts[-1]):
            self._add(path, real, parts)
        else:
            self.tree.warnings.append(f"{escape(path)} is a broken link and is left out")

    def _children(self, path: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(path) as entries:
                kept = (
                    entry for entry in entries if entry.name == MARK or not is_ignored(entry.name)
                )
                return sorted(kept, key=lambda entry: entry.name)
        except OSError as error:
            self.tree.warnings.append(f"{escape(path)} cannot be listed ({reason(error)})")
            return []

    def _add(self, path: str, real: str, parts: Parts) -> None:
        if named_as_video(parts[-1]):
            if self._is_new(parts[:-1], real):
                self.tree.videos[parts] = video_file(path)
        elif not (named_as_image(parts[-1]) or has_image_content(path)):
            self.tree.other_files.append(parts)
            if named_as_list(parts[-1]):
                self.tree.lists[parts] = partial(read_file, path)
        elif self._is_new(parts[:-1], real):
            self.tree.images.append(Entry(parts, escape(path), partial(read_file, path)))

    def _is_new(self, folder: Parts, real: str) -> bool:
        key = (folder[:1] if self._by_class else (), real)
        new = key not in self._seen
        self._seen.add(key)
        return new
