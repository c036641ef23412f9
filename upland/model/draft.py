"""The next version, while it is being made. This is where a step is written."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from upland.learners.calibrated import Calibrated
from upland.learners.candidates import RunCandidates
from upland.learners.exemplars import quota, rank
from upland.learners.protocol import Context
from upland.model.classes import Classes, Members, keys
from upland.model.manifest import ClassRecord
from upland.model.settings import Settings


class Draft:
    """Changes the learner and the class table together. It touches no store."""

    def __init__(
        self,
        settings: Settings,
        classes: Classes,
        learner: Calibrated,
        run_candidates: RunCandidates,
    ) -> None:
        self.classes, self._settings = classes, settings
        self._learner, self._run_candidates = learner, run_candidates

    def learn(self, arriving: Mapping[str, Members]) -> None:
        """One step: teach the learner, then update the exemplar memory."""
        before = self.classes
        names = [*before.columns, *(name for name in arriving if name not in before.columns)]
        available = before.sizes() + [0] * (len(names) - len(before))
        added = {column: arriving[name] for column, name in enumerate(names) if name in arriving}
        for column, members in added.items():
            available[column] += len(members)
        kept = quota(available, self._settings.memory)
        added = {column: self._ranked(members, kept[column]) for column, members in added.items()}

        new = {column: members.tensor() for column, members in added.items()}
        self._learner.learn(
            new, self._context(*(members.digests.tobytes() for members in added.values()))
        )

        records = []
        for column, name in enumerate(names):
            if column >= len(before):
                records.append(before.record(name, added[column], kept[column]))
            elif column in added:
                records.append(
                    before.record(name, before.members(column).join(added[column]), kept[column])
                )
            elif kept[column] < before.records[column].kept:
                records.append(before.record(name, before.members(column), kept[column]))
            else:
                records.append(before.records[column])
        self._replace(records)

    def forget(self, rows: Mapping[int, NDArray[np.intp]]) -> bool:
        """Remove images, by column and row. Returns whether nothing of them is left."""
        records, gone, emptied, all_at_hand = list(self.classes.records), {}, [], True
        for column, leaving in sorted(rows.items()):
            if len(leaving) == records[column].images:
                emptied.append(column)
                continue
            members = self.classes.members(column)
            all_at_hand &= bool(leaving.max() < len(members.features))
            if len(exemplars := members.select(np.sort(leaving)).tensor()):
                gone[column] = exemplars
            staying = members.select(np.setdiff1d(np.arange(len(members)), leaving))
            records[column] = self.classes.record(records[column].name, staying)
        exact = bool(gone or emptied) and self._learner.forget(gone, emptied, self._context())
        self._replace([record for column, record in enumerate(records) if column not in emptied])
        return exact and all_at_hand

    def rename(self, column: int, name: str) -> None:
        records = list(self.classes.records)
        records[column] = records[column].model_copy(update={"name": name})
        self._replace(records)

    def merge(self, source: int, target: int) -> bool:
        """Make one class part of another. Returns whether it is as if they had always been one."""
        joining, name = self.classes.members(source), self.classes.records[target].name
        shared = np.flatnonzero(
            np.isin(keys(joining.digests), keys(self.classes.members(target).digests))
        )
        exact = self.forget({source: shared}) if len(shared) else True
        if len(shared) == len(joining):
            return exact
        exact &= self._learner.merge(source, target, self._context())
        records = list(self.classes.records)
        records[target] = self.classes.record(
            name, self.classes.members(target).join(self.classes.members(source))
        )
        del records[source]
        self._replace(records)
        return exact

    def _ranked(self, members: Members, keep: int) -> Members:
        """In the order in which the memory prefers them, whatever order they came in."""
        salt = self._settings.seed.to_bytes(4)
        lots = [hashlib.sha256(salt + digest).digest() for digest in keys(members.digests).tolist()]
        members = members.select(np.array(sorted(range(len(lots)), key=lots.__getitem__)))
        if self._settings.selection == "random" or self._settings.memory is None:
            return members
        return members.select(rank(members.tensor(), self._settings.selection, keep, 0).numpy())

    def _context(self, *contents: bytes) -> Context:
        """Seeded from the model and the batch alone, so that a retry gives the same result."""
        drawn = hashlib.sha256(b"".join([self._settings.seed.to_bytes(4), *contents])).digest()
        return Context(self.classes, int.from_bytes(drawn[:4]), self._run_candidates)

    def _replace(self, records: Sequence[ClassRecord]) -> None:
        self.classes = self.classes.with_records(records)
