"""Forgetting, renaming and relabelling, as plans for a step."""

import collections
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upland.errors import UsageError
from upland.examples import Edit, Examples, Positions, as_bytes, as_digests
from upland.images import class_name
from upland.images.archives import SEPARATOR
from upland.storage.version import Version
from upland.training.commands import Forget, ImageRef, Relabel, Rename
from upland.training.plan import Plan, is_path, refuse_near_twins, with_sources
from upland.wording import counted

Place = tuple[str, int]
"""An example's class and row."""


def plan_forgetting(version: Version, command: Forget) -> Plan:
    only = None if command.label is None else class_name(command.label)
    images = None if only is None else version.members(only).images
    if command.images:
        rows = _by_class(itertools.chain(*locate(version, command.images, only)))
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
    labels: dict[bytes, str] = {}
    leaving = []
    seen: dict[Place, list[str]] = collections.defaultdict(list)
    digests = functools.cache(lambda name: as_bytes(version.classes[name].digests))
    for image, places in zip(command.images, locate(version, command.images), strict=True):
        label = class_name(image.label or command.label or "")
        for name, row in places:
            if (first := labels.setdefault(digests(name)[row], label)) != label:
                raise UsageError(
                    f"{image.source} is to become both {first!r} and {label!r}; give it one label"
                )
            leaving += [(name, row)] * (name != label)
            if is_path(image.source) and image.digest == digests(name)[row].hex():
                seen[name, row].append(image.source)
    refuse_near_twins(version.classes, sorted(set(labels.values())))
    start, rows = with_sources(version, seen), _by_class(leaving)
    if not rows and start is not version:
        return Plan(start)
    if not rows:
        first, label = command.images[0].source, next(iter(labels.values()))
        raise UsageError(f"{first} is already labelled {label!r}; give another label")
    placed = {d for d, name, _ in version.find(as_digests(labels)) if name == labels[d]}
    moving, moved = collections.defaultdict(list), set()
    for name, own in rows.items():
        examples = start.classes[name].load().select(own)
        each = as_bytes(examples.digests), examples.sources, examples.features
        for digest, sources, features in itertools.zip_longest(*each):
            moved.add(digest)
            if digest in placed:
                continue
            if features is None and (features := extracted.get(digest)) is None:
                raise UsageError(
                    f"the memory has dropped the features of {sources[0]}; "
                    "give the image's file, or `upland forget` it"
                )
            placed.add(digest)
            moving[labels[digest]].append((digest, sources, features))
    edit = Edit(removed=rows, added={k: Examples.of(each) for k, each in sorted(moving.items())})
    label, *others = {labels[digest] for digest in moved}
    change = f"relabelled {counted(len(moved), 'image')}" + f" as {label}" * (not others)
    return Plan(start, change, edit, {"learned": len(moved)})


def locate(
    version: Version, images: Sequence[ImageRef], only: str | None = None
) -> list[list[Place]]:
    """The examples of each of these images, in any class or `only` in one.

    Those whose content is not known are found by path: the file may be gone, or edited since.
    """
    places: dict[str, list[Place]] = collections.defaultdict(list)
    digests = as_digests(bytes.fromhex(image.digest) for image in images if image.digest)
    for digest, name, row in version.find(digests):
        if only in (None, name):
            places[digest.hex()].append((name, row))
    unknown = (image.source for image in images if image.digest not in places)
    if paths := {as_path(source) for source in unknown if is_path(source)}:
        for name in version.classes if only is None else [only]:
            for row, sources in enumerate(version.classes[name].sources):
                for parts in (as_path(source).split("/") for source in sources):
                    for path in paths.intersection(itertools.accumulate(parts, "{}/{}".format)):
                        places[path].append((name, row))
    found = [places.get(i.digest or "") or places.get(as_path(i.source), []) for i in images]
    for image in (image for image, own in zip(images, found, strict=True) if not own):
        within = "" if only is None else f" as {only!r}"
        raise UsageError(f"the model has not learned {image.source}{within}; check the path")
    return found


def as_path(source: str) -> str:
    """An archive counts as a folder."""
    return source.replace(SEPARATOR, "/")


def _by_class(places: Iterable[Place]) -> dict[str, Positions]:
    rows = collections.defaultdict(set)
    for name, row in places:
        rows[name].add(row)
    return {name: np.array(sorted(own), np.intp) for name, own in rows.items()}
