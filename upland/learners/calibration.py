"""From any learner's scores to honest probabilities, and to "unlike anything I know"."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import normalize

from upland.learners.novelty import Moments

PASS_RATE = 0.95
"""The share of images of known classes that should not be called unknown."""

SCORE_SHARE = 2
"""How much the top score counts beside nearness, each in units of its own spread."""

EVEN_CLASSES = 0.05
"""Rarities whose squared differences from their mean sum to less than this hardly differ."""

TWIN_DISTANCE, TWIN_ROWS = 0.5, 16
"""A twin lies within this share of the usual distance inside a class. It is sought among so many
rows, since among hundreds even unrelated images have a close neighbour."""

BLOCK_ROWS = 2048

FEW_ROWS = 40
"""Fewer held-out rows do not show the 5% quantile, so a normal distribution is assumed."""


@dataclass(frozen=True)
class Calibration:
    """The defaults serve until some class has two images, and so one to hold out."""

    slope: float = 1
    bend: float = 0
    """Logits are slope x score + bend x asinh(score). Ridge scores need the second term."""
    score_weight: float = 0
    threshold: float = 0.3
    """An image is unknown if its familiarity is below this."""
    allowance: float = 0
    """Times the rarity of the best class: few images cover less of what a class can look like."""

    def logits(self, scores: Tensor) -> Tensor:
        return self.slope * scores + self.bend * scores.asinh()

    def familiarity(self, near: Tensor, scores: Tensor, rarity: Tensor) -> Tensor:
        return near + self.score_weight * scores.amax(1) + self.allowance * rarity[scores.argmax(1)]

    def blend(self, other: "Calibration", share: float) -> "Calibration":
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Calibration(*(mine + share * (theirs - mine) for mine, theirs in pairs))


class CalibratedScorer(nn.Module):
    """From features to probabilities [n, classes] and whether each image is unknown [n]."""

    def __init__(self, scorer: nn.Module, moments: Moments, calibration: Calibration) -> None:
        super().__init__()
        self.scorer, self.nearness, self.calibration = scorer, moments.module(), calibration
        self.rarity = nn.Buffer(moments.rarity())
        self.eval()

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        fit, scores = self.calibration, self.scorer(features)
        unknown = self.familiarity(features, scores) < fit.threshold
        return fit.logits(scores).softmax(1), unknown

    @torch.no_grad()
    def classify(self, features: NDArray[Any]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """`forward` for any number of rows."""
        blocks = np.split(features, range(BLOCK_ROWS, len(features), BLOCK_ROWS))
        answers = [self(torch.tensor(block, dtype=torch.float32)) for block in blocks]
        probabilities, unknown = (torch.cat(parts).numpy() for parts in zip(*answers, strict=True))
        return probabilities, unknown

    def familiarity(self, features: Tensor, scores: Tensor) -> Tensor:
        return self.calibration.familiarity(self.nearness(features), scores, self.rarity)


def without_twin(rows: Iterable[Tensor]) -> Tensor:
    """Which of the classes' rows have no near twin, such as a photo from the same sitting.

    Held out, a twin is recognised far more easily than any later image will be.
    """
    nearest, distances = [], []
    for unit in (normalize(block) for part in rows for block in part.split(TWIN_ROWS)):
        apart = (1 - unit @ unit.T).fill_diagonal_(torch.inf)
        nearest.append(apart.amin(1))
        distances.append(apart[apart.isfinite()])
    found, typical = torch.cat(nearest), torch.cat(distances).mean().nan_to_num()
    leaves_a_quarter = found.kthvalue(1 + 3 * len(found) // 4).values
    return found >= torch.minimum(TWIN_DISTANCE * typical, leaves_a_quarter)


def fit_probabilities(scores: Tensor, columns: Tensor) -> tuple[float, float]:
    """The slope and bend under which the top probability best foretells a right answer."""
    from scipy import optimize  # Slow to import, and prediction never needs it.

    right = (scores.argmax(1) == columns).double().numpy()
    # One imagined answer of each kind, or a few rows that are all right would promise certainty.
    right = (right * len(right) + 1) / (len(right) + 2)
    below_top = torch.stack([s - s.amax(1, keepdim=True) for s in (scores, scores.asinh())], -1)

    def loss(logs: np.typing.NDArray[np.float64]) -> float:
        total = (below_top @ torch.from_numpy(logs).float().exp()).exp_().sum(1, dtype=torch.double)
        top = (1 / total).clamp(1e-6, 1 - 1e-6).numpy()
        return float(-np.mean(right * np.log(top) + (1 - right) * np.log1p(-top)))

    simplex = [[0, -1], [-1, 1], [-2, -2]]
    found = optimize.minimize(
        loss,
        np.zeros(2),
        method="Nelder-Mead",
        bounds=[(-5, 4)] * 2,
        options={"initial_simplex": simplex, "xatol": 0.05, "fatol": 1e-4},
    )
    slope, bend = np.exp(found.x).tolist()
    return slope, bend


def fit_threshold(near: Tensor) -> float:
    """What `PASS_RATE` of rows like these held-out ones would reach."""
    if (rows := len(near)) >= FEW_ROWS:
        return float(np.quantile(near.numpy(), 1 - PASS_RATE, method="weibull"))
    from scipy.special import stdtrit

    # A few photos from one sitting can be nearly equal; later ones will differ more.
    spread = max(float(near.std()), 0.05) * (1 + 1 / rows) ** 0.5
    return float(near.mean() - stdtrit(max(rows - 1, 3), PASS_RATE) * spread)


def fit_unknown(near: Tensor, scores: Tensor, columns: Tensor, rarity: Tensor) -> Calibration:
    """All three parts of familiarity, and its threshold, from many held-out rows."""
    top, rarer = scores.amax(1), rarity[columns] - rarity[columns].mean()
    weight = SCORE_SHARE * float(near.std() / top.std()) if top.std() > 1e-6 else 0
    fall = -float(rarer @ (near + weight * top) / (rarer @ rarer + EVEN_CLASSES))
    fit = Calibration(score_weight=weight, allowance=max(0, fall))
    return replace(fit, threshold=fit_threshold(fit.familiarity(near, scores, rarity)))
