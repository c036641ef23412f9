"""The files of one request, in memory while they are small and on disk from then on."""

import io
import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from pydantic import TypeAdapter
from starlette.exceptions import HTTPException

from upland.errors import TransientError, UsageError
from upland.images.archives import named_as_archive
from upland.images.limits import GIB, check_file_size
from upland.images.tree import Parts, is_ignored
from upland.web import limits

DISK_RESERVE_BYTES = GIB // 4
"""The model may be on the same disk as the uploads."""


class Allowance:
    """Bytes that uploads share. They count as they arrive, so a silent client reserves none."""

    def __init__(self, limit: int) -> None:
        self.taken, self._limit, self._lock = 0, limit, threading.Lock()

    def take(self, count: int) -> bool:
        with self._lock:
            if fits := self.taken + count <= self._limit:
                self.taken += count
            return fits

    def give_back(self, count: int) -> None:
        with self._lock:
            self.taken -= count


@dataclass(frozen=True)
class Room:
    """What one server has for uploads."""

    memory: Allowance = field(default_factory=lambda: Allowance(limits.ALL_MEMORY_BYTES))
    predictions: Allowance = field(default_factory=lambda: Allowance(limits.ALL_PREDICTION_BYTES))


@dataclass(slots=True)
class File:
    parts: Parts
    """The name that the client gave. It is only ever text, never a path on this machine."""
    start: int
    size: int = 0
    archive: Path | None = None


class Upload:
    """Images lie end to end in one nameless file, so that their number costs no descriptors."""

    def __init__(self, memory: Allowance, share: Allowance | None = None) -> None:
        """All of it counts towards `share`, and what is in memory towards `memory` too."""
        self.files: list[File] = []
        self.fields: dict[str, str] = {}
        self.size = self.archives = self._in_memory = 0
        self.is_in_memory = True
        self._memory, self._share = memory, share
        self._held, self._reading = ExitStack(), threading.Lock()
        self._spool = tempfile.SpooledTemporaryFile()  # noqa: SIM115
        self._held.callback(self._spool.close)
        self._sink: IO[bytes] = self._spool

    def move_to_disk(self) -> None:
        if self.is_in_memory:
            _check_disk()
            self._spool.rollover()
            self._memory.give_back(self._in_memory)
            self.is_in_memory, self._in_memory = False, 0

    def begin(self, name: str) -> None:
        """Start the next file."""
        if len(self.files) == limits.MAX_FILES:
            raise HTTPException(413, f"the request has over {limits.MAX_FILES:,} files; send a zip")
        parts = _parts(name) or (f"image {len(self.files)}",)
        self.files.append(file := File(parts, self._spool.tell()))
        self._sink = self._spool
        # As in `learn`, an archive inside a folder is not opened.
        if len(parts) == 1 and named_as_archive(parts[0]) and not is_ignored(parts[0]):
            if self.archives == limits.MAX_ARCHIVES:
                raise HTTPException(
                    413, f"the request has over {limits.MAX_ARCHIVES} archives; send it in parts"
                )
            self.archives += 1
            self.move_to_disk()
            # Zip and tar are told apart by content, so one suffix does for all.
            kept = tempfile.NamedTemporaryFile(prefix="upland-", suffix=".zip")  # noqa: SIM115
            self._sink, file.archive = self._held.enter_context(kept), Path(kept.name)

    def write(self, data: bytes) -> None:
        if self._share and not self._share.take(len(data)):
            raise TransientError("too many images are waiting for an answer; send these later")
        before, self.size = self.size, self.size + len(data)
        if self.is_in_memory and self.size <= limits.MEMORY_BYTES and self._memory.take(len(data)):
            self._in_memory = self.size
        else:
            self.move_to_disk()
        if before // limits.MEMORY_BYTES != self.size // limits.MEMORY_BYTES:
            _check_disk()
        self.files[-1].size += self._sink.write(data)
        if self._sink is not self._spool:
            self._sink.flush()

    def field[Value: (float, int, bool)](self, name: str, default: Value) -> Value:
        """A form field, of the type that its default has."""
        if (text := self.fields.get(name)) is None:
            return default
        try:
            return TypeAdapter(type(default)).validate_python(text)
        except ValueError:
            raise UsageError(f"{name}={text!r} is not valid; give one such as {default}") from None

    def read(self, file: File, count: int | None = None) -> bytes:
        """A whole file within the size limit, or its first `count` bytes."""
        if count is None:
            check_file_size(file.size)
        return self._read(file.start, file.size if count is None else min(count, file.size))

    def open(self, file: File) -> IO[bytes]:
        return io.BufferedReader(
            _Part(lambda at, count: self._read(file.start + at, count), file.size)
        )

    def kept(self) -> ExitStack:
        """Leaves the files open, on disk, until what this gives is closed.

        Archives have been opened by now, and lose their names, so that a crash leaves none behind.
        """
        self.move_to_disk()
        for archive in filter(None, (file.archive for file in self.files)):
            archive.unlink()
        return self._held.pop_all()

    def close(self) -> None:
        if self._share:
            self._share.give_back(self.size)
        self._memory.give_back(self._in_memory)
        with suppress(OSError):  # On a full disk, a file fails again as it closes.
            self._held.close()

    def _read(self, start: int, count: int) -> bytes:
        with self._reading:
            self._spool.seek(start)
            return self._spool.read(count)


class _Part(io.RawIOBase):
    """One file of an upload, for a video that is too large to read whole."""

    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size, self._place = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = max(0, offset + (0, self._place, self._size)[whence])
        return self._place

    def readinto(self, buffer: Any) -> int:
        data = self._read(self._place, max(0, min(len(buffer), self._size - self._place)))
        buffer[: len(data)] = data
        self._place += len(data)
        return len(data)


def _check_disk() -> None:
    if shutil.disk_usage(tempfile.gettempdir()).free < DISK_RESERVE_BYTES:
        raise HTTPException(507, "the server has no room for the upload; send it in parts")


def _parts(name: str) -> Parts:
    """Never absolute, or `rebuild` would look for the image among this machine's files."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    has_drive = len(parts) > 1 and len(parts[0]) == 2 and parts[0][1] == ":"
    return tuple(parts[has_drive:])
