"""From any learner's scores to honest probabilities, and to "unlike anything I know"."""

import math
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from upland.learners.novelty import Residual
from upland.unknown import UNKNOWN_RATE

SCORE_SHARE = 2
"""How much the top score counts beside nearness, each in units of its own spread."""

EVEN_CLASSES = 0.05
"""Rarities whose squared differences from their mean sum to less than this hardly differ."""

BLOCK_ROWS = 2048

FEW_ROWS = 40
"""Fewer held-out rows do not show the 5% quantile, so a normal distribution is assumed."""

_THRESHOLD_LOGIT = math.log(1 / UNKNOWN_RATE - 1)


@dataclass(frozen=True)
class Calibration:
    """The defaults serve until some class has two images, and so one to hold out."""

    slope: float = 1
    bend: float = 0
    """Logits are slope x score + bend x asinh(score). Ridge scores need the second term."""
    score_weight: float = 0
    threshold: float = 0.3
    """The familiarity that `UNKNOWN_RATE` of known images fall short of."""
    allowance: float = 0
    """Times the rarity of the best class: few images cover less of what a class can look like."""
    spread: float = 0.1
    """Of the logistic distribution that stands for the familiarity of known images."""
    by_residual: float = 0
    """1 if nearness is the exemplars' `Residual`, and 0 if it is what the moments give."""

    def logits(self, scores: Tensor) -> Tensor:
        return self.slope * scores + self.bend * scores.asinh()

    def familiarity(self, near: Tensor, scores: Tensor, rarity: Tensor) -> Tensor:
        return near + self.score_weight * scores.amax(1) + self.allowance * rarity[scores.argmax(1)]

    def novelty(self, familiarity: Tensor) -> Tensor:
        """About the share of known images that are more familiar."""
        return ((self.threshold - familiarity) / self.spread + _THRESHOLD_LOGIT).sigmoid()

    def blend(self, other: Calibration, share: float) -> Calibration:
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Calibration(*(mine + share * (theirs - mine) for mine, theirs in pairs))


class CalibratedScorer(nn.Module):
    """From features to probabilities [n, classes] and novelty [n]."""

    def __init__(
        self, scorer: nn.Module, nearness: nn.Module, rarity: Tensor, calibration: Calibration
    ) -> None:
        super().__init__()
        self.scorer, self.nearness, self.calibration = scorer, nearness, calibration
        self.rarity = nn.Buffer(rarity)
        self.eval()

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        fit, scores = self.calibration, self.scorer(features)
        familiarity = fit.familiarity(self.nearness(features), scores, self.rarity)
        return fit.logits(scores).softmax(1), fit.novelty(familiarity)

    def anonymous(self) -> CalibratedScorer:
        """The same, to pass on: it holds no exemplar."""
        if not isinstance(near := self.nearness, Residual):
            return self
        return CalibratedScorer(self.scorer, near.anonymous(), self.rarity, self.calibration)

    @torch.no_grad()
    def classify(self, features: NDArray[Any]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """`forward` for any number of rows."""
        blocks = np.split(features, range(BLOCK_ROWS, len(features), BLOCK_ROWS))
        answers = [self(torch.tensor(block, dtype=torch.float32)) for block in blocks]
        probabilities, novelty = (torch.cat(parts).numpy() for parts in zip(*answers, strict=True))
        return probabilities, novelty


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


def fit_novelty(fit: Calibration, familiarity: Tensor) -> Calibration:
    """With the threshold and spread that suit rows like these held-out ones."""
    if (rows := len(familiarity)) >= FEW_ROWS:
        threshold, median = np.quantile(familiarity.numpy(), [UNKNOWN_RATE, 0.5], method="weibull")
    else:
        from scipy.special import stdtrit

        # A few photos from one sitting can be nearly equal; later ones will differ more.
        deviation = max(float(familiarity.std()), 0.05) * (1 + 1 / rows) ** 0.5
        median = float(familiarity.mean())
        threshold = median + stdtrit(max(rows - 1, 3), UNKNOWN_RATE) * deviation
    spread = max(float(median - threshold), 1e-4) / _THRESHOLD_LOGIT
    return replace(fit, threshold=float(threshold), spread=spread)


def fit_unknown(near: Tensor, scores: Tensor, columns: Tensor, rarity: Tensor) -> Calibration:
    """All three parts of familiarity, and the novelty that follows from it."""
    top, rarer = scores.amax(1), rarity[columns] - rarity[columns].mean()
    weight = SCORE_SHARE * float(near.std() / top.std()) if top.std() > 1e-6 else 0
    fall = -float(rarer @ (near + weight * top) / (rarer @ rarer + EVEN_CLASSES))
    fit = Calibration(score_weight=weight, allowance=max(0, fall))
    return fit_novelty(fit, fit.familiarity(near, scores, rarity))
