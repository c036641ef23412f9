"""Files that are made for one answer."""

import io
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from fastapi import Depends
from starlette.responses import StreamingResponse

PIECE_BYTES = 2**20


def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="upland-") as folder:
        yield Path(folder)


Scratch = Annotated[Path, Depends(_scratch)]
"""A private folder, until the answer is sent."""


def zipped(folder: Path, name: str) -> StreamingResponse:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(_pieces(folder), headers=headers, media_type="application/zip")


class _Outlet(io.BytesIO):
    """zipfile takes a file with no position for a pipe, and never goes back in it."""

    def tell(self) -> int:
        raise OSError

    def drained(self) -> bytes:
        data = self.getvalue()
        self.truncate(self.seek(0))
        return data


def _pieces(folder: Path) -> Iterator[bytes]:
    """Not compressed, which would gain nothing on images."""
    with zipfile.ZipFile(outlet := _Outlet(), "w") as archive:
        for path in sorted(filter(Path.is_file, folder.rglob("*"))):
            member = zipfile.ZipInfo.from_file(path, path.relative_to(folder))
            with path.open("rb") as file, archive.open(member, "w") as target:
                while piece := file.read(PIECE_BYTES):
                    target.write(piece)
                    yield outlet.drained()
    yield outlet.drained()
