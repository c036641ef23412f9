"""Learning a batch: which of its images are news to the model."""

import collections
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upland.backbones.extracted import Extracted, none_readable
from upland.errors import UsageError
from upland.examples import Edit, Examples
from upland.images.levels import Levels, joined
from upland.records import Skipped
from upland.storage.version import Version
from upland.training.plan import Plan, joined_sources, refuse_near_twins, with_sources
from upland.wording import counted

MAX_WARNINGS = 100
BOTH_LABELS = "{} ({}) and {} ({}) are the same image; it is learned under both labels"
STALE = "the model's backbone changed while the batch was on its way; send it again"


@dataclass(frozen=True)
class Batch:
    """Extracted images on their way into a model."""

    id: str
    parts: Sequence[Extracted] = ()
    warnings: Sequence[str] = ()
    pictures: Iterable[Mapping[str, bytes]] = ()
    """Their reduced copies, in packs."""

    def readable_parts(self, version: Version) -> list[Extracted]:
        parts = [part for part in self.parts if part.labels]
        if any(p.backbone != (version.backbone.digest if version.backbone else "") for p in parts):
            raise UsageError(STALE)
        return parts

    def features(self, version: Version) -> dict[bytes, NDArray[Any]]:
        """By digest."""
        return {row[0]: row[3] for part in self.readable_parts(version) for row in part.rows()}

    @property
    def spans(self) -> Levels:
        return joined(span for part in self.parts for span in part.spans)

    @property
    def notes(self) -> list[str]:
        """Each kind is said once."""
        notes = {note: source for part in self.parts for note, source in part.notes.items()}
        return [
            f"{source} has {note}; the same goes for any like it" for note, source in notes.items()
        ]

    @property
    def skipped(self) -> tuple[Skipped, ...]:
        return tuple(image for part in self.parts for image in part.skipped)


def plan_learning(version: Version, batch: Batch) -> Plan:
    """An example is a digest and a label. The same pair again is a duplicate."""
    if not (parts := batch.readable_parts(version)):
        raise none_readable(batch.skipped)
    refuse_near_twins(version.classes, sorted({label for part in parts for label in part.labels}))
    stored_sources = functools.cache(lambda name: version.classes[name].sources)
    rows: dict[bytes, dict[str, int]] = collections.defaultdict(dict)
    for digest, name, row in version.find(np.concatenate([part.digests for part in parts])):
        rows[digest][name] = row
    # For each image, the sources that it comes from under each label.
    given: dict[bytes, dict[str, list[str]]] = collections.defaultdict(dict)
    new, warnings = collections.defaultdict(list), [*batch.warnings, *batch.notes]
    for digest, label, source, features in (row for part in parts for row in part.rows()):
        if label not in given[digest] and label not in rows[digest]:
            others = [(name, stored_sources(name)[row]) for name, row in rows[digest].items()]
            for other, theirs in [*others, *given[digest].items()][:1]:
                warnings.append(BOTH_LABELS.format(source, label, theirs[0], other))
            new[label].append((digest, features))
        given[digest].setdefault(label, []).append(source)
    learned = sum(map(len, new.values()))
    facts = {
        "learned": learned,
        "duplicates": sum(len(part.labels) for part in parts) - learned,
        "skipped": batch.skipped,
        "warnings": capped(warnings),
    }
    seen = {(n, row): given[d][n] for d in rows for n, row in rows[d].items() if n in given[d]}
    if not new:
        return Plan(with_sources(version, seen), facts=facts)
    added = {
        label: Examples.of((d, joined_sources(given[d][label]), features) for d, features in each)
        for label, each in sorted(new.items())
    }
    change = f"learned {counted(learned, 'image')} of {counted(len(new), 'class')}"
    return Plan(with_sources(version, seen), change, Edit(added=added), facts)


def capped(warnings: Sequence[str]) -> list[str]:
    more = len(warnings) - MAX_WARNINGS
    return [*warnings[:MAX_WARNINGS], *[f"and {more} more warnings"] * (more > 0)]
