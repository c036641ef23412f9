"""Files that Pillow refuses though all of their pixels are there."""

import re
import struct
from collections.abc import Iterator

_PNG_START, _PNG_END = 8, b"\0\0\0\0IEND\xaeB`\x82"
_PNG_PICTURE = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_PNG_HELPFUL = (b"eXIf", b"iCCP")
_JPEG_END = b"\xff\xd9"
_JPEG_FILLERS = (b"\0" * 256, b"\xfe\xdb" * 128)


def mended(data: bytes, format: str | None) -> Iterator[tuple[bytes, ...]]:
    """Ways to put the file right. One holds if all of its files decode to the same pixels."""
    if format == "PNG":
        yield (_only(data, _PNG_PICTURE + _PNG_HELPFUL),)
        yield (_only(data, _PNG_PICTURE),)
    elif format == "JPEG" and not data.endswith(_JPEG_END) and _has_all_scans(data):
        # If the filler makes a difference, it stood in for pixels that are lost.
        yield tuple(data + filler + _JPEG_END for filler in _JPEG_FILLERS)


def _has_all_scans(data: bytes) -> bool:
    """A progressive JPEG that ends between two scans decodes, but is blurred."""
    if (frame := data.rfind(b"\xff\xc2")) <= data.rfind(b"\xff\xc0"):
        return True
    coefficients = 0
    for scan in re.finditer(
        rb"\xff\xda\0.(?:\x01..|\x02.{4}|\x03.{6}|\x04.{8})(...)", data[frame:], re.DOTALL
    ):
        first, last, bits = scan[1]
        coefficients += scan[0][4] * (last - first + 1) * (bits & 15 == 0)
    return coefficients >= 64 * sum(data[frame + 9 : frame + 10]) > 0


def _only(data: bytes, kinds: tuple[bytes, ...]) -> bytes:
    kept, start = bytearray(data[:_PNG_START]), _PNG_START
    while start + 8 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, start)
        if kind in kinds:
            if start + size + 8 > len(data):
                return b""
            kept += data[start : start + size + 12]
        start += size + 12
    return bytes(kept + _PNG_END)
