"""Training one HILAND head: step 1 of Algorithm 1, and the anchor that Upland adds to it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import one_hot, pad

from upland.learners.learner import LearnerOptions
from upland.learners.papers.descent import Descent
from upland.learners.papers.network import LENGTH, Network, Scaling


class HeadOptions(LearnerOptions):
    """What `hiland` and `hiland-ias` have in common."""

    batch_size: int = Field(200, ge=2)
    """Rows in a batch, rounded down to a balanced number."""

    learning_rate: float = Field(0.03, gt=0)
    """SGD's, at the start of a head's training."""

    momentum: float = Field(0.9, ge=0, lt=1)
    """SGD's."""

    weight_decay: float = Field(0.02, ge=0)
    """The share of each weight lost in an iteration, over the learning rate."""

    iterations: int = Field(350, ge=1)
    """The fewest batches that a head trains on."""

    epochs: float = Field(10, ge=0)
    """Train for this many passes over the step's rows and the exemplars, if that is longer."""

    noise: float = Field(0.0, ge=0)
    """The deviation of noise added to training values once scaled; less on narrow features."""

    handicap: float = Field(0.0, ge=0)
    """The margin, in logits and over the root of n, by which a row of a class of n must be right.

    New images of a class lie further from a few rows than from many, so it needs more room.
    """

    anneal: bool = True
    """Lower the learning rate linearly to zero."""

    drop_after: int | None = Field(None, ge=1)
    """Divide the learning rate by ten after this many iterations."""

    hold_out: int | None = Field(6, ge=2)
    """Never train on every this-manyth row of a class. None trains on all."""

    replay: int | None = Field(20_000, ge=1)
    """The most exemplars read for class 0, which bounds a step's cost. None reads all."""


class BalancedBatches:
    """Draws as many rows of each local label: 0 for all other classes, 1 to L for the `covered`.

    Args:
        classes: The class of each row. Rows of class -1 are never drawn.
        covered: The head's own classes, each of which has rows.
        size: Rows in a batch, rounded down to a multiple of the labels. Each gets at least one.
        generator: The source of randomness.
        rest_share: How many labels' worth of rows class 0 gets.
    """

    def __init__(
        self,
        classes: Tensor,
        covered: Sequence[int],
        size: int,
        generator: torch.Generator,
        rest_share: int = 1,
    ) -> None:
        present, self._counts = classes.unique(return_counts=True)
        self._order = classes.argsort(stable=True)
        self._starts = self._counts.cumsum(0) - self._counts
        self._generator = generator
        own = torch.tensor(list(covered))
        self._rest = (~torch.isin(present, own) & (present >= 0)).nonzero()[:, 0]
        share = rest_share if len(self._rest) else 0
        each = max(1, size // (len(own) + share))
        self._own = torch.searchsorted(present, own).repeat_interleave(each)
        self._rest_rows = share * each
        rows = torch.tensor([self._rest_rows] + [each] * len(own))
        self.labels = torch.arange(len(rows)).repeat_interleave(rows)
        """The local labels, the same in every batch."""

    def draw(self) -> Tensor:
        """The positions of the next batch. Class 0 draws evenly from the classes in it."""
        slots = self._own
        if self._rest_rows:
            rest = torch.randint(len(self._rest), (self._rest_rows,), generator=self._generator)
            slots = torch.cat([self._rest[rest], slots])
        within = torch.randint(2**62, slots.shape, generator=self._generator) % self._counts[slots]
        return self._order[self._starts[slots] + within]


@dataclass(frozen=True)
class TrainingSet:
    """What a head learns from."""

    take: Callable[[Tensor], Tensor]
    """From positions to feature rows."""

    classes: Tensor
    """The class of each row, or -1 for one that is held out."""

    covered: Sequence[int]
    """The head's own classes."""

    anchors: Tensor | None
    """What the earlier heads say of each row, from `anchors`. None trains the head on its own."""

    def iterations(self, options: HeadOptions) -> int:
        passes = math.ceil(options.epochs * len(self.classes) / options.batch_size)
        return max(options.iterations, passes)

    def standardised(self, generator: torch.Generator) -> tuple[Scaling, TrainingSet]:
        """The same set on scaled features, and the scaling, judged from one large batch."""
        sample = BalancedBatches(self.classes, self.covered, 1000, generator, len(self.covered))
        scaling = Scaling.of(self.take(sample.draw()))
        return scaling, replace(self, take=lambda positions: scaling.apply_(self.take(positions)))


def anchors(scores: Tensor, covered: Sequence[int]) -> Tensor:
    """The logits that a new head starts from, given earlier heads' `scores` [rows, known classes].

    Column 0 is class 0: the log of the mean odds of the classes that the head does not cover. The
    other columns are the scores of the known classes that it does cover, in ascending order.
    """
    own = torch.isin(torch.arange(scores.shape[1]), torch.tensor(list(covered)))
    rest = scores[:, ~own].logsumexp(1, keepdim=True) - math.log(max(1, int((~own).sum())))
    return torch.cat([rest, scores[:, own]], 1)


def train_head(
    network: Network,
    training: TrainingSet,
    options: HeadOptions,
    iterations: int,
    generator: torch.Generator,
) -> Network:
    """Train a head by SGD on balanced batches.

    A head on its own has an output for class 0 first, or does without: as a sigmoid if it has one
    output, and otherwise because there are no other classes. An anchored head never has one.
    """
    own = len(training.covered)
    # One share cannot show the variety of all earlier classes, so an anchored head gives them half.
    share = 1 if training.anchors is None else own
    batches = BalancedBatches(
        training.classes, training.covered, options.batch_size, generator, share
    )
    targets, offsets = one_hot(batches.labels, own + 1).float(), None
    if training.anchors is None and len(network[-1].bias) == own:
        targets, offsets = (
            (targets, torch.zeros_like(targets)) if own == 1 else (targets[:, 1:], None)
        )
    descent = Descent(network, "sgd", 0, momentum=options.momentum, decay=options.weight_decay)
    _, kinds, counts = training.classes.unique(return_inverse=True, return_counts=True)
    margins = options.handicap * counts.rsqrt()[kinds, None]
    for iteration in range(iterations):
        positions = batches.draw()
        if training.anchors is not None:
            offsets = pad(training.anchors[positions], (0, own + 1 - training.anchors.shape[1]))
            # Allowing for class 0's share here leaves outputs that hold for equally likely classes.
            offsets[:, 0] += math.log(share)
            offsets -= margins[positions] * targets
        descent.rate = _rate(options, iteration, iterations)
        features = training.take(positions)
        if options.noise:
            # Short rows have less room for noise before their classes run together.
            noise = options.noise * min(1, features.shape[1] ** 0.5 / LENGTH)
            features.add_(torch.randn(features.shape, generator=generator), alpha=noise)
        descent.step(features, targets, offsets)
    return descent.network()


def _rate(options: HeadOptions, iteration: int, iterations: int) -> float:
    rate = options.learning_rate * (1 - iteration / iterations if options.anneal else 1)
    return rate / 10 if options.drop_after and iteration >= options.drop_after else rate
