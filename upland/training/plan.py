"""What a change asks of a version, worked out before anything is learned."""

import collections
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from upland.errors import UsageError
from upland.examples import Edit, Members, Sources, as_bytes
from upland.images.chunks import image_digest
from upland.storage.version import Version

Sighting = tuple[bytes, Sources]
"""An image's digest, and where it came from."""


@dataclass(frozen=True)
class Plan:
    start: Version
    """The version with what needs no learning already changed: names, sources or settings."""
    change: str | None = None
    """In words. None if it deserves no version of its own."""
    edit: Edit | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    """For the receipt."""
    forgotten: Sequence[bytes] = ()


def sightings_of(members: Members) -> list[Sighting]:
    return list(zip(as_bytes(members.digests), members.sources, strict=True))


def sightings_after(plan: Plan) -> dict[str, list[Sighting]]:
    """Each class's examples, after a plan that merges no classes."""
    edit, classes = plan.edit or Edit(), {}
    for name, members in plan.start.classes.items():
        leaving = set(edit.removed.get(name, ()))
        classes[name] = [s for row, s in enumerate(sightings_of(members)) if row not in leaving]
    for name, examples in edit.added.items():
        classes.setdefault(name, []).extend(sightings_of(examples))
    return {name: each for name, each in classes.items() if each}


def is_path(source: str) -> bool:
    """Other sources, such as `image 3`, do not lead back to their image."""
    return os.path.isabs(source)  # noqa: PTH117 (a Path for each source is slow)


def joined_sources(later: Sequence[str], earlier: Sources = ()) -> Sources:
    """The paths, latest first, and then one other source to stand for all that are no paths."""
    leading = earlier[:1] if earlier[:1] and earlier[0] in later else ()
    paths = dict.fromkeys(filter(is_path, (*leading, *later, *earlier)))
    return (*paths, *[source for source in (*earlier, *later) if not is_path(source)][:1])


def with_sources(version: Version, seen: Mapping[tuple[str, int], Sequence[str]]) -> Version:
    """With more sources for some examples, each given by its class and row."""
    known = {name: version.classes[name].sources for name in {name for name, _ in seen}}
    joined: dict[str, dict[int, Sources]] = collections.defaultdict(dict)
    for (name, row), later in seen.items():
        if (sources := joined_sources(later, known[name][row])) != known[name][row]:
            joined[name][row] = sources
    return with_replaced_sources(version, joined)


def with_replaced_sources(version: Version, new: Mapping[str, Mapping[int, Sources]]) -> Version:
    """`new` is by class and row."""
    changed = {}
    for name, rows in new.items():
        if rows:
            examples = version.classes[name].load()
            sources = [rows.get(row, old) for row, old in enumerate(examples.sources)]
            changed[name] = replace(examples, sources=sources)
    return replace(version, classes={**version.classes, **changed}) if changed else version


def file_key(digest: bytes, source: str) -> bytes:
    """Stands for an image at a path, and gives away neither."""
    return image_digest(digest + source.encode(errors="surrogatepass"))


def with_dismissals(plan: Plan, *, of_removed: bool) -> Plan:
    """The files of examples that a correction removes are dismissed, until they are added again."""
    start = plan.start
    if (edit := plan.edit) is None or not (of_removed or start.dismissed or start.unfiled):
        return plan
    keys = set(start.dismissed)
    for name, rows in edit.removed.items() if of_removed else ():
        keys |= _file_keys(map(sightings_of(start.classes[name]).__getitem__, rows))
    added = _file_keys(s for examples in edit.added.values() for s in sightings_of(examples))
    start = replace(start, dismissed=frozenset(keys - added), unfiled=start.unfiled - added)
    return replace(plan, start=start)


def as_filed(version: Version) -> Version:
    """Without the sources that only say where an image is."""
    new: dict[str, dict[int, Sources]] = collections.defaultdict(dict)
    for name, members in version.classes.items() if version.unfiled else ():
        for row, (digest, old) in enumerate(sightings_of(members)):
            if (own := tuple(s for s in old if file_key(digest, s) not in version.unfiled)) != old:
                new[name][row] = own
    return replace(with_replaced_sources(version, new), unfiled=frozenset())


def _file_keys(sightings: Iterable[Sighting]) -> set[bytes]:
    return {file_key(d, source) for d, each in sightings for source in each if is_path(source)}


def refuse_near_twins(known: Iterable[str], arriving: Iterable[str]) -> None:
    """Names that differ only in case or spacing are nearly always one class, mistyped."""
    spelled: dict[str, str] = {}
    for name in [*known, *arriving]:
        if (first := spelled.setdefault(" ".join(name.casefold().split()), name)) != name:
            raise UsageError(
                f"class {name!r} differs from {first!r} only in case or spacing; "
                f"spell it {first!r}, or give it a clearly different name"
            )
