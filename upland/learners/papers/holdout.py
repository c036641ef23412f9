"""Which rows a learner that replays keeps out of training, to validate and calibrate on."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from upland.learners.protocol import ByClass, Context, State

ENOUGH_SHARE = 0.25


@dataclass(frozen=True)
class HoldOut:
    """A row is held out until it is first trained on, and never after.

    Rows are known by a fingerprint, since corrections and a bounded memory move them about.
    """

    period: int | None
    """One in so many of a class's rows. A smaller class trains on all that it has."""
    trained: Tensor | None = None
    """None before the first step, and in a state from format 1: both go by position."""

    def loaded(self, state: State) -> HoldOut:
        return replace(self, trained=state.get("trained"))

    def state(self) -> dict[str, Tensor]:
        return {} if self.trained is None else {"trained": self.trained}

    def held(self, rows: Tensor) -> Tensor:
        """Marks those of a class's rows that were never trained on."""
        if self.period is None:
            return torch.zeros(len(rows), dtype=torch.bool)
        if self.trained is None:
            return torch.arange(len(rows)) % self.period == self.period - 1
        return ~torch.isin(_fingerprints(rows), self.trained)

    def with_rows(self, new: ByClass, context: Context) -> HoldOut:
        """Before any change. Holds out as many of the `new` rows as their classes lack."""
        if self.period is None:
            return self
        memory, known = context.memory, self
        if self.trained is None:
            every = map(memory.exemplars, range(len(memory)))
            known = self._training([rows[~self.held(rows)] for rows in every])
        training = []
        for column, rows in new.items():
            old = memory.exemplars(column) if column < len(memory) else rows[:0]
            lacking = (len(old) + len(rows)) // self.period - int(known.held(old).sum())
            due = (torch.arange(len(rows)) + len(old) + 1) % self.period == 0
            held = due & (due.cumsum(0) <= lacking) & (not context.moved)
            training.append(rows[~held])
        return known._training(training)

    def split(
        self, parts: Mapping[int, Sequence[Tensor]], learning: Collection[int]
    ) -> tuple[HoldOut, Tensor]:
        """Marks the held rows of `parts`, joined. A class in `learning` gets some to train on."""
        if self.period is None:
            return self, torch.cat([self.held(rows) for own in parts.values() for rows in own])
        assert self.trained is not None
        prints = [torch.cat(list(map(_fingerprints, own))) for own in parts.values()]
        held = (~torch.isin(torch.cat(prints), self.trained)).split(list(map(len, prints)))
        starved = [
            p for c, p, h in zip(parts, prints, held, strict=True) if c in learning and h.all()
        ]
        trained = torch.cat([self.trained, *starved])
        return replace(self, trained=trained), ~torch.isin(torch.cat(prints), trained)

    def score(self, rows: ByClass, sittings: Tensor, scorer: nn.Module) -> tuple[Tensor, Tensor]:
        """`Method.held_out`. Rows whose twins were trained on count only if few others are held."""
        if not rows:
            return torch.empty(0, dtype=torch.long), torch.empty(0, 0)
        features = torch.cat(list(rows.values()))
        parts = rows.values() if self.trained is None else [features]
        held = torch.cat(list(map(self.held, parts)))
        if (apart := ~torch.isin(sittings, sittings[~held])).sum() >= ENOUGH_SHARE * held.sum():
            held = apart
        return held.nonzero()[:, 0], scorer(features[held])

    def _training(self, parts: Sequence[Tensor]) -> HoldOut:
        before = torch.zeros(0).long() if self.trained is None else self.trained
        return replace(self, trained=torch.cat([before, *map(_fingerprints, parts)]))


def _fingerprints(rows: Tensor) -> Tensor:
    each = (hashlib.sha256(row).digest()[:8] for row in np.ascontiguousarray(rows.numpy()))
    return torch.tensor(np.frombuffer(b"".join(each), "<i8"))
