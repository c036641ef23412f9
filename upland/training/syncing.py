"""Making a version match a folder, as a plan for a step.

An example stays as long as one of its sources does, and keeps its label until its file moves.
"""

import collections
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from upland.errors import UsageError
from upland.examples import Edit, Examples, Sources, as_digests
from upland.images import class_name
from upland.storage.version import Version
from upland.training.batches import BOTH_LABELS, Batch, capped
from upland.training.commands import Filed, Sync
from upland.training.plan import (
    Plan,
    as_filed,
    joined_sources,
    refuse_near_twins,
    with_replaced_sources,
)

Labelling = Mapping[str, Sources]
"""One image's labels, each with the sources that supplied it."""


@dataclass(frozen=True)
class Difference:
    start: Version
    """With the new sources, and with the new names of classes whose folders were renamed."""
    leaving: Mapping[str, Sequence[int]]
    arriving: Mapping[str, Mapping[bytes, Sources]]
    exemplars: Mapping[bytes, tuple[str, int]]
    """Where `start` has the features of some of those that arrive."""
    forgotten: Sequence[bytes]
    added: int
    moved: int
    removed: int
    warnings: Sequence[str]

    @property
    def lacking(self) -> set[bytes]:
        """The images that have to be extracted."""
        return {digest for each in self.arriving.values() for digest in each} - set(self.exemplars)


def plan_syncing(version: Version, command: Sync, batch: Batch) -> Plan:
    features = batch.features(version)
    lacking = difference(version, command).lacking
    found = difference(version, command, unreadable=lacking - features.keys())
    if found.lacking - features.keys():
        raise UsageError(f"{command.folder} changed while it was being read; run `sync` again")
    stored = functools.cache(lambda name: found.start.classes[name].exemplars())
    features |= {digest: stored(name)[row] for digest, (name, row) in found.exemplars.items()}
    added = {
        name: Examples.of((digest, sources, features[digest]) for digest, sources in each.items())
        for name, each in sorted(found.arriving.items())
    }
    removed = {name: np.array(sorted(rows), np.intp) for name, rows in found.leaving.items()}
    counts = {"learned": found.added, "moved": found.moved, "forgotten": found.removed}
    change = f"synced: {found.added} added, {found.moved} moved, {found.removed} removed"
    return Plan(
        found.start,
        change if any(counts.values()) else None,
        Edit(removed=removed, added=added) if removed or added else None,
        {**counts, "skipped": batch.skipped, "warnings": found.warnings},
        found.forgotten,
    )


def difference(version: Version, command: Sync, unreadable: Collection[bytes] = ()) -> Difference:
    """The files of `unreadable` images count as what they were before."""
    version = rerooted(as_filed(version), command.folder, command.former)
    if dismissed := set(map(bytes.fromhex, command.dismissed)):
        version = replace(version, dismissed=version.dismissed | dismissed)
    images = {bytes.fromhex(digest): files for digest, files in command.images.items()}
    undecided = {file.source for digest in unreadable for file in images.pop(digest)}
    rows: dict[bytes, dict[str, int]] = {digest: {} for digest in images}
    for digest, name, row in version.find(as_digests(images)):
        rows[digest][name] = row
    sources = functools.cache(lambda name: version.classes[name].sources)
    before = {d: {name: sources(name)[row] for name, row in rows[d].items()} for d in images}
    after = {d: _refiled(before[d], images[d], command.folder, undecided) for d in images}

    moves = [(before[d].keys() - after[d], after[d].keys() - before[d]) for d in images]
    moved = sum(min(len(lost), len(gained)) for lost, gained in moves)
    names = _new_names(version, moves)
    classes = {names.get(name, name): members for name, members in version.classes.items()}
    leaving, warnings = collections.defaultdict(list), []
    exemplars: dict[bytes, tuple[str, int]] = {}
    arriving: dict[str, dict[bytes, Sources]] = collections.defaultdict(dict)
    staying: dict[str, dict[int, Sources]] = collections.defaultdict(dict)
    for digest, labelling in after.items():
        held = {names.get(name, name): row for name, row in rows[digest].items()}
        for name, row in held.items():
            if name not in labelling:
                leaving[name].append(row)
            elif labelling[name] != before[digest].get(name):
                staying[name][row] = labelling[name]
        for name in labelling.keys() - held:
            arriving[name][digest] = labelling[name]
            exemplars.update((digest, at) for at in held.items() if at[1] < classes[at[0]].kept)
        if labelling.keys() - held and len(labelling) > 1:
            (one, these), (other, those), *_ = labelling.items()
            warnings.append(BOTH_LABELS.format(these[0], one, those[0], other))
    left = (name for name, each in classes.items() if len(leaving.get(name, ())) < each.images)
    refuse_near_twins(left, sorted(arriving))
    return Difference(
        with_replaced_sources(replace(version, classes=classes) if names else version, staying),
        leaving,
        arriving,
        exemplars,
        forgotten=[digest for digest in images if before[digest] and not after[digest]],
        added=sum(len(gained) for _, gained in moves) - moved,
        moved=moved,
        removed=sum(len(lost) for lost, _ in moves) - moved,
        warnings=capped(warnings),
    )


def is_inside(source: str, folder: str) -> bool:
    return source.startswith(folder.rstrip("/") + "/")


def moved_along(source: str, folder: str, former: Sequence[str]) -> str:
    """Where a source is, now that its folder has moved from one of its `former` places."""
    for root in () if is_inside(source, folder) else former:
        if is_inside(source, root):
            return folder + source.removeprefix(root)
    return source


def rerooted(version: Version, folder: str, former: Sequence[str]) -> Version:
    new: dict[str, dict[int, Sources]] = collections.defaultdict(dict)
    for name, members in version.classes.items() if former else ():
        for row, old in enumerate(members.sources):
            if (sources := joined_sources([moved_along(s, folder, former) for s in old])) != old:
                new[name][row] = sources
    return with_replaced_sources(version, new)


def _refiled(
    before: Labelling, files: Sequence[Filed], folder: str, undecided: Collection[str]
) -> Labelling:
    recorded, present = {s for each in before.values() for s in each}, {f.source for f in files}
    new: dict[str, list[str]] = collections.defaultdict(list)
    for file in files:
        if file.label is not None and file.source not in recorded:
            new[class_name(file.label)].append(file.source)
    after: dict[str, Sources] = collections.defaultdict(tuple)
    for name, sources in before.items():
        own = [source for source in sources if is_inside(source, folder)]
        gone = [source for source in own if source not in present and source not in undecided]
        # To move a file is to correct its image, also if that came from elsewhere too.
        has_moved = own and own == gone and new and name not in new
        after[min(new) if has_moved else name] += tuple(s for s in sources if s not in gone)
    for name, paths in new.items():
        after[name] = joined_sources(paths, after[name])
    return {name: sources for name, sources in after.items() if sources}


def _new_names(version: Version, moves: Sequence[tuple[set[str], set[str]]]) -> dict[str, str]:
    """A class that ends, and most of whose images go to a new one, is only renamed.

    That is exact with every learner, and needs no features.
    """
    lost = collections.Counter(name for each, _ in moves for name in each)
    gained = {name for _, each in moves for name in each}
    names: dict[str, str] = {}
    for (old, new), count in collections.Counter(_pairs(moves)).most_common():
        ends = lost[old] == version.classes[old].images and old not in gained
        if ends and 2 * count > lost[old] and new not in {*version.classes, *names.values()}:
            names.setdefault(old, new)
    return names


def _pairs(moves: Iterable[tuple[set[str], set[str]]]) -> Iterable[tuple[str, str]]:
    return ((old, new) for lost, gained in moves for old in sorted(lost) for new in sorted(gained))
