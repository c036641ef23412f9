"""Receiving a request's body, raw or multipart, as it streams in."""

import contextlib
import dataclasses
import re
from collections.abc import AsyncIterator

import multipart
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from upland.errors import UsageError
from upland.images import Reading
from upland.images.archives import named_as_archive
from upland.images.formats import starts_as_image
from upland.progress import Watcher, progress
from upland.web import limits
from upland.web.upload import Room, Upload

READING = tuple(field.name for field in dataclasses.fields(Reading))
FIELDS = (
    *READING,
    *("label", "folder", "top", "wait", "unknown_rate"),
    *("count", "min_accuracy", "against", "heat_map"),
)
NAMELESS_ARCHIVE = "request body.zip"
SNIFFED_BYTES = 512
_ARCHIVE = re.compile(rb"PK\x03\x04|PK\x05\x06|\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar", re.DOTALL)


@contextlib.asynccontextmanager
async def received(
    request: Request, name: str | None, watcher: Watcher | None = None
) -> AsyncIterator[Upload]:
    """The request's files, until the block ends. `name` is that of a raw body."""
    room: Room = request.app.state.room
    share = room.predictions if request.scope["path"] == "/predict" else None
    with contextlib.closing(Upload(room.memory, share)) as upload:
        with (watcher or Watcher()).watching():
            await _receive(request, name, upload)
        asked = {key: request.query_params[key] for key in READING if key in request.query_params}
        upload.fields = asked | upload.fields
        yield upload


async def _receive(request: Request, name: str | None, upload: Upload) -> None:
    kind, options = multipart.parse_options_header(request.headers.get("content-type", ""))
    try:
        is_form = kind.lower() == "multipart/form-data"
        body = _Form(upload, options.get("boundary")) if is_form else _Raw(upload, name)
        with progress("Receiving", int(request.headers.get("content-length", 0))) as advance:
            async for piece in request.stream():
                if piece and upload.is_in_memory:
                    body.write(piece)
                elif piece:
                    await run_in_threadpool(body.write, piece)
                advance(len(piece))
        body.end()
    except multipart.ParserLimitReached:
        raise _too_long() from None
    except multipart.MultipartError as error:
        raise UsageError(f"the multipart body is malformed ({error}); send it again") from None


class _Raw:
    """One file. It may have no name, so its first bytes say whether it is an archive."""

    def __init__(self, upload: Upload, name: str | None) -> None:
        self._upload, self._name, self._head = upload, name, b""

    def write(self, piece: bytes) -> None:
        if self._upload.files:
            return self._upload.write(piece)
        self._head += piece
        if len(self._head) >= SNIFFED_BYTES:
            self.end()

    def end(self) -> None:
        if self._head and not self._upload.files:
            name = self._name or ""
            is_archive = _ARCHIVE.match(self._head) and not starts_as_image(self._head)
            if is_archive and not named_as_archive(name):
                name = f"{name}.zip" if name else NAMELESS_ARCHIVE
            self._upload.begin(name)
            self._upload.write(self._head)


class _Form:
    """Parts with a file name are files, whatever their field is called."""

    def __init__(self, upload: Upload, boundary: str | None) -> None:
        if not boundary:
            raise UsageError("the Content-Type has no boundary; let the client set that header")
        self._upload, self._text = upload, b""
        self._field: str | None = None
        # Latin-1 keeps the bytes of a name, so that one odd name does not fail the whole request.
        self._parser = multipart.PushMultipartParser(
            boundary, max_header_size=limits.MAX_TEXT_BYTES, header_charset="latin-1"
        )

    def write(self, piece: bytes) -> None:
        for event in self._parser.parse(piece):
            if isinstance(event, multipart.MultipartSegment):
                self._begin_part(event)
            elif self._field is None:
                self._upload.write(bytes(event or b""))
            elif event is None:
                self._upload.fields[self._field] = self._text.decode(errors="surrogateescape")
            else:
                self._text += event
                if len(self._text) > limits.MAX_TEXT_BYTES:
                    raise _too_long()

    def end(self) -> None:
        self._parser.close()

    def _begin_part(self, part: multipart.MultipartSegment) -> None:
        self._field, self._text = None, b""
        if part.filename is not None:
            name = part.filename.encode("latin-1").decode(errors="surrogateescape")
            return self._upload.begin(name)
        self._field = part.name or ""
        if self._field not in FIELDS or self._field in self._upload.fields:
            raise UsageError(
                f"the field {self._field!r} is unknown or repeated; "
                f"give each file a file name, and each of {', '.join(FIELDS)} at most once"
            )


def _too_long() -> HTTPException:
    return HTTPException(413, f"a field or name is over {limits.MAX_TEXT_BYTES} bytes long")
