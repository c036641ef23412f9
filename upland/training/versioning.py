"""Undoing, restoring, tagging and pruning: each a function from a history to a history."""

import collections
import functools
import re
from dataclasses import replace
from typing import Any

from upland.errors import UsageError
from upland.examples import Sources, as_digests
from upland.storage.format import Entry
from upland.storage.history import History
from upland.storage.version import StoredClass, Version
from upland.training.batches import Batch
from upland.training.commands import Forget, ImageRef, Restore, Tag, Undo
from upland.training.plan import file_key, is_path, sightings_of, with_sources
from upland.training.step import Correction, made_whole, step

TAG = re.compile(r"(?!\d+$)\w[\w.+@:-]{0,99}")

Facts = dict[str, Any]


def undo(history: History, command: Undo) -> tuple[History, Facts]:
    """Undoing again goes further back."""
    now = _expected(history, command.expect)
    if (undoable := history.undoable) is None:
        raise UsageError("there is nothing to undo: no earlier version is kept")
    earlier, change = history.entry(undoable.version), f"took back `{undoable.change}`"
    after = _returned_to(history, earlier, change)
    return after.amended(after.entries[-1], undo=earlier.undo), {
        "change": change,
        "undone": now.version,
    }


def restore(history: History, command: Restore) -> tuple[History, Facts]:
    if (entry := history.entry(command.version)) == _expected(history, command.expect):
        return history, {"change": "it is the current version already"}
    change = f"restored version {entry.version}"
    return _returned_to(history, entry, change), {"change": change}


def tag(history: History, command: Tag) -> tuple[History, Facts]:
    name = command.name
    if not TAG.fullmatch(name):
        raise UsageError(
            f"{name[:120]!r} cannot be a tag; use at most 100 letters, digits and _ . + @ : -, "
            "and not digits alone"
        )
    entry = history.entry(name if command.action == "remove" else command.version)
    for holder in (kept for kept in history.entries if name in kept.tags):
        if command.action == "add" and holder != entry:
            raise UsageError(
                f"the tag {name!r} is on version {holder.version}; give another name, or --move"
            )
        history = history.amended(holder, tags=tuple(t for t in holder.tags if t != name))
    if command.action == "remove":
        return history, {"change": f"removed the tag {name}", "version": entry.version}
    history = history.amended(entry, tags=tuple(sorted({*entry.tags, name})))
    return history, {"change": f"tagged {name}", "version": entry.version}


def prune(history: History) -> tuple[History, Facts]:
    """A tagged version that holds forgotten images forgets them too."""
    now, forgotten = history.entries[-1], as_digests(history.forgotten)
    kept = tuple(entry for entry in history.entries if entry.tags or entry == now)
    after = history.with_head(versions=kept)
    tags: list[str] = []
    for entry in kept:
        version, held = history.version(entry), None
        if digests := {digest.hex() for digest, _, _ in version.find(forgotten)}:
            forget = Forget(images=tuple(ImageRef(source="", digest=d) for d in sorted(digests)))
            held = step(made_whole(version, history.current), Correction(forget, Batch(""))).version
            tags += entry.tags
        after = after.amended(entry, held, undo=None, forgotten=()).trimmed()
    change = "dropped the earlier versions" + " but the tagged ones" * (len(kept) > 1)
    change += f", and erased forgotten images from {', '.join(tags)}" * bool(tags)
    return after, {"change": change, "tags": tags}


def _expected(history: History, version: int | None) -> Entry:
    """The current entry, unless the caller last saw another."""
    now = history.entries[-1]
    if version not in (None, now.version):
        raise UsageError(
            f"the model is at version {now.version} ({now.change}), not {version}; "
            "look at `upland history` first"
        )
    return now


def _returned_to(history: History, entry: Entry, change: str) -> History:
    """Images keep their newer sources, and one that is left out stays forgotten if it was."""
    now, version = history.current, made_whole(history.version(entry), history.current)
    after = history.appended(_with_newer_sources(version, now), change)
    return after.with_forgotten(history.forgotten | history.forgotten_by(entry))


def _with_newer_sources(version: Version, now: Version) -> Version:
    """One that an image got under another label is `unfiled`, or it would pass for a correction."""
    unchanged = {
        each.record.sources for each in version.classes.values() if isinstance(each, StoredClass)
    }
    newer: dict[bytes, dict[str, Sources]] = collections.defaultdict(dict)
    for name, members in now.classes.items():
        if isinstance(members, StoredClass) and members.record.sources not in unchanged:
            for digest, sources in sightings_of(members):
                newer[digest][name] = sources
    found = list(version.find(as_digests(newer)))
    held = {(digest, name) for digest, name, _ in found}
    earlier = functools.cache(lambda name: version.classes[name].sources)
    seen: dict[tuple[str, int], list[str]] = collections.defaultdict(list)
    unfiled = set(version.unfiled)
    for digest, name, row in found:
        for label, sources in newer[digest].items():
            if label == name or (digest, label) not in held:
                new = [source for source in sources if source not in earlier(name)[row]]
                later = [*sources[:1], *new]
                seen[name, row] += later if label == name else filter(is_path, later)
                keys = {file_key(digest, source) for source in new}
                unfiled |= keys & now.unfiled if label == name else keys
    return replace(with_sources(version, seen), unfiled=frozenset(unfiled))
