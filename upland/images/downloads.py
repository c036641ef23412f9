"""Fetching a public data set's files into the user's cache."""

from pathlib import Path

import platformdirs

from upland.errors import UsageError
from upland.images.item import reason


def download(base_url: str, checksums: dict[str, str], data_set: str) -> Path:
    """The folder that holds the named files, each with its published MD5 checksum."""
    import pooch  # Slow to import, and most callers bring the files.

    folder = Path(platformdirs.user_cache_dir("upland"), "datasets", data_set)
    for name, checksum in checksums.items():
        try:
            pooch.retrieve(base_url + name, f"md5:{checksum}", name, folder)
        except (OSError, ValueError) as error:
            cause = reason(error) if isinstance(error, OSError) else "it has the wrong checksum"
            raise UsageError(
                f"cannot download {base_url + name} ({cause}); "
                "download it yourself and give its folder with --data"
            ) from error
    return folder
