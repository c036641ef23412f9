"""Class-balanced ridge regression on a fixed random expansion of the features.

With h = relu(P x / |x|), the weights are (G + penalty x I)⁻¹ Mᵀ. M holds each class's mean of h,
and G is the sum over classes of the mean of h hᵀ. Both are sums, so the result does not depend on
how the images were split into steps. The expansion follows RanPAC (McDonnell et al. 2023).

A step costs rows x width² for the sums and width³ / 3 for the solution, however much was learned
before. A small step skips both: its rows wait beside G until there are enough of them.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from upland.learners.exemplars import joined, without
from upland.learners.learner import Learner, LearnerOptions
from upland.learners.protocol import ByClass, Context, State
from upland.learners.ridge import Factor, System
from upland.learners.sums import Sums

LOGIT_SCALE = 10
"""Ridge scores lie between about 0 and 1; this makes them passable logits before calibration."""


class Scorer(nn.Module):
    def __init__(self, projection: Tensor, weights: Tensor) -> None:
        super().__init__()
        # Entries have a deviation of 32, so an expansion gets a length of about 1.
        self.projection = nn.Buffer(projection * (2 / projection.shape[1]) ** 0.5 / 32)
        self.weights = nn.Buffer(weights)

    def expand(self, features: Tensor) -> Tensor:
        unit = nn.functional.normalize(features.to(self.projection.device))
        return (unit @ self.projection).relu_()

    def forward(self, features: Tensor) -> Tensor:
        return LOGIT_SCALE * (self.expand(features) @ self.weights)


class Analytic(Learner):
    """The default learner.

    >>> learner = Analytic(width=64).partial_fit([[1, 0], [2, 0]], ["east", "east"])
    >>> learner.partial_fit([[0, 1]], ["north"]).predict([[0.1, 3]]).tolist()
    ['north']
    """

    replays = False
    order_free = True
    calibration_rows = 1200

    class Options(LearnerOptions):
        width: int = Field(default=8192, ge=1, le=32768)
        """Random features. Time grows with its square and its cube, accuracy slowly."""
        penalty: float | None = Field(default=None, gt=0)
        """The ridge penalty. By default it follows from the training data."""

    options: Options

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.load({})

    def learn(self, new: ByClass, context: Context) -> None:
        sums = self._begin(max(new) + 1, features=next(iter(new.values())).shape[1])
        self._revise(sums, new, {}, context)
        self._solve(sums)

    def forget(self, gone: ByClass, emptied: Sequence[int], context: Context) -> bool:
        sums = self._begin()
        exact = self._revise(sums, {}, gone, context)
        for column in emptied:
            if sums.take(column, context.memory.exemplars) is None:
                sums.dissolve(column)
                exact = False
        self._solve(sums, emptied)
        return exact

    def merge(self, source: int, target: int, context: Context) -> bool:
        sums = self._begin()
        rows = sums.take(source, context.memory.exemplars)
        if rows is None:
            sums.end(fold=True)
            sums.dissolve(source, heir=target)
        exact = rows is not None and self._revise(sums, {target: rows}, {}, context)
        self._solve(sums, [source])
        return exact

    def scorer(self) -> Scorer:
        return Scorer(self._state["projection"], self._state["weights"])

    def held_out(self, rows: ByClass) -> tuple[Tensor, Tensor]:
        """Exact leave-one-out scores, from each row's leverage. A class's only row has none."""
        sums = self._begin()
        system = self._system or self._solve(sums)
        features, columns = joined(rows)
        positions = (sums.counts[columns] > 1).nonzero()[:, 0]
        expanded, columns = sums.expand(features[positions]), columns[positions]
        leverage = (system.leverage(expanded).cpu() / sums.counts[columns]).clamp(0, 0.999)
        scores = expanded.cpu() @ self._state["weights"]
        scores[torch.arange(len(scores)), columns] -= leverage
        return positions, LOGIT_SCALE * scores / (1 - leverage[:, None])

    def state(self) -> dict[str, Tensor]:
        return dict(self._state)

    def load(self, state: State) -> None:
        self._state = state
        self._sums: Sums | None = None
        self._factor: Factor | None = None
        self._system: System | None = None

    def _begin(self, classes: int = 0, features: int = 0) -> Sums:
        """The sums, fetched or started if need be, ready for a change."""
        if self._sums is None:
            width = self.options.width
            self._state = dict(self._state) or {
                "projection": _projection(features, width, self.seed),
                "weights": torch.zeros(width, 0),
                "counts": torch.zeros(0),
                "means": torch.zeros(0, width),
                "energies": torch.zeros(0),
                "waiting": torch.zeros(0, features),
                "waiting_columns": torch.zeros(0, dtype=torch.long),
            }
            tensors = {k: v for k, v in self._state.items() if k not in ("projection", "weights")}
            self._sums = Sums(self.scorer().to(self._device).expand, **tensors)  # type: ignore[arg-type]
        self._sums.begin(classes)
        return self._sums

    @staticmethod
    def _revise(sums: Sums, new: ByClass, gone: ByClass, context: Context) -> bool:
        """A class's weight depends on its size, so a changed class is summed afresh."""
        whole, nothing = {}, sums.waiting[:0]
        for column in {**new, **gone}:
            added, removed = new.get(column, nothing), gone.get(column, nothing)
            if (rows := sums.take(column, context.memory.exemplars)) is None:
                sums.shift(column, added, removed)
            else:
                whole[column] = torch.cat([without(rows, removed), added])
        sums.put(whole)
        return len(whole) == len({**new, **gone})

    def _solve(self, sums: Sums, dropped: Sequence[int] = ()) -> System:
        # The old factor is the largest thing in memory, so it goes before a new one is made.
        self._system = None
        self._state = {"projection": self._state["projection"]}
        if sums.will_fold:
            self._factor = None
        waiting = sums.end(dropped)
        penalty = self.options.penalty or choose_penalty(sums)
        if self._factor is None or not self._factor.fits(sums.gram, penalty):
            self._factor = None
            self._factor = Factor.of(sums.gram, self.options.width, penalty, self._device)
        self._system = System(self._factor, waiting)
        weights = self._system.solve(sums.means.to(self._device)).cpu().contiguous()
        self._state = {**self._state, "weights": weights, **sums.tensors()}
        return self._system


def choose_penalty(sums: Sums) -> float:
    """A penalty that grows as classes overlap, and falls as small classes fill up.

    Being a function of the sums, it is as free of order as they are. The constants were fitted on
    a split of training images. Accuracy is flat within a factor of three, so the value is rounded
    to a power of three, and most small steps can keep the last factorisation.
    """
    if not len(sums.counts):
        return 1
    counts, energies, means = sums.counts.double(), sums.energies.double(), sums.means.double()
    total = float(energies.mean() - means.mean(0).square().sum())
    within = float((energies - means.square().sum(1)).sum() / (1 - 1 / counts).sum().clamp_min(0.5))
    total = max(total, 1e-3)
    overlap = min(max(within / total, 0.1), 1) if counts.max() > 1 else 0.5
    penalty = 5 * total * overlap**3 * float((1 / counts).mean()) ** 1.5
    above_rounding_errors = 1e-7 * len(counts)
    return float(3 ** round(math.log(max(penalty, above_rounding_errors), 3)))


def _projection(features: int, width: int, seed: int) -> Tensor:
    """Random directions, orthogonal within each block so that fewer of them repeat each other."""
    drawn = torch.randn(features, width, generator=torch.Generator().manual_seed(seed))
    blocks = [torch.linalg.qr(block)[0] for block in drawn.split(min(features, 512), dim=1)]
    return (torch.cat(blocks, 1) * 32 * math.sqrt(features)).round().clamp(-127, 127).to(torch.int8)
