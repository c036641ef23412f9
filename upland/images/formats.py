"""Which files are images, told from their names and their first bytes."""

import re
import struct
from functools import cache
from importlib import import_module
from io import BytesIO

from PIL import Image, ImageFile

from upland.images import limits
from upland.images.item import Unreadable

HEAD_BYTES = 64

# The only Pillow plug-ins that see a user's bytes. None of them starts another program.
_SIGNATURES = {
    "PIL.JpegImagePlugin.JpegImageFile": rb"\xff\xd8\xff",
    "PIL.PngImagePlugin.PngImageFile": rb"\x89PNG\r\n\x1a\n",
    "PIL.PpmImagePlugin.PpmImageFile": rb"P[1-6]\s+(#|\d+\s+\d)",
    "PIL.WebPImagePlugin.WebPImageFile": rb"RIFF....WEBP",
    "PIL.GifImagePlugin.GifImageFile": rb"GIF8[79]a",
    "PIL.BmpImagePlugin.BmpImageFile": rb"BM.{12}[\x0c-\x7c]\0\0\0",
    "PIL.TiffImagePlugin.TiffImageFile": rb"II[*+]\0|MM\0[*+]",
    "PIL.Jpeg2KImagePlugin.Jpeg2KImageFile": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "PIL.AvifImagePlugin.AvifImageFile": rb"....ftyp(avi[fs]|m[is]f1(....){1,6}avi[fs])",
    "pillow_heif.HeifImageFile": rb"....ftyp(he[iv][cxms]|m[is]f1)",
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
    return _plug_in_name(head) is not None


def open_image(data: bytes) -> ImageFile.ImageFile:
    """Parse the header and check the limits. No pixel is decoded.

    `Image.open` is passed by because its own pixel limit, which is global, is below what
    phones produce.
    """
    limits.check_file_size(len(data))
    name = _plug_in_name(data[:HEAD_BYTES])
    if name is None:
        raise Unreadable("not an image in a supported format" if data else "empty file")
    if data[12:16] == b"IHDR":
        # Opening an animated PNG already allocates its canvas.
        limits.check_pixels(*struct.unpack_from(">II", data, 16))
    image = _plug_in(name)(BytesIO(data))
    limits.check_pixels(*image.size)
    pixels = image.width * image.height
    if image.format == "TIFF" and pixels > (Image.MAX_IMAGE_PIXELS or pixels):
        # This plug-in consults the global limit again when it loads.
        Image.MAX_IMAGE_PIXELS = limits.MAX_PIXELS
    return image


def _plug_in_name(head: bytes) -> str | None:
    return next((name for name, pattern in _PATTERNS.items() if pattern.match(head)), None)


@cache
def _plug_in(name: str) -> type[ImageFile.ImageFile]:
    """Imported on first use, so that start-up pays for no codec."""
    module, _, attribute = name.rpartition(".")
    plug_in: type[ImageFile.ImageFile] = getattr(import_module(module), attribute)
    return plug_in
