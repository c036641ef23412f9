"""A chunk's pictures as one value, for the time between its extraction and its step."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping

import numpy as np
import safetensors.numpy

from upland.errors import store_error


def pack(pictures: Mapping[str, bytes]) -> bytes:
    return safetensors.numpy.save(
        {k: np.frombuffer(data, np.uint8) for k, data in pictures.items()}
    )


def unpack(data: bytes) -> dict[str, bytes]:
    return {key: array.tobytes() for key, array in safetensors.numpy.load(data).items()}


class Spool:
    """A batch's pictures in a nameless temporary file, since they may not fit in memory."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(2**24)  # noqa: SIM115
        self._sizes: list[int] = []

    def add(self, pictures: Mapping[str, bytes]) -> None:
        try:
            self._sizes.append(self._file.write(pack(pictures)))
            self._file.flush()
        except OSError as error:
            raise store_error(
                error,
                f"cannot hold the batch's pictures in {tempfile.gettempdir()} ({error.strerror}); "
                "set TMPDIR to a disk with more free space",
            ) from None

    def __iter__(self) -> Iterator[dict[str, bytes]]:
        self._file.seek(0)
        return (unpack(self._file.read(size)) for size in self._sizes)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # It would try to flush again.
            self._file.close()
