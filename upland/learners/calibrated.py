"""A method together with its calibration, which is fitted afresh after every change."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, replace

import torch
from torch import Tensor

from upland.learners.closeness import Closeness
from upland.learners.confidence import (
    FEW_ROWS,
    Calibration,
    Judge,
    fit_probabilities,
    fit_threshold,
    fit_unknown,
    without_twin,
)
from upland.learners.exemplars import joined, quota, without
from upland.learners.protocol import ByClass, Context, Memory, Method, State

MAX_SAMPLED_CLASSES = 300
ENOUGH_SCORES = 400
"""With fewer held-out scores, `unknown` rests on closeness alone, which every row can give."""

METHOD = "method/"
NONE: ByClass = {}


class Calibrated:
    """Changes a method as `Method` describes, and keeps what a `Judge` needs in step with it."""

    def __init__(self, method: Method, state: State | None = None) -> None:
        self.method = method
        self._closeness, self._calibration = Closeness(torch.zeros(0, 0)), Calibration()
        if state:
            method.load(_Within(state, METHOD))
            self._closeness = Closeness(state["centres"], state.get("scatter"))
            self._calibration = Calibration(*state["calibration"].tolist())

    def state(self) -> dict[str, Tensor]:
        own = {name: sums for name, sums in vars(self._closeness).items() if sums is not None}
        own["calibration"] = torch.tensor(astuple(self._calibration), dtype=torch.float64)
        return own | {METHOD + name: tensor for name, tensor in self.method.state().items()}

    def judge(self) -> Judge:
        return Judge(self.method.scorer(), self._closeness, self._calibration)

    def learn(self, new: ByClass, context: Context) -> None:
        self.method.learn(new, context)
        self._calibrate(self._closeness.with_rows(new, context.memory), context, new=new)

    def forget(self, gone: ByClass, emptied: Sequence[int], context: Context) -> bool:
        exact = self.method.forget(gone, emptied, context)
        whole = {column: context.memory.exemplars(column) for column in emptied}
        closeness = self._closeness.without_rows({**gone, **whole})
        # Rows that a bounded memory has dropped cannot be taken out of the scatter.
        exact &= closeness.scatter is None or closeness.are_empty(emptied)
        self._calibrate(closeness, context, gone=gone, dropped=emptied)
        return exact

    def merge(self, source: int, target: int, context: Context) -> bool:
        exact = self.method.merge(source, target, context)
        self._calibrate(self._closeness.merged(source, target), context, dropped=[source])
        return exact

    def _calibrate(
        self,
        closeness: Closeness,
        context: Context,
        new: ByClass = NONE,
        gone: ByClass = NONE,
        dropped: Sequence[int] = (),
    ) -> None:
        """Take up `closeness`, and fit again. `context.memory` is as it was before the change."""
        left = sorted(set(range(len(closeness.centres))) - set(dropped))
        if (closeness.scatter is None) != (self._closeness.scatter is None):
            self._calibration = Calibration()  # The last threshold is on another scale.
        self._closeness = closeness = replace(closeness, centres=closeness.centres[left])
        rows, at_hand = _first_rows(left, context.memory, new, gone, self.method.calibration_rows)
        if rows:
            # Without exemplars only the latest classes are at hand, and they get only their share.
            share = at_hand / len(left) if self._calibration != Calibration() else 1
            self._calibration = self._calibration.blend(self._fit(rows), share)

    def _fit(self, rows: ByClass) -> Calibration:
        closeness, last = self._closeness, self._calibration
        positions, scores = self.method.held_out(rows)
        features, columns = joined(rows)
        near, telling = closeness.left_out(features, columns)
        if telling.sum() >= FEW_ROWS:
            telling &= without_twin(rows.values())
        if (scored := telling[positions]).sum() >= ENOUGH_SCORES:
            usable = positions[scored]
            fit = fit_unknown(near[usable], scores[scored], columns[usable], closeness.rarity())
        elif telling.sum() > 1:
            fit = Calibration(threshold=fit_threshold(near[telling]))
        else:
            fit = Calibration() if closeness.scatter is None else last
        slope, bend = (
            fit_probabilities(scores, columns[positions])
            if len(scores)
            else (last.slope, last.bend)
        )
        return replace(fit, slope=slope, bend=bend)


def _first_rows(
    left: Sequence[int], memory: Memory, new: ByClass, gone: ByClass, most: int
) -> tuple[ByClass, int]:
    """A sample by each class's column after the change, and how many classes have any rows."""
    kept = memory.sizes() + [0] * len(new)
    sizes = [kept[before] + len(new.get(before, ())) for before in left]
    at_hand = [
        after for after, before in enumerate(left) if sizes[after] > len(gone.get(before, ()))
    ]
    # By size, so that the smallest class is among them.
    sampled = sorted(at_hand, key=sizes.__getitem__)[:: 1 + len(at_hand) // MAX_SAMPLED_CLASSES]
    rows = {}
    for after, limit in zip(sampled, quota([sizes[a] for a in sampled], most), strict=True):
        before = left[after]
        parts = [memory.exemplars(before, limit)] if kept[before] else []
        part = torch.cat(parts + ([new[before][:limit]] if before in new else []))
        rows[after] = without(part, gone.get(before, part[:0]))[:limit]
    return rows, len(at_hand)


class _Within(Mapping[str, Tensor]):
    """The tensors under a prefix, each fetched only when it is looked up."""

    def __init__(self, state: State, prefix: str) -> None:
        self._state = state
        self._names = {name.removeprefix(prefix): name for name in state if name.startswith(prefix)}

    def __getitem__(self, name: str) -> Tensor:
        return self._state[self._names[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
