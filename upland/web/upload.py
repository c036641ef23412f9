"""The files of one request, in memory while they are small and on disk from then on."""

import shutil
import tempfile
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pydantic import TypeAdapter
from starlette.exceptions import HTTPException

from upland.errors import UsageError
from upland.images.archives import named_as_archive
from upland.images.formats import HEAD_BYTES
from upland.images.limits import GIB, check_file_size
from upland.images.tree import Parts, is_ignored
from upland.web import limits

DISK_RESERVE_BYTES = GIB // 4
"""The model may be on the same disk as the uploads."""


@dataclass(slots=True)
class File:
    parts: Parts
    """The name that the client gave. It is only ever text, never a path on this machine."""
    start: int
    size: int = 0
    archive: Path | None = None


class Upload:
    """Images lie end to end in one nameless file, so that their number costs no descriptors."""

    def __init__(self) -> None:
        self.files: list[File] = []
        self.fields: dict[str, str] = {}
        self.size = self.archives = 0
        self._held, self._reading = ExitStack(), threading.Lock()
        self._spool = tempfile.SpooledTemporaryFile(limits.MEMORY_BYTES)  # noqa: SIM115
        self._held.callback(self._spool.close)
        self._sink: IO[bytes] = self._spool

    @property
    def is_in_memory(self) -> bool:
        return self.size <= limits.MEMORY_BYTES and not self.archives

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
            # Zip and tar are told apart by content, so one suffix does for all.
            kept = tempfile.NamedTemporaryFile(prefix="upland-", suffix=".zip")  # noqa: SIM115
            self._sink, file.archive = self._held.enter_context(kept), Path(kept.name)

    def write(self, data: bytes) -> None:
        before, self.size = self.size, self.size + len(data)
        now_and_then = before // limits.MEMORY_BYTES != self.size // limits.MEMORY_BYTES
        if now_and_then and shutil.disk_usage(tempfile.gettempdir()).free < DISK_RESERVE_BYTES:
            raise HTTPException(507, "the server has no room for the upload; send it in parts")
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

    def head(self, file: File) -> bytes:
        return self._read(file.start, min(file.size, HEAD_BYTES))

    def read(self, file: File) -> bytes:
        check_file_size(file.size)
        return self._read(file.start, file.size)

    def close(self) -> None:
        self._held.close()

    def _read(self, start: int, count: int) -> bytes:
        with self._reading:
            self._spool.seek(start)
            return self._spool.read(count)


def _parts(name: str) -> Parts:
    """Never absolute, or `rebuild` would look for the image among this machine's files."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    has_drive = len(parts) > 1 and len(parts[0]) == 2 and parts[0][1] == ":"
    return tuple(parts[has_drive:])
