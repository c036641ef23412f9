"""A batch's images, still encoded, in pieces of bounded size. Both paths cut them the same way."""

import hashlib
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from upland.examples import DIGEST_BYTES, FRAME_MARK, VIDEO_BYTES
from upland.images.item import Item, Unreadable

CHUNK_IMAGES = 128
CHUNK_BYTES = 8 * 2**20
"""A chunk ends with the image that takes it past this."""

FRAME_START = b"\xff\xd8\xff\xfe\0\x13Upland frame "
"""Of a JPEG with a comment first, which ends with the name of the video that it is from."""

SAMPLE_CHUNKS = 16
"""How much of its first batch a model may look at to prepare its backbone."""

BULK_IMAGES = 256
"""From this many images on, a batch repays compiling the backbone."""


@dataclass(frozen=True)
class Encoded:
    """An image file's bytes, or the `problem` that kept them from being read."""

    source: str
    label: str
    data: bytes = b""
    problem: str = ""
    original: bytes | None = None
    """As in `Item`."""

    @cached_property
    def digest(self) -> bytes:
        return self.original or image_digest(self.data)


Chunk = list[Encoded]


def image_digest(data: bytes) -> bytes:
    """That of a video's frame ends with the video's name, so that its sitting is known."""
    digest = hashlib.sha256(data).digest()[:DIGEST_BYTES]
    if not data.startswith(FRAME_START):
        return digest
    ending = FRAME_MARK + data[len(FRAME_START) : len(FRAME_START) + VIDEO_BYTES].ljust(VIDEO_BYTES)
    return digest[: -len(ending)] + ending


def new_batch_id() -> str:
    return uuid.uuid4().hex


def chunked(items: Iterable[Item]) -> Iterator[Chunk]:
    chunk: Chunk = []
    size = 0
    for item in items:
        try:
            chunk.append(Encoded(item.source, item.label or "", item.read(), "", item.original))
        except Unreadable as problem:
            chunk.append(Encoded(item.source, item.label or "", problem=str(problem)))
        size += len(chunk[-1].data)
        if len(chunk) == CHUNK_IMAGES or size >= CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
