"""Small images, folders and archives whose right reading is known."""

import io
import tarfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image


def picture(height=24, width=32):
    """Smooth enough for lossy formats, and different under every turn and flip."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    return (np.stack([x, y, 1 - x * y], axis=2) * 255).round().astype(np.uint8)


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        file, format, **options
    )
    return file.getvalue()


def png(shade=0):
    return encoded(np.full((4, 4, 3), shade, np.uint8))


def distance(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(float) - second).mean()


def contents(files):
    """A list of names stands for images that all differ."""
    return files if isinstance(files, dict) else {name: png(n) for n, name in enumerate(files)}


def folder(root, files):
    for name, data in contents(files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            (root / name).mkdir()
        else:
            (root / name).write_bytes(data)
    return root


def pack(path, files):
    """A zip, a tar or a plain folder, according to the path's suffix."""
    if not path.suffix:
        return folder(path, files)
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in contents(files).items():
                archive.writestr(name, b"" if name.endswith("/") else data)
        return path
    with tarfile.open(path, "w" if path.suffix == ".tar" else f"w:{path.suffix[1:]}") as archive:
        for name, data in contents(files).items():
            member = tarfile.TarInfo(name)
            if name.endswith("/"):
                member.type = tarfile.DIRTYPE
            else:
                member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def pairs(listing):
    return [(item.label, Path(item.source.split("::")[-1]).name) for item in listing.items]
