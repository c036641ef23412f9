"""A method together with its calibration, which is fitted afresh after every change."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, replace

import torch
from torch import Tensor

from upland.learners.calibration import (
    FEW_ROWS,
    CalibratedScorer,
    Calibration,
    fit_probabilities,
    fit_threshold,
    fit_unknown,
    without_twin,
)
from upland.learners.exemplars import joined, quota
from upland.learners.novelty import Moments
from upland.learners.protocol import ByClass, Context, Memory, Method, State

MAX_SAMPLED_CLASSES = 300
ENOUGH_SCORES = 400
"""With fewer held-out scores, `unknown` rests on nearness alone, which every row can give."""

METHOD, CALIBRATION = "method/", "calibration"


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

    def scorer(self) -> CalibratedScorer:
        return CalibratedScorer(self.method.scorer(), self._moments, self.calibration)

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

    def calibrate(self, memory: Memory) -> None:
        """Fit again, on a sample of the rows that the method now knows."""
        if (self._moments.scatter is not None) != self._had_scatter:
            self.calibration = Calibration()  # The last threshold is on another scale.
        sizes = memory.sizes()
        at_hand = sorted(filter(sizes.__getitem__, range(len(sizes))), key=sizes.__getitem__)
        # By size, so that the smallest class is among them.
        sampled = at_hand[:: 1 + len(at_hand) // MAX_SAMPLED_CLASSES]
        limits = quota([sizes[column] for column in sampled], self.method.calibration_rows)
        if rows := {c: memory.exemplars(c, n) for c, n in zip(sampled, limits, strict=True)}:
            # Without exemplars only the latest classes are at hand, and they get only their share.
            share = len(at_hand) / len(sizes) if self.calibration != Calibration() else 1
            self.calibration = self.calibration.blend(self._fit(rows), share)

    def _fit(self, rows: ByClass) -> Calibration:
        moments, last = self._moments, self.calibration
        positions, scores = self.method.held_out(rows)
        features, columns = joined(rows)
        near, telling = moments.left_out(features, columns)
        if telling.sum() >= FEW_ROWS:
            telling &= without_twin(rows.values())
        if (scored := telling[positions]).sum() >= ENOUGH_SCORES:
            usable = positions[scored]
            fit = fit_unknown(near[usable], scores[scored], columns[usable], moments.rarity())
        elif telling.sum() > 1:
            fit = Calibration(threshold=fit_threshold(near[telling]))
        else:
            fit = Calibration() if moments.scatter is None else last
        slope, bend = (
            fit_probabilities(scores, columns[positions])
            if len(scores)
            else (last.slope, last.bend)
        )
        return replace(fit, slope=slope, bend=bend)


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
