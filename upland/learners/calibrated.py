"""A method together with its calibration, which is fitted afresh after every change."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from upland.learners.calibration import (
    CalibratedScorer,
    Calibration,
    fit_novelty,
    fit_probabilities,
    fit_unknown,
)
from upland.learners.exemplars import ClassMemory, joined, quota
from upland.learners.novelty import MAX_RESIDUAL_ROWS, Moments, Residual
from upland.learners.protocol import ByClass, Context, Memory, Method, State
from upland.sittings import sittings

MAX_SAMPLED_CLASSES = 300
ENOUGH_SCORES = 400
"""If only some rows have scores and they are fewer, `unknown` rests on nearness alone."""
MIN_RESIDUAL_ROWS = 10
"""Fewer held-out rows can set no more than a threshold on the cosine to a class centre."""

METHOD, CALIBRATION = "method/", "calibration"


class HeldOut(NamedTuple):
    sittings: Tensor
    fresh: Tensor
    """For each row: its sitting, and whether no adapter was trained on any of that."""
    positions: Tensor
    scores: Tensor
    """As `Method.held_out` gives them, for fresh rows."""


class Calibrated:
    """Changes a method as `Method` describes, and the moments for novelty with it."""

    def __init__(self, method: Method, state: State) -> None:
        self.method, self._moments = method, Moments.load(state)
        if state:
            method.load(_Within(state, METHOD))
        stored = state.get(CALIBRATION)
        self.calibration = Calibration() if stored is None else Calibration(*stored.tolist())
        self._had_scatter = self._moments.scatter is not None

    def state(self) -> dict[str, Tensor]:
        own = {CALIBRATION: torch.tensor(astuple(self.calibration), dtype=torch.float64)}
        methods = {METHOD + name: tensor for name, tensor in self.method.state().items()}
        return own | self._moments.state() | methods

    def scorer(self, memory: Memory) -> CalibratedScorer:
        moments, fit = self._moments, self.calibration
        nearness = _residual(memory) if fit.by_residual else moments.module()
        return CalibratedScorer(self.method.scorer(), nearness, moments.rarity(), fit)

    def learn(self, new: ByClass, context: Context) -> None:
        self.method.learn(new, context)
        self._moments = self._moments.with_rows(new, context.memory)

    def forget(self, gone: ByClass, emptied: Sequence[int], context: Context) -> bool:
        exact = self.method.forget(gone, emptied, context)
        whole = {column: context.memory.exemplars(column) for column in emptied}
        moments = self._moments.without_rows({**gone, **whole})
        self._moments = moments.select(sorted(set(range(len(context.memory))) - set(emptied)))
        # Rows that a bounded memory has dropped cannot be taken out of the scatter.
        return exact and (moments.scatter is None or moments.are_empty(emptied))

    def merge(self, source: int, target: int, context: Context) -> bool:
        left = [column for column in range(len(context.memory)) if column != source]
        self._moments = self._moments.merged(source, target).select(left)
        return self.method.merge(source, target, context)

    def reorder(self, columns: Sequence[int]) -> None:
        self.method.reorder(columns)
        self._moments = self._moments.select(columns)

    def compact(self, memory: Memory) -> None:
        self.method.compact(memory)
        self._moments = self._moments.compacted()

    def calibrate(self, memory: ClassMemory, *, stays_whole: bool) -> None:
        """Fit again, on a sample of the rows that the method now knows.

        `stays_whole` says that the version will keep every one of them as an exemplar.
        """
        sizes, has_scatter = memory.sizes(), self._moments.scatter is not None
        by_residual = (
            stays_whole and not has_scatter and len(sizes) < sum(sizes) <= MAX_RESIDUAL_ROWS
        )
        if has_scatter != self._had_scatter or self.calibration.by_residual:
            self.calibration = Calibration()  # The last threshold may be on another scale.
        at_hand = sorted(filter(sizes.__getitem__, range(len(sizes))), key=sizes.__getitem__)
        # By size, so that the smallest class is among them.
        sampled = at_hand[:: 1 + len(at_hand) // MAX_SAMPLED_CLASSES]
        limits = quota([sizes[column] for column in sampled], self.method.calibration_rows)
        if rows := {c: memory.exemplars(c, n) for c, n in zip(sampled, limits, strict=True)}:
            # Without exemplars only the latest classes are at hand, and they get only their share.
            share = len(at_hand) / len(sizes) if self.calibration != Calibration() else 1
            self.calibration = self.calibration.blend(self._fit(rows, memory, by_residual), share)

    def held_out(self, rows: ByClass, memory: ClassMemory) -> HeldOut:
        """The method's scores for rows that neither it nor the backbone has seen the like of."""
        videos = np.concatenate([memory.videos(column, len(own)) for column, own in rows.items()])
        together = sittings(*joined(rows), videos)
        trained = torch.cat([memory.trained_on(column, len(own)) for column, own in rows.items()])
        fresh = ~torch.isin(together, together[trained])
        positions, scores = self.method.held_out(rows, together)
        return HeldOut(together, fresh, positions[fresh[positions]], scores[fresh[positions]])

    def _fit(self, rows: ByClass, memory: ClassMemory, by_residual: bool) -> Calibration:
        moments, last = self._moments, self.calibration
        together, fresh, positions, scores = self.held_out(rows, memory)
        features, columns = joined(rows)
        near, telling = moments.left_out(features, columns, together)
        telling &= fresh
        if by_residual := by_residual and int(telling.sum()) >= MIN_RESIDUAL_ROWS:
            starts = torch.tensor([0, *memory.sizes()]).cumsum(0)
            places = torch.cat([starts[c] + torch.arange(len(own)) for c, own in rows.items()])
            near = _residual(memory).left_out(places, together)
        scored = telling[positions]
        if scored.sum() >= max(MIN_RESIDUAL_ROWS, min(ENOUGH_SCORES, int(telling.sum()))):
            usable = positions[scored]
            fit = fit_unknown(near[usable], scores[scored], columns[usable], moments.rarity())
        elif telling.sum() > 1:
            fit = fit_novelty(Calibration(), near[telling])
        else:
            fit = Calibration() if moments.scatter is None else last
        slope, bend = (
            fit_probabilities(scores, columns[positions])
            if len(scores)
            else (last.slope, last.bend)
        )
        return replace(fit, slope=slope, bend=bend, by_residual=by_residual)


def _residual(memory: Memory) -> Residual:
    return Residual(torch.cat([memory.exemplars(column) for column in range(len(memory))]))


class _Within(Mapping[str, Tensor]):
    """The tensors under a prefix, each fetched only when it is looked up."""

    def __init__(self, state: State, prefix: str) -> None:
        self._state = state
        self._names = {name.removeprefix(prefix): name for name in state if name.startswith(prefix)}

    def __getitem__(self, name: str) -> Tensor:
        return self._state[self._names[name]]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
