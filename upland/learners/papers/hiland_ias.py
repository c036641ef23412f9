"""HILAND and IAS joined: a frozen head a step, whose architecture IAS candidates compete for.

Class 0's logit is what the earlier heads say of an image, so a head decides only where its odds
against class 0 pass a threshold. The thresholds are tuned on held-out exemplars.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from upland.learners.candidates import Arrays
from upland.learners.papers.descent import one_thread
from upland.learners.papers.frozen import FrozenHeads
from upland.learners.papers.heads import HeadOptions, TrainingSet, train_head
from upland.learners.papers.network import Network, draw_seed, forward, initial, seeded
from upland.learners.papers.rows import TrainingRows
from upland.learners.papers.search import Outcome, SearchOptions, Trial, class_weights, search, take
from upland.learners.protocol import Context

WARM_UP = 0.25
"""The share of a full training that a head has had when candidates first grow from it."""

HEAD_SPREAD, RARITY_SPREAD, SCALE_SPREAD = 1.0, 5.0, 0.3
"""How far from zero the three numbers in `tuned_shift` are expected to lie."""


class HilandIasOptions(HeadOptions, SearchOptions):
    hidden: tuple[PositiveInt, ...] = Field((16,), min_length=1)
    """The widths of a head's hidden layers before the search."""

    rounds: int = Field(2, ge=1)
    """The most rounds of candidates in a step. Another follows only if one of them won."""

    tune: bool = True
    """Whether to tune the thresholds. They stay at zero otherwise."""

    learning_rate: float = Field(0.05, gt=0)
    """SGD's, at the start of a head's training."""

    noise: float = Field(0.7, ge=0)
    """As for `hiland`. A head with hidden layers would learn the few exemplars by heart without."""


class HilandIas(FrozenHeads):
    """One frozen head with hidden layers a step.

    >>> learner = HilandIas().partial_fit([[1, 0, 0], [0, 1, 0]], ["fox", "owl"])
    >>> learner.partial_fit([[0, 0, 1]], ["elk"]).predict([[0, 1, 0], [0, 0, 1]]).tolist()
    ['owl', 'elk']
    """

    Options = HilandIasOptions
    options: HilandIasOptions

    @property
    def anchored(self) -> bool:
        return True

    def _train(self, training: TrainingSet, examples: TrainingRows, context: Context) -> Network:
        options, generator = self.options, seeded(context.seed)
        scaling, training = training.standardised(generator)
        network = initial([examples.width, *options.hidden, len(training.covered)], generator)
        warm_up = math.ceil(WARM_UP * training.iterations(options))
        network = train_head(network, training, options, warm_up, generator)
        data = {
            "features": training.take(torch.arange(len(examples.classes))).numpy(),
            "classes": examples.classes.numpy(),
            "held": examples.held.numpy(),
            "covered": np.array(training.covered),
            "anchors": np.asarray(training.anchors),
        }
        for _ in range(options.rounds):
            # The incumbent trains as long as the candidates, so only architecture can win.
            incumbent = train_candidate(Trial(network, draw_seed(generator), options), data)
            run = context.run_candidates
            network = search(network, incumbent, train_candidate, data, options, generator, run)
            if network is incumbent.network:
                break
        return scaling.fold(network)

    def _tune(self, examples: TrainingRows, covered: Sequence[int], seed: int) -> Tensor:
        if not self.options.tune or not examples.held.any():
            return self.thresholds_
        scores = self.scorer()(examples.take(examples.held.nonzero()[:, 0]))
        rarity = torch.zeros_like(self.thresholds_)
        rarity[covered] = torch.tensor(examples.counts)[covered].rsqrt()
        return self.thresholds_ + tuned_shift(scores, examples.classes[examples.held], rarity)


@one_thread()
def train_candidate(trial: Trial[HilandIasOptions], data: Arrays) -> Outcome:
    """Train one candidate, wherever `run_candidates` puts it."""
    classes = torch.tensor(np.where(data["held"], -1, data["classes"]))
    covered, anchors = data["covered"].tolist(), torch.tensor(data["anchors"])
    training = TrainingSet(partial(take, data["features"]), classes, covered, anchors)
    iterations = training.iterations(trial.options)
    network = train_head(trial.network, training, trial.options, iterations, seeded(trial.seed))
    return _validate(network, data)


def _validate(network: Network, data: Arrays) -> Outcome:
    """Scores by the loss, as a few held-out exemplars a class are too few to compare accuracies."""
    held, covered = torch.tensor(data["held"].nonzero()[0]), torch.tensor(data["covered"])
    classes, anchors = take(data["classes"], held), take(data["anchors"], held)
    logits = pad(anchors, (0, 1 + len(covered) - anchors.shape[1]))
    logits[:, 0] += math.log(max(1, data["classes"].max() + 1 - len(covered)))
    logits[:, 1:] += forward(network, take(data["features"], held))
    labels = (torch.searchsorted(covered, classes) + 1) * torch.isin(classes, covered)
    losses = cross_entropy(logits, labels, reduction="none")
    return Outcome(network, -class_weights(classes) * losses)


def tuned_shift(scores: Tensor, classes: Tensor, rarity: Tensor) -> Tensor:
    """How far to raise the new head's thresholds, from the `scores` of held-out rows.

    A class has too few such rows to set a threshold of its own. So the head's classes, those with a
    `rarity`, share one, plus a part in proportion to it: classes of few images come out too timid.
    The scores' scale is fitted as well, so that overconfidence is not mistaken for a bias.
    """
    from scipy.optimize import minimize  # Slow to import, and prediction never needs it.

    ways = torch.stack([HEAD_SPREAD * (rarity > 0), RARITY_SPREAD * rarity], 1).double()
    weights = class_weights(classes).double()
    weights /= weights.square().sum()  # They now sum to the effective number of rows.

    def surprise(guess: NDArray[np.float64]) -> float:
        logits = (scores - ways @ torch.tensor(guess[:2])) * math.exp(SCALE_SPREAD * guess[2])
        return float(cross_entropy(logits, classes, reduction="none") @ weights + guess @ guess / 2)

    best = minimize(surprise, np.zeros(3), method="L-BFGS-B", bounds=[(-10, 10)] * 3, tol=1e-7)
    return (ways @ torch.tensor(best.x[:2])).float()
