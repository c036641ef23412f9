"""Which files are images, told from their names and their first bytes."""

import re
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

from PIL import Image, ImageFile

from upland.images import limits
from upland.images.item import Unreadable

HEAD_BYTES = 64

# The only Pillow plug-ins that see a user's bytes. None of them starts another program.
_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "PPM": rb"P[1-6]\s+(#|\d+\s+\d)",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "JPEG2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1(....){1,6}avi[fs])",
    "HEIF": rb"....ftyp(he[iv][cxms]|m[is]f1)",
}
_PATTERNS = {name: re.compile(signature, re.DOTALL) for name, signature in _SIGNATURES.items()}

_READ = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".heic", ".heif", ".hif", ".avif", ".jp2", ".j2k"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
)
# Users count these as images too, so they are named as skipped instead of passed over.
_NOT_READ = (
    *(".jxl", ".svg", ".eps", ".psd", ".tga", ".exr", ".dcm"),
    *(".cr2", ".cr3", ".orf", ".raf", ".rw2"),
)
_SUFFIXES = _READ + _NOT_READ


def named_as_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def starts_as_image(head: bytes) -> bool:
    return format_of(head) is not None


def format_of(data: bytes) -> str | None:
    """Pillow's name for the format that `data` starts as."""
    head = data[:HEAD_BYTES]
    return next((name for name, pattern in _PATTERNS.items() if pattern.match(head)), None)


@contextmanager
def open_image(data: bytes) -> Iterator[ImageFile.ImageFile]:
    """Parse the header and check the limits. Pixels can be decoded until the block ends."""
    limits.check_file_size(len(data))
    if (name := format_of(data)) is None:
        raise Unreadable("not an image in a supported format" if data else "empty file")
    if name == "HEIF":
        import pillow_heif

        pillow_heif.register_heif_opener()
    if data[12:16] == b"IHDR":
        # Opening an animated PNG already allocates its canvas.
        limits.check_pixels(*struct.unpack_from(">II", data, 16))
    with _OUR_PIXEL_LIMIT:
        image = Image.open(BytesIO(data), formats=[name])
        limits.check_pixels(*image.size)
        yield image


class _PixelLimit:
    """Pillow's limit is global, and below what phones produce. Ours holds while we decode."""

    def __init__(self) -> None:
        self._lock, self._decoding = threading.Lock(), 0
        self._theirs: int | None = None

    def __enter__(self) -> None:
        with self._lock:
            if not self._decoding:
                self._theirs = Image.MAX_IMAGE_PIXELS
                Image.MAX_IMAGE_PIXELS = self._theirs and max(self._theirs, limits.MAX_PIXELS)
            self._decoding += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._decoding -= 1
            if not self._decoding:
                Image.MAX_IMAGE_PIXELS = self._theirs


_OUR_PIXEL_LIMIT = _PixelLimit()
