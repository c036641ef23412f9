"""The IDX files in which MNIST and Fashion-MNIST are published."""

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from upland.errors import UsageError
from upland.images import limits
from upland.images.item import reason

_UNSIGNED_BYTES = 0x08


def read_idx(path: Path, axes: int) -> NDArray[np.uint8]:
    """An array of bytes with that many axes. Browsers unpack .gz files and keep the name."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2)[:2] == b"\x1f\x8b"
            return _parse(gzip.GzipFile(fileobj=file) if packed else file, axes)
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise UsageError(
            f"{path} is not a whole IDX file ({reason(error)}); download it again"
        ) from error


def _parse(file: IO[bytes] | gzip.GzipFile, axes: int) -> NDArray[np.uint8]:
    if file.read(4) != bytes([0, 0, _UNSIGNED_BYTES, axes]):
        raise ValueError("wrong magic number")
    shape = struct.unpack(f">{axes}I", file.read(4 * axes))
    size = math.prod(shape)
    if not 0 < size <= limits.MAX_FILE_BYTES:
        raise ValueError(f"it claims {size:,} bytes")
    data = file.read(size + 1)
    if len(data) != size:
        raise ValueError(f"its length does not fit the shape {shape}")
    return np.frombuffer(data, np.uint8).reshape(shape).copy()
