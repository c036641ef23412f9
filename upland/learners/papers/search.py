"""One round of architecture search: the six candidates against the incumbent."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from upland.learners.candidates import Arrays, RunCandidates
from upland.learners.learner import LearnerOptions
from upland.learners.papers import net2net
from upland.learners.papers.network import Network, draw_seed, is_finite, parameter_count


class SearchOptions(LearnerOptions):
    """What `ias` and `hiland-ias` have in common."""

    search: bool = True
    """Whether to try larger architectures at all."""

    margin: float = Field(2.0, ge=0)
    """By how many standard errors a candidate must beat a smaller one. 0 takes any gain."""

    max_parameters: int | None = Field(2_000_000, ge=1)
    """Larger candidates are not tried."""


class Outcome(NamedTuple):
    """A trained network and how it did."""

    network: Network

    scores: Tensor
    """Each validation row's part of the network's score, which is their sum. At most 0."""

    def beats(self, other: Outcome, margin: float) -> bool:
        """A paired test: rows on which the two agree add nothing to the noise."""
        gains = (self.scores - other.scores).double()
        # The constant keeps rounding from breaking a tie.
        return bool(gains.sum() > margin * gains.norm() + 1e-7)


@dataclass(frozen=True)
class Trial[Settings: SearchOptions]:
    """What a candidate's training needs besides the shared data."""

    network: Network
    seed: int
    options: Settings
    bar: float = -math.inf
    """The incumbent's score."""


def search[Settings: SearchOptions](
    start: Network,
    incumbent: Outcome,
    train: Callable[[Trial[Settings], Arrays], Outcome | None],
    data: Arrays,
    options: Settings,
    generator: torch.Generator,
    run_candidates: RunCandidates,
) -> Network:
    """The winner's network. Candidates grow from `start`; `train` gives None for a drop-out."""
    flawless = Outcome(incumbent.network, torch.zeros_like(incumbent.scores))
    if not options.search or not flawless.beats(incumbent, options.margin):
        return incumbent.network
    # The largest go first, so that workers finish at about the same time.
    grown = sorted(net2net.candidates(start, generator), key=parameter_count)[::-1]
    trials = [
        Trial(network, draw_seed(generator), options, float(incumbent.scores.sum()))
        for network in grown
        if options.max_parameters is None or parameter_count(network) <= options.max_parameters
    ]
    winner = incumbent
    for outcome in reversed(run_candidates(train, trials, data) if trials else []):
        if outcome and is_finite(outcome.network) and outcome.beats(winner, options.margin):
            winner = outcome
    return winner.network


def class_weights(classes: Tensor) -> Tensor:
    """A weight for each row that turns a weighted sum into a mean of the classes' means."""
    counts = classes.bincount()
    return 1 / (counts[classes] * counts.count_nonzero())


def take(array: NDArray[Any], positions: Tensor) -> Tensor:
    """A copy of some rows of a shared, read-only array."""
    return torch.from_numpy(array.take(positions.numpy(), axis=0))
