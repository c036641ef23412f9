"""Forgetting, renaming and relabelling, as plans for a step."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upland.errors import UsageError
from upland.examples import Edit, Examples, Positions, as_bytes, as_digests
from upland.images import class_name
from upland.images.archives import SEPARATOR
from upland.storage.version import Version
from upland.training.commands import Forget, ImageRef, Relabel, Rename
from upland.training.plan import Plan, refuse_near_twins, with_sources
from upland.wording import counted

Rows = dict[str, Positions]


def plan_forgetting(version: Version, command: Forget) -> Plan:
    only = None if command.label is None else class_name(command.label)
    images = None if only is None else version.members(only).images
    if command.images:
        rows, _ = locate(version, command.images, only)
    elif only is not None and images:
        rows = {only: np.arange(images)}
    else:
        raise UsageError("nothing to forget; name a class or some images")
    digests = [
        d for name, own in rows.items() for d in as_bytes(version.classes[name].digests[own])
    ]
    change = f"forgot {counted(len(digests), 'image') if command.images else only}"
    return Plan(version, change, Edit(removed=rows), {"forgotten": len(digests)}, digests)


def plan_renaming(version: Version, command: Rename) -> Plan:
    old, new = class_name(command.old), class_name(command.new)
    members = version.members(old)
    if new != old and new in version.classes:
        shared = sorted(
            row for _, name, row in version.find(version.classes[new].digests) if name == old
        )
        edit = Edit(removed={old: np.array(shared)} if shared else {}, merged=(old, new))
        return Plan(version, f"merged {old} into {new}", edit)
    refuse_near_twins((name for name in version.classes if name != old), [new])
    classes = {new if name == old else name: each for name, each in version.classes.items()}
    return Plan(replace(version, classes=classes | {new: members}), f"renamed {old} to {new}")


def plan_relabelling(
    version: Version, command: Relabel, extracted: Mapping[bytes, NDArray[Any]]
) -> Plan:
    """`extracted` has features for images whose own a bounded memory has dropped."""
    label = class_name(command.label)
    refuse_near_twins(version.classes, [label])
    rows, seen = locate(version, command.images)
    start, staying = with_sources(version, seen), rows.pop(label, None)
    if not rows and start is version:
        first = command.images[0].source
        raise UsageError(f"{first} is already labelled {label!r}; give another label")
    if not rows:
        return Plan(start)
    placed = set(() if staying is None else as_bytes(start.classes[label].digests))
    moving, moved = [], set()
    for name, own in rows.items():
        leaving = start.classes[name].load().select(own)
        each = as_bytes(leaving.digests), leaving.sources, leaving.features
        for digest, source, features in itertools.zip_longest(*each):
            moved.add(digest)
            if digest in placed:
                continue
            if features is None and (features := extracted.get(digest)) is None:
                raise UsageError(
                    f"the memory has dropped the features of {source}; "
                    "give the image's file, or `upland forget` it"
                )
            placed.add(digest)
            moving.append((digest, source, features))
    edit = Edit(removed=rows, added={label: Examples.of(moving)} if moving else {})
    change = f"relabelled {counted(len(moved), 'image')} as {label}"
    return Plan(start, change, edit, {"learned": len(moved)})


def locate(
    version: Version, images: Sequence[ImageRef], only: str | None = None
) -> tuple[Rows, list[tuple[str, int, str]]]:
    """The rows of these images, and where those that were known by their content were seen.

    The others are found by path: the file or its folder may be gone, or edited since.
    """
    places: dict[str, list[tuple[str, int]]] = collections.defaultdict(list)
    digests = as_digests(bytes.fromhex(image.digest) for image in images if image.digest)
    for digest, name, row in version.find(digests):
        if only in (None, name):
            places[digest.hex()].append((name, row))
    seen = [
        (*place, image.source) for image in images for place in places.get(image.digest or "", ())
    ]
    unknown = (image.source for image in images if image.digest not in places)
    if paths := {_as_path(source) for source in unknown if PurePath(source).is_absolute()}:
        for name in version.classes if only is None else [only]:
            for row, source in enumerate(version.classes[name].sources):
                folders = itertools.accumulate(_as_path(source).split("/"), "{}/{}".format)
                for path in paths.intersection(folders):
                    places[path].append((name, row))
    rows, within = collections.defaultdict(set), "" if only is None else f" as {only!r}"
    for image in images:
        found = places.get(image.digest or "") or places.get(_as_path(image.source), [])
        for name, row in found:
            rows[name].add(row)
        if not found:
            raise UsageError(f"the model has not learned {image.source}{within}; check the path")
    return {name: np.array(sorted(own), np.intp) for name, own in rows.items()}, seen


def _as_path(source: str) -> str:
    """An archive counts as a folder."""
    return source.replace(SEPARATOR, "/")
