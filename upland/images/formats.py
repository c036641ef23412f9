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

HEAD_BYTES = 132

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
# These come first: a DICOM file may start like any other. RAW files in TIFF are told apart later.
_OPTIONAL = {
    "DICOM": rb".{128}DICM",
    "RAW": rb"....ftypcrx |IIR[OS]|MMOR|IIU\0|FUJIFILMCCD-RAW|\0MRM|II.{4}HEAPCCDR",
}
_PATTERNS = {n: re.compile(start, re.DOTALL) for n, start in (_OPTIONAL | _SIGNATURES).items()}
_KNOWN = {
    "a JPEG XL image": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "a Photoshop document": rb"8BPS",
    "an OpenEXR image": rb"v/1\x01",
    "a FITS image": rb"SIMPLE  =",
    "a PDF document": rb"%PDF",
    "a PostScript file": rb"%!PS|\xc5\xd0\xd3\xc6",
    "a web page": rb"(?i)\s*<(!doctype html|html)",
    "an SVG drawing or other XML": rb"(\xef\xbb\xbf)?\s*<(svg|\?xml|!--)",
    "an icon": rb"\0\0\x01\0",
    "a video": rb"....ftyp|\x1aE\xdf\xa3|RIFF....AVI ",
    "a pointer of Git LFS to the real file": rb"version https://git-lfs",
}

_READ = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp"),
    *(".tif", ".tiff", ".heic", ".heif", ".hif", ".avif", ".jp2", ".j2k"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".dcm", ".dicom", ".btf", ".lsm"),
    *(".dng", ".nef", ".nrw", ".arw", ".pef", ".srw", ".cr2", ".cr3", ".orf", ".raf", ".rw2"),
)
# Users count these as images too, so they are named as skipped instead of passed over.
_NOT_READ = (".jxl", ".svg", ".eps", ".psd", ".tga", ".exr", ".fits", ".czi", ".nd2", ".lif")
_SUFFIXES = _READ + _NOT_READ
_VIDEOS = (".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mpg", ".wmv")


def named_as_image(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def named_as_video(name: str) -> bool:
    return name.lower().endswith(_VIDEOS)


def starts_as_image(head: bytes) -> bool:
    return format_of(head) is not None


def format_of(data: bytes) -> str | None:
    """Pillow's name for the format that `data` starts as; or DICOM, or RAW."""
    head = data[:HEAD_BYTES]
    return next((name for name, pattern in _PATTERNS.items() if pattern.match(head)), None)


def is_deep_png(data: bytes) -> bool:
    return data[12:16] == b"IHDR" and data[24:25] == b"\x10"


def may_be_deep(data: bytes) -> bool:
    """Whether a model's levels may matter to it."""
    format = format_of(data)
    is_deep_netpbm = format == "PPM" and not re.match(rb"P[14]|P.\s+\d+\s+\d+\s+255\s", data)
    return format in ("TIFF", "DICOM", "JPEG2000") or is_deep_png(data) or is_deep_netpbm


@contextmanager
def open_image(data: bytes) -> Iterator[ImageFile.ImageFile]:
    """Parse the header and check the limits. Pixels can be decoded until the block ends."""
    limits.check_file_size(len(data))
    if (name := format_of(data)) is None or name in _OPTIONAL:
        raise Unreadable(_what_it_is(data[:HEAD_BYTES]))
    if name == "HEIF":
        import pi_heif

        pi_heif.register_heif_opener()
    if data[12:16] == b"IHDR":
        # Opening an animated PNG already allocates its canvas.
        limits.check_pixels(*struct.unpack_from(">II", data, 16))
    with _OUR_PIXEL_LIMIT:
        image = Image.open(BytesIO(data), formats=[name])
        limits.check_pixels(*image.size)
        yield image


def _what_it_is(head: bytes) -> str:
    kind = next((kind for kind, start in _KNOWN.items() if re.match(start, head, re.DOTALL)), None)
    if kind:
        return f"{kind}, not an image that Upland reads; give it as PNG, JPEG or TIFF"
    return "not an image in a supported format; save it as PNG or TIFF" if head else "empty file"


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
