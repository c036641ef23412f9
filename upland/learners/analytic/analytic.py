"""Class-balanced ridge regression on a fixed random expansion of the features.

With h = relu(P x / |x|), the weights are (G + penalty x I)⁻¹ Mᵀ. M holds each class's mean of h,
and G is the sum over classes of the mean of h hᵀ. Both are sums, so the result does not depend on
how the images were split into steps. The expansion follows RanPAC (McDonnell et al. 2023).

A step costs rows x width² for the sums and width³ / 3 for the solution, however much was learned
before. A small step skips both: its rows wait beside G until there are enough of them.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import torch
from pydantic import Field
from torch import Tensor, nn

from upland.learners.analytic.ridge import System, factor_of
from upland.learners.analytic.sums import Sums
from upland.learners.exemplars import joined
from upland.learners.learner import Learner, LearnerOptions
from upland.learners.protocol import ByClass, Context, Memory, State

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
    derived = ("weights",)
    calibration_rows = 1200

    class Options(LearnerOptions):
        width: int = Field(default=8192, ge=1, le=32768)
        """Random features. Time grows with its square and its cube, accuracy slowly."""
        penalty: float | None = Field(default=None, gt=0)
        """The ridge penalty. By default it follows from the training data."""

    options: Options
    _state: State = {}
    _system: System | None = None
    _expand: Callable[[Tensor], Tensor] | None = None

    def learn(self, new: ByClass, context: Context) -> None:
        if not self._state:
            features = next(iter(new.values())).shape[1]
            self._state = {"projection": _projection(features, self.options.width, self.seed)}
        self._revise(new, {}, {}, context.memory)

    def forget(self, gone: ByClass, emptied: Sequence[int], context: Context) -> bool:
        return self._revise({}, gone, dict.fromkeys(emptied), context.memory)

    def merge(self, source: int, target: int, context: Context) -> bool:
        if (rows := self._sums.rows_of(source, context.memory)) is not None:
            return self._revise({target: rows}, {}, {source: None}, context.memory)
        self._take_up(self._sums.folded())
        return self._revise({}, {}, {source: target}, context.memory)

    def reorder(self, columns: Sequence[int]) -> None:
        self._take_up(self._sums.select(columns))

    def compact(self, memory: Memory) -> None:
        sums = self._sums
        only_here = (sums.counts > torch.tensor(memory.sizes()))[sums.waiting_columns].any()
        if only_here or sums.gram.rows is not None:
            self._take_up(sums.folded())

    def scorer(self) -> Scorer:
        return Scorer(self._state["projection"], self._weights())

    def held_out(self, rows: ByClass, sittings: Tensor) -> tuple[Tensor, Tensor]:
        """Exact scores without each sitting, from the hat matrix. A class's only one has none."""
        system, sums = self._solved(), self._sums
        features, columns = joined(rows)
        positions = (sittings.bincount()[sittings] < sums.counts[columns]).nonzero()[:, 0]
        expanded, columns = sums.expand(features[positions]), columns[positions]
        targets = nn.functional.one_hot(columns, len(sums.counts))
        errors = targets - expanded.cpu() @ self._weights()
        for members, hat in system.hat_blocks(expanded, sittings[positions]):
            values, vectors = torch.linalg.eigh(hat.cpu() / sums.counts[columns[members, None]])
            undone = vectors / (1 - values.clamp(0, 0.999)[:, None]) @ vectors.mT
            errors[members] = undone.float() @ errors[members]
        return positions, LOGIT_SCALE * (targets - errors)

    def state(self) -> dict[str, Tensor]:
        return {"weights": self._weights(), **self._state} if self._state else {}

    def load(self, state: State) -> None:
        self._state, self._system, self._expand = state, None, None

    @property
    def _device(self) -> torch.device:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")

    @property
    def _sums(self) -> Sums:
        projection = self._state["projection"]
        self._expand = self._expand or Scorer(projection, torch.empty(0)).to(self._device).expand
        return Sums.load(self._state, self._expand, *projection.shape)

    def _take_up(self, sums: Sums) -> None:
        self._state, self._system = {"projection": self._state["projection"], **sums.state()}, None

    def _revise(
        self, added: ByClass, removed: ByClass, dropped: Mapping[int, int | None], memory: Memory
    ) -> bool:
        sums, exact = self._sums.revised(added, removed, dropped, memory)
        self._take_up(sums)
        return exact

    def _solved(self) -> System:
        """Put off until it is needed, so that a correction of several parts solves only once."""
        if self._system is None:
            # Without a bound no old version stores the matrix, so pending terms would save nothing.
            if self.memory is None and (sums := self._sums).gram.rows is not None:
                self._take_up(sums.folded())
            sums = self._sums
            penalty = self.options.penalty or choose_penalty(sums)
            factor = factor_of(sums.gram, self.options.width, penalty, self._device)
            self._system = System(factor, torch.cat([rows for _, rows in sums.waiting_terms()]))
        return self._system

    def _weights(self) -> Tensor:
        if "weights" not in self._state:
            weights = self._solved().solve(self._sums.means.to(self._device))
            self._state = {**self._state, "weights": weights.cpu().contiguous()}
        return self._state["weights"]


def choose_penalty(sums: Sums) -> float:
    """A penalty that grows as classes overlap, and falls as small classes fill up.

    With fewer rows than features it is smaller, since the spare directions damp the fit already.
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
    penalty *= min(1, float(counts.sum()) / sums.waiting.shape[1])
    above_rounding_errors = 1e-7 * len(counts)
    return float(3 ** round(math.log(max(penalty, above_rounding_errors), 3)))


@functools.lru_cache(maxsize=1)  # Every revision of the backbone starts a learner afresh.
def _projection(features: int, width: int, seed: int) -> Tensor:
    """Random directions, orthogonal within each block so that fewer of them repeat each other."""
    drawn = torch.randn(features, width, generator=torch.Generator().manual_seed(seed))
    blocks = [torch.linalg.qr(block)[0] for block in drawn.split(min(features, 512), dim=1)]
    return (torch.cat(blocks, 1) * 32 * math.sqrt(features)).round().clamp(-127, 127).to(torch.int8)
