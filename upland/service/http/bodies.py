"""Receiving a request's body, raw or multipart, as it streams in."""

import contextlib
import re
from collections.abc import AsyncIterator

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from upland.errors import UplandError
from upland.images.archives import named_as_archive
from upland.images.formats import starts_as_image
from upland.service.http import limits
from upland.service.http.upload import Upload

FIELDS = ("label", "folder", "top", "wait")
NAMELESS_ARCHIVE = "request body.zip"
SNIFFED_BYTES = 512
_ARCHIVE = re.compile(rb"PK\x03\x04|PK\x05\x06|\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar", re.DOTALL)
_PARAMETER = re.compile(rb';\s*(name|filename)=(?:"((?:\\"(?!\s*(?:;|$))|[^"])*)"|([^;\s]*))', re.I)


@contextlib.asynccontextmanager
async def received(request: Request, name: str | None) -> AsyncIterator[Upload]:
    """The request's files, until the block ends. `name` is that of a raw body."""
    kind, options = parse_options_header(request.headers.get("content-type"))
    with contextlib.closing(Upload()) as upload:
        try:
            is_form = kind.lower() == b"multipart/form-data"
            body = _Form(upload, options.get(b"boundary")) if is_form else _Raw(upload, name)
            async for piece in request.stream():
                if upload.is_in_memory:
                    body.write(piece)
                else:
                    await run_in_threadpool(body.write, piece)
            body.end()
        except FormParserError as error:
            raise UplandError(f"the multipart body is malformed ({error}); send it again") from None
        yield upload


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

    def __init__(self, upload: Upload, boundary: bytes | None) -> None:
        if not boundary:
            raise UplandError("the Content-Type has no boundary; let the client set that header")
        self._upload, self._has_ended = upload, False
        self._text, self._disposition = b"", b""
        self._field: str | None = None
        self._parser = MultipartParser(
            boundary,
            {
                "on_header_field": self._add_text,
                "on_header_value": self._add_text,
                "on_header_end": self._end_header,
                "on_headers_finished": self._begin_part,
                "on_part_data": self._add_data,
                "on_part_end": self._end_part,
                "on_end": lambda: setattr(self, "_has_ended", True),
            },
        )

    def write(self, piece: bytes) -> None:
        self._parser.write(piece)

    def end(self) -> None:
        if not self._has_ended:
            raise UplandError("the multipart body ends early; send it again")

    def _add_text(self, data: bytes, start: int, end: int) -> None:
        self._text += data[start:end]
        if len(self._text) > limits.MAX_TEXT_BYTES:
            raise HTTPException(413, f"a field or name is over {limits.MAX_TEXT_BYTES} bytes long")

    def _end_header(self) -> None:
        if self._text.lower().startswith(b"content-disposition"):
            self._disposition = self._text
        self._text = b""

    def _begin_part(self) -> None:
        # The library's own parser takes backslashes for escapes, and drops folders from names.
        found = {k.lower(): a or b for k, a, b in _PARAMETER.findall(self._disposition)}
        self._disposition, self._field = b"", None
        if b"filename" in found:
            name = found[b"filename"].replace(b"%22", b'"').replace(b'\\"', b'"')
            return self._upload.begin(name.decode(errors="surrogateescape"))
        self._field = found.get(b"name", b"").decode(errors="replace")
        if self._field not in FIELDS or self._field in self._upload.fields:
            raise UplandError(
                f"the field {self._field!r} is unknown or repeated; "
                f"give each file a file name, and each of {', '.join(FIELDS)} at most once"
            )

    def _add_data(self, data: bytes, start: int, end: int) -> None:
        if self._field is None:
            self._upload.write(data[start:end])
        else:
            self._add_text(data, start, end)

    def _end_part(self) -> None:
        if self._field is not None:
            self._upload.fields[self._field] = self._text.decode(errors="surrogateescape")
        self._text = b""
