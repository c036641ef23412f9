"""The members of zip and tar files, listed within the limits and readable in any order.

Errors here lack their subject; `Archive` puts the file's name in front.
"""

import bz2
import gzip
import lzma
import os
import posixpath
import shutil
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO, Any, NamedTuple

from upland.errors import UsageError
from upland.images import limits
from upland.images.formats import HEAD_BYTES

_ZIP_ENCRYPTED, _ZIP_UTF8 = 0x1, 0x800
_DEFLATE64, _ZIP_LENGTHS_AT = 9, 26
_DEFLATE64_PIECE_BYTES = 2048  # These can become 60 MB, and the inflater takes no bound.
_PACKERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_TAR_BLOCK_BYTES = 512
_MAX_TAR_HEADER_BYTES = 16 * limits.MIB
_EXTENDED_HEADERS = b"LKxgX"  # GNU's long names and links, and pax's three.
_UNPACK = "give the unpacked folder"


class Member(NamedTuple):
    name: str  # a folder's ends with a slash
    size: int = 0
    read: Callable[[int], bytes] | None = None  # gives the first so many bytes of a file


def zip_members(file: IO[bytes], files: ExitStack, encoding: str | None = None) -> Iterator[Member]:
    archive = files.enter_context(zipfile.ZipFile(file))
    members = archive.infolist()
    _check_limits(len(members), sum(member.file_size for member in members))
    for member in members:
        if member.flag_bits & _ZIP_ENCRYPTED:
            raise UsageError(f"has a password; {_UNPACK}")
        # With other methods, zipfile puts no bound on what a member expands to.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, _DEFLATE64):
            raise UsageError(f"is compressed with a method other than Deflate; {_UNPACK}")
        is_wide = member.compress_type == _DEFLATE64
        read = (
            partial(_read_deflate64, file, member)
            if is_wide
            else partial(_read_zip, archive, member)
        )
        yield Member(_zip_name(member, encoding), member.file_size, read)


def tar_members(file: IO[bytes], files: ExitStack) -> Iterator[Member]:
    start = file.read(6)
    file.seek(0)
    unpack = next((opener for magic, opener in _PACKERS.items() if start.startswith(magic)), None)
    stream = files.enter_context(unpack(file)) if unpack else file
    archive = files.enter_context(tarfile.TarFile(fileobj=stream, tarinfo=_BoundedHeader))
    spool = _Spool(files) if unpack else None
    regular: dict[str, Member] = {}
    links, unpacked, end = [], 0, 0
    for count, member in enumerate(archive, 1):
        unpacked += abs(member.size)
        _check_limits(count, unpacked)
        pieces: Any = member.sparse or [(0, member.size)]
        stored = sum(size for _, size in pieces)
        end = member.offset_data + (stored if member.isfile() else 0)
        if member.isdir():
            yield Member(member.name + "/")
        elif member.issym() or member.islnk():
            links.append(member)
        elif member.isfile():
            read: Callable[[int], bytes] = partial(_read_tar, archive, member)
            if spool:
                fits = member.size <= limits.MAX_FILE_BYTES
                read = spool.keep(read(member.size if fits else HEAD_BYTES))
            regular[posixpath.normpath(member.name)] = Member(member.name, member.size, read)
    _check_end(stream, end)
    yield from regular.values()
    for link in links:
        base = posixpath.dirname(link.name) if link.issym() else ""
        target = regular.get(posixpath.normpath(posixpath.join(base, link.linkname)))
        yield target._replace(name=link.name) if target else Member(link.name)


class _Spool:
    """A compressed tar's members, end to end in one nameless file.

    Seeking back in a compressed stream starts it again, which would make any order but the
    archive's own quadratic. Listing has to decompress everything once in any case.
    """

    def __init__(self, files: ExitStack) -> None:
        self._file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._room = shutil.disk_usage(tempfile.gettempdir()).free // 2

    def keep(self, data: bytes) -> Callable[[int], bytes]:
        start = self._file.tell()
        if start + len(data) > self._room:
            raise UsageError(
                f"would fill {tempfile.gettempdir()}; set TMPDIR to a larger disk, or {_UNPACK}"
            )
        return partial(self._read, start, self._file.write(data))

    def _read(self, start: int, size: int, count: int) -> bytes:
        self._file.seek(start)
        return self._file.read(min(size, count))


class _BoundedHeader(tarfile.TarInfo):
    """tarfile reads an extended header whole, whatever size it claims."""

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        if self.type in _EXTENDED_HEADERS and not 0 <= self.size <= _MAX_TAR_HEADER_BYTES:
            raise ValueError(f"a header of {self.size:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def _check_limits(members: int, unpacked: int) -> None:
    if members > limits.MAX_ARCHIVE_MEMBERS:
        raise UsageError(f"has over {limits.MAX_ARCHIVE_MEMBERS:,} members; {_UNPACK}")
    if unpacked > limits.MAX_ARCHIVE_BYTES:
        raise UsageError(f"holds over {limits.MAX_ARCHIVE_BYTES // limits.GIB} GiB; {_UNPACK}")


def _check_end(stream: IO[bytes], end: int) -> None:
    """tarfile takes a damaged header for the end. Reading on also reaches gzip's checksum."""
    stream.seek(end + -end % _TAR_BLOCK_BYTES)
    if not stream.read(limits.MIB).startswith(bytes(_TAR_BLOCK_BYTES)):
        raise EOFError("it ends early")


def _zip_name(member: zipfile.ZipInfo, encoding: str | None) -> str:
    name = member.filename
    # zipfile has put the name of the Unicode field in place of the original, if there is one.
    if not (member.flag_bits & _ZIP_UTF8 or name.isascii() or name != member.orig_filename):
        name = _decoded_name(name.encode("cp437"), encoding)
    # PowerShell writes backslashes.
    return name.replace("\\", "/")


def _decoded_name(name: bytes, encoding: str | None) -> str:
    """macOS and Info-ZIP write UTF-8 without setting the flag that says so."""
    try:
        return name.decode(encoding or "utf-8")
    except UnicodeError:
        problem = (
            f"that are not {encoding}"
            if encoding
            else "in a Windows code page, and does not say which"
        )
        raise UsageError(
            f"has names {problem}; give --zip-encoding, such as cp850 for Western Europe, cp866 "
            "for Russian, gbk, big5, cp932 for Japanese or cp949 for Korean"
        ) from None


def _read_deflate64(file: IO[bytes], member: zipfile.ZipInfo, count: int) -> bytes:
    """Windows Explorer packs large zips so, and zipfile cannot read them."""
    import inflate64

    file.seek(member.header_offset + _ZIP_LENGTHS_AT)
    file.seek(sum(struct.unpack("<HH", file.read(4))), os.SEEK_CUR)
    inflater, data, left = inflate64.Inflater(), bytearray(), member.compress_size
    wanted = min(count, member.file_size)
    while len(data) < wanted and (piece := file.read(min(left, _DEFLATE64_PIECE_BYTES))):
        data += inflater.inflate(piece)
        left -= len(piece)
    if len(data) < wanted or (wanted == member.file_size and zlib.crc32(data) != member.CRC):
        raise zipfile.BadZipFile("its checksum is wrong")
    return bytes(data[:wanted])


def _read_zip(archive: zipfile.ZipFile, member: zipfile.ZipInfo, count: int) -> bytes:
    with archive.open(member) as file:
        return file.read(count)


def _read_tar(archive: tarfile.TarFile, member: tarfile.TarInfo, count: int) -> bytes:
    file, data = archive.extractfile(member), bytearray()
    assert file
    while piece := file.read(min(count - len(data), limits.MIB)):
        data += piece
    return bytes(data)
