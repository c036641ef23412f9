"""A method together with its calibration, which is fitted afresh after every change."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from upland.learners.confidence import Calibration, Judge, closeness, fit_probabilities, fit_unknown
from upland.learners.exemplars import joined, quota, without
from upland.learners.protocol import ByClass, Context, Method, State

MAX_SAMPLED_CLASSES = 300
ENOUGH_SCORES = 400
"""With fewer held-out scores, `unknown` rests on closeness alone, which every row can give."""

METHOD = "method/"
NONE: ByClass = {}


class Calibrated:
    """Changes a method as `Method` describes, and keeps what a `Judge` needs in step with it."""

    def __init__(self, method: Method, state: State | None = None) -> None:
        self.method = method
        self._centres = torch.zeros(0, 0)  # Each class's sum of unit rows.
        self._calibration = Calibration()
        if state:
            method.load(_Within(state, METHOD))
            self._centres = state["centres"]
            self._calibration = Calibration(*state["calibration"].tolist())

    def state(self) -> dict[str, Tensor]:
        calibration = torch.tensor(astuple(self._calibration), dtype=torch.float64)
        own = {"centres": self._centres, "calibration": calibration}
        return own | {METHOD + name: tensor for name, tensor in self.method.state().items()}

    def judge(self) -> Judge:
        return Judge(self.method.scorer(), self._centres, self._calibration)

    def learn(self, new: ByClass, context: Context) -> None:
        self.method.learn(new, context)
        known, width = len(self._centres), next(iter(new.values())).shape[1]
        added = torch.zeros(max(0, max(new) + 1 - known), width)
        self._centres = torch.cat([self._centres.view(known, width), added])
        for column, rows in new.items():
            self._centres[column] += normalize(rows).sum(0)
        self._calibrate(context, new=new)

    def forget(self, gone: ByClass, emptied: Sequence[int], context: Context) -> bool:
        exact = self.method.forget(gone, emptied, context)
        self._centres = self._centres.clone()
        for column, rows in gone.items():
            self._centres[column] -= normalize(rows).sum(0)
        self._calibrate(context, gone=gone, dropped=emptied)
        return exact

    def merge(self, source: int, target: int, context: Context) -> bool:
        exact = self.method.merge(source, target, context)
        self._centres = self._centres.clone()
        self._centres[target] += self._centres[source]
        self._calibrate(context, dropped=[source])
        return exact

    def _calibrate(
        self,
        context: Context,
        new: ByClass = NONE,
        gone: ByClass = NONE,
        dropped: Sequence[int] = (),
    ) -> None:
        """Fit on the first rows of each class. `context.memory` is as it was before the change."""
        left = sorted(set(range(len(self._centres))) - set(dropped))
        self._centres = self._centres[left]
        kept = context.memory.sizes() + [0] * len(new)
        at_hand = [
            (after, before)
            for after, before in enumerate(left)
            if kept[before] + len(new.get(before, ())) > len(gone.get(before, ()))
        ]
        sampled = at_hand[:: 1 + len(at_hand) // MAX_SAMPLED_CLASSES]
        sizes = [kept[before] + len(new.get(before, ())) for _, before in sampled]
        rows = {}
        for (after, before), limit in zip(
            sampled, quota(sizes, self.method.calibration_rows), strict=True
        ):
            parts = [context.memory.exemplars(before, limit)] if kept[before] else []
            part = torch.cat(parts + ([new[before][:limit]] if before in new else []))
            rows[after] = without(part, gone.get(before, part[:0]))[:limit]
        if not rows:
            return
        positions, scores = self.method.held_out(rows)
        features, columns = joined(rows)
        # A class's only row is its centre, and says nothing of how far others would lie from it.
        accompanied = (self._centres[columns] - normalize(features)).norm(dim=1) > 0.1
        near = closeness(features, columns, self._centres)
        fit = self._calibration
        probabilities = (
            fit_probabilities(scores, columns[positions]) if len(scores) else (fit.slope, fit.bend)
        )
        if len(usable := accompanied[positions].nonzero()[:, 0]) >= ENOUGH_SCORES:
            unknown = fit_unknown(near[positions[usable]], scores[usable].amax(1))
        elif accompanied.sum() > 1:
            unknown = fit_unknown(near[accompanied], torch.zeros(int(accompanied.sum())))
        else:
            unknown = Calibration.score_weight, Calibration.threshold
        # Without exemplars only the latest classes are at hand, and they get only their share.
        share = len(at_hand) / len(left) if fit != Calibration() else 1
        self._calibration = fit.blend(Calibration(*probabilities, *unknown), share)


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
