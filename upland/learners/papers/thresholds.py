"""HILAND's decision rule (equation 7) and the search for its thresholds (Algorithm 2).

Here classes are in order of precedence: those of the newest head come last.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

LOWEST, HIGHEST = 0.5, 1.0


def local_probabilities(logits: Sequence[Tensor]) -> Tensor:
    """Equation 6, from each head's logits without class 0. A single logit is a sigmoid's."""
    return torch.cat([z.sigmoid() if z.shape[1] == 1 else z.softmax(1) for z in logits], 1)


def decide(probabilities: Tensor, thresholds: Tensor) -> Tensor:
    """Equation 7: the last class that reaches its threshold, or else the most probable one."""
    rank = torch.arange(1, len(thresholds) + 1, device=thresholds.device)
    last = ((probabilities >= thresholds) * rank).amax(1) - 1
    return last.where(last >= 0, probabilities.argmax(1))


def powell(probabilities: Tensor, labels: Tensor, start: Tensor) -> Tensor:
    """The paper's search: Powell's method on the error, equation 8."""
    from scipy.optimize import minimize  # Slow to import, and most models never need it.

    def error(thresholds: NDArray[np.float64]) -> float:
        decisions = decide(probabilities, torch.tensor(thresholds, dtype=probabilities.dtype))
        return int((decisions != labels).sum()) / len(labels)

    bounds = [(LOWEST, HIGHEST)] * len(start)
    found = minimize(error, start.double().numpy(), method="Powell", bounds=bounds, tol=1e-6)
    return torch.tensor(found.x, dtype=probabilities.dtype)


def exact(probabilities: Tensor, labels: Tensor, start: Tensor) -> Tensor:
    """Move one threshold at a time to its best value, until no single one can lower the error.

    The error is a step function of a threshold, with a step at each row's probability, so one sort
    finds its minimum.
    """
    values, truth, thresholds = probabilities.numpy(), labels.numpy(), start.numpy().copy()
    reached, fallback = values >= thresholds, values.argmax(1)
    rank = np.arange(1, len(thresholds) + 1, dtype=np.int32)
    within_reach = [np.flatnonzero(column >= LOWEST) for column in values.T]
    improved = True
    while improved:
        improved = False
        for column, rows in reversed(list(enumerate(within_reach))):
            others = reached[rows] * rank
            others[:, column] = 0
            last = others.max(1) - 1
            otherwise = np.where(last >= 0, last, fallback[rows])
            gains = (truth[rows] == column).astype(int) - (truth[rows] == otherwise)
            matters = (last < column) & (gains != 0)
            steps, gains = values[rows[matters], column], gains[matters]
            best = _best_cut(steps, gains)
            improved |= gains[steps >= best].sum() > gains[steps >= thresholds[column]].sum()
            thresholds[column] = best
            reached[rows, column] = values[rows, column] >= best
    return torch.from_numpy(thresholds)


def _best_cut(steps: NDArray[np.float32], gains: NDArray[np.int64]) -> np.float32:
    """The threshold with the highest sum of `gains` at or above it, mid-way in the widest gap."""
    edges = np.unique(np.concatenate([steps, np.array([LOWEST, HIGHEST], steps.dtype)]))
    # Cut i lets in edges[i] and all above it, and may lie anywhere above edges[i - 1].
    totals = np.bincount(edges.searchsorted(steps), gains, len(edges))[::-1].cumsum()[::-1]
    gaps = np.diff(edges, prepend=edges[0])
    best = np.lexsort((gaps, totals))[-1]
    middle = edges[best] - gaps[best] / 2
    return np.float32(middle if best and middle > edges[best - 1] else edges[best])
