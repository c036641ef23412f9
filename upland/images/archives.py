"""Zip and tar files as trees of images. A member's name is never used as a path."""

import io
import threading
import weakref
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO

from upland.errors import UplandError, UsageError
from upland.images import limits
from upland.images.formats import HEAD_BYTES, named_as_image, named_as_video, starts_as_image
from upland.images.item import Unreadable, reason
from upland.images.marks import MARK, MAX_MARK_BYTES
from upland.images.members import Member, tar_members, zip_members
from upland.images.names import escape
from upland.images.tree import Entry, Tree, Video, is_ignored, named_as_list

SEPARATOR = "::"
_TEACHABLE = "-!-"  # In a Teachable Machine project, this follows the class in each name.
_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tm")


def named_as_archive(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


class Archive:
    """An open archive. It closes once nothing refers to it, not even an item's reader."""

    def __init__(self, path: Path, encoding: str | None = None) -> None:
        self.path = path
        self._lock = threading.Lock()
        files = ExitStack()
        weakref.finalize(self, files.close)
        try:
            file = files.enter_context(path.open("rb"))
            is_zip = file.peek(4)[:4] in (b"PK\3\4", b"PK\5\6")
            self.members = list(
                zip_members(file, files, encoding) if is_zip else tar_members(file, files)
            )
        except UplandError as error:
            raise UsageError(f"{escape(str(path))} {error}") from error
        except Exception as error:  # each decompressor has exceptions of its own
            raise UsageError(
                f"{escape(str(path))} cannot be read as a zip or tar file ({reason(error)}); "
                "copy or pack it again"
            ) from error

    def read(self, member: Member, count: int | None = None) -> bytes:
        """A whole member within the size limit, or its first `count` bytes."""
        if member.read is None:
            raise Unreadable("not a file in the archive")
        if count is None:
            limits.check_file_size(member.size)
        try:
            with self._lock:
                return member.read(member.size if count is None else count)
        except Exception as error:
            raise Unreadable(f"damaged in the archive ({reason(error)})") from error

    def tree(self) -> Tree:
        name = self.path.name
        suffix = next(suffix for suffix in _SUFFIXES if name.lower().endswith(suffix))
        tree = Tree(escape(str(self.path)), name[: -len(suffix)])
        images = {}
        is_project = any(member.name == "manifest.json" for member in self.members)
        for member in self.members:
            parts = tuple(part for part in member.name.split("/") if part not in ("", ".", ".."))
            if is_project and _TEACHABLE in member.name:
                parts = member.name.rpartition(_TEACHABLE)[::2]
            if parts[-1:] == (MARK,):
                tree.marks[parts[:-1]] = partial(self.read, member, MAX_MARK_BYTES)
            if not parts or any(map(is_ignored, parts)):
                continue
            source = tree.path + SEPARATOR + escape("/".join(parts))
            if member.name.endswith("/"):
                tree.folders.add(parts)
            elif member.read is None:
                tree.warnings.append(f"{source} links to no file in the archive and is left out")
            elif named_as_video(parts[-1]):
                tree.videos[parts] = Video(source, partial(self._opened, member))
            elif self._may_be_image(member):
                images[parts] = Entry(parts, source, partial(self.read, member))
            else:
                tree.other_files.append(parts)
                if named_as_list(parts[-1]):
                    tree.lists[parts] = partial(self.read, member)
        tree.images = [images[parts] for parts in sorted(images)]
        return tree

    def _opened(self, member: Member) -> IO[bytes]:
        return io.BytesIO(self.read(member))

    def _may_be_image(self, member: Member) -> bool:
        try:
            return named_as_image(member.name) or starts_as_image(self.read(member, HEAD_BYTES))
        except Unreadable:
            return True
