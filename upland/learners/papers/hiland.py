"""HILAND: Hierarchical Incremental Learning Appending Naive Discriminators.

Each step appends a linear head, trained to tell the step's classes from each other and from
"class 0", the exemplars of all earlier classes (Algorithm 1-TL). Thresholds then settle which head
decides (Algorithm 2).
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from upland.learners.papers.frozen import RETIRED, FrozenHeads, Head
from upland.learners.papers.heads import HeadOptions, TrainingSet, train_head
from upland.learners.papers.network import Network, Perceptron, initial, keep_outputs, seeded
from upland.learners.papers.rows import TrainingRows
from upland.learners.papers.thresholds import (
    HIGHEST,
    LOWEST,
    decide,
    exact,
    local_probabilities,
    powell,
)
from upland.learners.protocol import Context

LEAD = 0.1
"""How far, in logits, variant I's decision is lifted above classes that were more probable."""


class HilandOptions(HeadOptions):
    variant: Literal["I", "II"] = "II"
    """I takes a softmax in each head (Algorithm 1), II one over all heads (Algorithm 1.b)."""

    thresholds: Literal["exact", "powell", "fixed"] = "exact"
    """How variant I finds its thresholds. In variant II they cannot change a decision."""

    threshold: float = Field(0.5, ge=LOWEST, le=HIGHEST)
    """Every class's threshold when they are fixed, and where the exact search starts."""

    anchor: bool = True
    """In variant II, take class 0's logit from the earlier heads, so that all share one scale."""

    handicap: float = Field(8.0, ge=0)
    """See `HeadOptions`. With no tuned thresholds, nothing else speaks up for small classes."""

    standardise: bool = True
    """Train on centred and scaled features. The finished head takes them as they are."""

    extra_iterations: int = Field(0, ge=0)
    """The kth head trains for k times this many iterations more."""


class Hiland(FrozenHeads):
    """One frozen linear head a step.

    >>> learner = Hiland().partial_fit([[1, 0, 0], [0, 1, 0]], ["fox", "owl"])
    >>> learner.partial_fit([[0, 0, 1]], ["elk"]).predict([[0, 1, 0], [0, 0, 1]]).tolist()
    ['owl', 'elk']
    """

    Options = HilandOptions
    options: HilandOptions

    PAPER: ClassVar[dict[str, Any]] = {
        "anchor": False,
        "standardise": False,
        "learning_rate": 0.01,
        "weight_decay": 0.0,
        "anneal": False,
        "epochs": 0,
        "hold_out": None,
        "replay": None,
        "thresholds": "powell",
    }
    """HILAND-II as on CIFAR-100. The memory, 2,000 exemplars there, is not an option."""

    @property
    def anchored(self) -> bool:
        return self.options.anchor and self.options.variant == "II"

    def scorer(self) -> nn.Module:
        if self.options.variant == "II" or not self.heads_:
            # A class with half the global softmax is the arg max, so equation 7 is the arg max.
            return super().scorer()
        return Hierarchy(self.heads_, self.thresholds_)

    def _train(self, training: TrainingSet, examples: TrainingRows, context: Context) -> Network:
        generator, own = seeded(context.seed), len(training.covered)
        class_0 = not self.anchored and 1 < own < len(examples.counts)
        network = initial([examples.width, class_0 + own], generator)
        k = 1 + sum(bool(head.network[0].weight.any()) for head in self.heads_)
        iterations = training.iterations(self.options) + self.options.extra_iterations * k
        if self.options.standardise:
            scaling, training = training.standardised(generator)
            network = scaling.fold(
                train_head(network, training, self.options, iterations, generator)
            )
        else:
            network = train_head(network, training, self.options, iterations, generator)
        return keep_outputs(network, class_0 + torch.arange(own))

    def _tune(self, examples: TrainingRows, covered: Sequence[int], seed: int) -> Tensor:
        if self.options.variant == "II":
            return self.thresholds_
        start = torch.full((len(examples.counts),), self.options.threshold)
        if self.options.thresholds == "fixed":
            return start
        # The paper tunes on the stored exemplars, so new classes get no more rows than old ones.
        old = [count for column, count in enumerate(examples.counts) if column not in covered]
        stored = torch.cat([torch.arange(n) < max(old or [n]) for n in examples.counts])
        rows = stored & ~examples.held
        if not rows.any():
            return start
        local = LocalProbabilities(self.heads_)
        probabilities, labels = examples.through(local)[rows], local.places[examples.classes[rows]]
        if self.options.thresholds == "exact":
            return exact(probabilities, labels, start)[local.places]
        start.uniform_(LOWEST, HIGHEST, generator=seeded(seed))
        return powell(probabilities, labels, start)[local.places]


class LocalProbabilities(nn.Module):
    """Equation 6 for the outputs that still speak for a class, oldest first."""

    live: Tensor
    columns: Tensor
    places: Tensor

    def __init__(self, heads: Sequence[Head]) -> None:
        super().__init__()
        self.heads = nn.ModuleList(Perceptron(head.network) for head in heads)
        columns = torch.cat([head.columns for head in heads])
        self.register_buffer("live", (columns != RETIRED).nonzero()[:, 0])
        self.register_buffer("columns", columns[self.live])
        self.register_buffer("places", self.columns.argsort())

    def forward(self, features: Tensor) -> Tensor:
        return local_probabilities([head(features) for head in self.heads])[:, self.live]


class Hierarchy(nn.Module):
    """Variant I's scores: log probabilities, with the class that equation 7 picks put on top."""

    thresholds: Tensor

    def __init__(self, heads: Sequence[Head], thresholds: Tensor) -> None:
        super().__init__()
        self.local = LocalProbabilities(heads)
        self.register_buffer("thresholds", thresholds[self.local.columns])

    def forward(self, features: Tensor) -> Tensor:
        probabilities: Tensor = self.local(features)
        chosen = self.local.places == decide(probabilities, self.thresholds)[:, None]
        scores = probabilities[:, self.local.places].clamp(min=1e-6).log()
        rival = scores.masked_fill(chosen, -100.0).amax(1, keepdim=True)
        return scores.where(~chosen, scores.maximum(rival + LEAD))
