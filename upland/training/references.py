"""From the images that a user names in a correction, to references that the model can look up."""

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from upland.errors import UsageError
from upland.images import Item, Unreadable
from upland.images.chunks import image_digest
from upland.images.inputs import Images, Labels, spelled_out, unlabelled
from upland.images.lookup import FileLookup
from upland.images.names import class_name, escape
from upland.images.scanner import NoImages
from upland.images.tables import Row, Table, is_table
from upland.storage.history import History
from upland.training.commands import ID_PATTERN, ImageRef
from upland.training.writer import exemplars_among


def references(images: Images) -> tuple[tuple[ImageRef, ...], dict[bytes, Item]]:
    """The references, and by digest those of the images that can still be read."""
    images, paths = spelled_out(images)
    found, files = [], []
    items = [] if paths else unlabelled(images).items
    for named, path in zip(images if isinstance(images, list) else [images], paths, strict=False):
        if os.path.isdir(path):  # noqa: PTH112 (Path's raises on an overlong name)
            with contextlib.suppress(NoImages):
                items += unlabelled(path).items
                continue
        # A path that leads through a file names something in an archive.
        elif os.path.exists(path) or any(map(os.path.isfile, path.parents)):  # noqa: PTH110
            files.append(path)
            continue
        is_id = re.fullmatch(ID_PATTERN, os.fspath(named))
        found.append(ImageRef(source=path.name, digest=path.name) if is_id else _by_path(path))
    readable = {}
    for item in items + unlabelled(files).items:
        try:
            readable[digest := image_digest(item.read())] = item
            found.append(ImageRef(source=item.source, digest=digest.hex()))
        except Unreadable:
            found.append(ImageRef(source=item.source))
    if not found:
        raise UsageError("the list of images is empty; give at least one")
    return tuple(found), readable


def relabellings(
    images: Images, labels: Labels
) -> tuple[tuple[ImageRef, ...], dict[bytes, Item], list[str]]:
    """The same, each with its right label; and warnings. Without `labels`, CSV lists give them."""
    (images, paths), warnings = spelled_out(images), list[str]()
    groups: dict[str, Any] = {}
    if isinstance(labels, str):
        groups[labels] = images
    else:
        if labels is None:
            images, labels, warnings = _listed(paths)
        if not isinstance(images, list) or len(images) != len(labels) or not images:
            raise UsageError(f"there are {len(labels)} labels; give a list of as many images")
        for image, label in zip(images, labels, strict=True):
            groups.setdefault(str(label), []).append(image)
    found, readable = [], dict[bytes, Item]()
    for label, group in groups.items():
        own, items = references(group)
        found += [image.model_copy(update={"label": class_name(label)}) for image in own]
        readable |= {d: replace(item, label=class_name(label)) for d, item in items.items()}
    return tuple(found), readable, warnings


def without_features(history: History, items: Mapping[bytes, Item]) -> list[Item]:
    """Those of the images, given by digest, that a bounded memory may have dropped."""
    if not history.current.classes or history.current.settings.memory is None:
        return []
    held = exemplars_among(history, [digest.hex() for digest in items])
    return [item for digest, item in items.items() if digest.hex() not in held]


def _listed(tables: list[Path]) -> tuple[list[str], list[str | None], list[str]]:
    if not tables or not all(map(is_table, tables)):
        raise UsageError("the images have no new label; give --label, or a CSV list of path,label")
    rows, warnings = list[Row](), list[str]()
    for table in tables:
        more, doubts = Table.at(table).rows(FileLookup(table.parent).find, with_labels=True)
        rows, warnings = rows + more, warnings + doubts
    if not rows:
        raise UsageError(warnings[0])
    names = [row.name if re.fullmatch(ID_PATTERN, row.name) else row.path for row in rows]
    return names, [row.label for row in rows], warnings


def _by_path(path: Path) -> ImageRef:
    """A file or folder that is gone, or emptied, stands for what was learned from it."""
    return ImageRef(source=escape(str(path)))
