"""Forgetting, renaming and relabelling, as changes to a draft."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from upland.errors import UplandError
from upland.images import class_name
from upland.model.chunks import DIGEST_BYTES
from upland.model.classes import Classes, Members, keys, refuse_near_twins
from upland.model.commands import Forget, ImageRef, Relabel, Rename
from upland.model.draft import Draft
from upland.model.wording import counted

Rows = dict[int, NDArray[np.intp]]


@dataclass(frozen=True)
class Outcome:
    change: str
    exact: bool = True
    learned: int = 0
    forgotten: list[bytes] = field(default_factory=list)
    """The digests of the images that were taken out."""


def correct(draft: Draft, command: Forget | Rename | Relabel) -> Outcome:
    match command:
        case Forget():
            return _forget(draft, command)
        case Rename():
            return _rename(draft, class_name(command.old), class_name(command.new))
        case Relabel():
            return _relabel(draft, command.images, class_name(command.label))


def _forget(draft: Draft, command: Forget) -> Outcome:
    classes = draft.classes
    only = None if command.label is None else classes.column(class_name(command.label))
    if command.images:
        rows, change = (
            _locate(classes, command.images, only),
            f"forgot {counted(len(command.images), 'image')}",
        )
    elif only is not None:
        rows, change = {only: np.arange(classes.records[only].images)}, f"forgot {command.label}"
    else:
        raise UplandError("nothing to forget; name a class or some images")
    digests = [
        d for column, r in rows.items() for d in keys(classes.members(column).digests[r]).tolist()
    ]
    return Outcome(change, draft.forget(rows), forgotten=digests)


def _rename(draft: Draft, old: str, new: str) -> Outcome:
    source = draft.classes.column(old)
    if new != old and new in draft.classes.columns:
        return Outcome(f"merged {old} into {new}", draft.merge(source, draft.classes.columns[new]))
    refuse_near_twins([name for name in draft.classes.columns if name != old], [new])
    draft.rename(source, new)
    return Outcome(f"renamed {old} to {new}")


def _relabel(draft: Draft, images: Sequence[ImageRef], label: str) -> Outcome:
    """Images that are no longer exemplars are only removed: there are no features to move."""
    classes = draft.classes
    rows = _locate(classes, images)
    target = classes.columns.get(label)
    placed = set() if target is None else set(keys(classes.members(target).digests).tolist())
    rows = {column: found for column, found in rows.items() if column != target}
    if not rows:
        raise UplandError(f"{images[0].source} is already labelled {label!r}; give another label")
    refuse_near_twins(list(classes.columns), [label])
    moving: Members | None = None
    for column, found in rows.items():
        members = classes.members(column)
        digests = keys(members.digests).tolist()
        fresh = [row for row in found if row < len(members.features) and digests[row] not in placed]
        placed.update(digests[row] for row in fresh)
        part = members.select(np.array(fresh, np.intp))
        moving = part if moving is None else moving.join(part)
    exact = draft.forget(rows)
    if moving:
        draft.learn({label: moving})
    return Outcome(
        f"relabelled {counted(len(images), 'image')} as {label}", exact, learned=len(moving or ())
    )


def _locate(classes: Classes, images: Sequence[ImageRef], only: int | None = None) -> Rows:
    """By content where that is known. Otherwise by path: the file may be gone, or edited since."""
    places: dict[bytes | str, list[tuple[int, int]]] = collections.defaultdict(list)
    digests = [bytes.fromhex(image.digest or "") for image in images]
    wanted = np.frombuffer(b"".join(digests), np.uint8).reshape(-1, DIGEST_BYTES)
    for digest, column, row in classes.find(wanted):
        if only in (None, column):
            places[digest].append((column, row))
    if paths := {
        i.source
        for i, digest in zip(images, digests, strict=True)
        if digest not in places and i.is_file
    }:
        for column in range(len(classes)) if only is None else [only]:
            for row, source in enumerate(classes.sources(column)):
                if source in paths:
                    places[source].append((column, row))
    rows = collections.defaultdict(set)
    for image, digest in zip(images, digests, strict=True):
        if not (found := places.get(digest) or places.get(image.source)):
            within = "" if only is None else f" as {classes.records[only].name!r}"
            raise UplandError(f"the model has not learned {image.source}{within}; check the path")
        for column, row in found:
            rows[column].add(row)
    return {column: np.array(sorted(found), np.intp) for column, found in rows.items()}
