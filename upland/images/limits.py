"""How large an input may be. Each limit is checked before the memory is spent."""

from upland.images.item import Unreadable

MIB = 2**20
GIB = 2**30

MAX_PIXELS = 268_435_456  # 16,384 squared; a 200-megapixel phone gives 16,320 by 12,240
MAX_FILE_BYTES = 256 * MIB  # an image travels as one Redis value
MAX_SAMPLE_BYTES = 2 * GIB  # a deep image's bands, decoded
MAX_VIDEO_PIXELS = 8192 * 8192
MAX_VIDEO_FRAMES = 10_000  # that are kept of one video
MAX_ARCHIVE_BYTES = 256 * GIB  # unpacked
MAX_ARCHIVE_MEMBERS = 2_000_000
MAX_CSV_BYTES = 128 * MIB
MAX_CLASS_NAME_CHARACTERS = 255


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Unreadable(f"{size:,} bytes is over the limit of {MAX_FILE_BYTES // MIB} MiB")


def check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Unreadable(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")


def check_samples(size: int) -> None:
    if size > MAX_SAMPLE_BYTES:
        raise Unreadable(f"its samples are over the limit of {MAX_SAMPLE_BYTES // GIB} GiB")
