"""Fetching a public data set's files into the user's cache."""

import hashlib
import tempfile
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import platformdirs

from upland.errors import UplandError
from upland.images import limits
from upland.images.item import reason

TIMEOUT_SECONDS = 30
_REMEDY = "download it yourself and give its folder with --data"


def download(base_url: str, checksums: dict[str, str], data_set: str) -> Path:
    """The folder that holds the named files, each with its published MD5 checksum."""
    folder = Path(platformdirs.user_cache_dir("upland"), "datasets", data_set)
    for name, checksum in checksums.items():
        url, target = base_url + name, folder / name
        try:
            if not (target.is_file() and _md5(target) == checksum):
                _fetch(url, target, checksum)
        except (OSError, HTTPException) as error:
            raise UplandError(f"cannot download {url} ({reason(error)}); {_REMEDY}") from error
    return folder


def _fetch(url: str, target: Path, checksum: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, so that the rename is atomic.
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        partial = Path(scratch, target.name)
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response, partial.open("wb") as file:
            while file.tell() <= limits.MAX_FILE_BYTES and (block := response.read(limits.MIB)):
                file.write(block)
        if _md5(partial) != checksum:
            raise UplandError(f"{url} does not match its published checksum; {_REMEDY}")
        partial.replace(target)


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
