"""How IAS trains a network: RMSprop by the epoch, watched on validation rows."""

import math
from collections.abc import Iterator
from itertools import islice

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from upland.learners.candidates import Arrays
from upland.learners.papers.descent import Descent, one_thread
from upland.learners.papers.network import Network, forward, seeded
from upland.learners.papers.search import Outcome, SearchOptions, Trial, class_weights, take

NOTE_EVERY = 4
"""Batches between the weights that are averaged; closer ones are too alike to add anything."""


class IasOptions(SearchOptions):
    hidden: tuple[PositiveInt, ...] = Field((64,), min_length=1)
    """The widths of the hidden layers to begin with."""

    search_first: bool = True
    """Search in the first step too. The paper picks the first architecture by hand."""

    batch_size: int = Field(128, ge=1)
    """Rows in a batch."""

    learning_rate: float = Field(2e-3, gt=0)
    """RMSprop's."""

    weight_decay: float = Field(0.3, ge=0)
    """The share of each weight lost in a batch, over the learning rate."""

    dropout: float = Field(0.0, ge=0, lt=1)
    """After every hidden layer but the first. The authors' code has 0.5; their paper has none."""

    patience: int = Field(3, ge=1)
    """Training stops after this many epochs without a lower validation loss."""

    tolerance: float = Field(1e-4, ge=0)
    """A smaller fall in the validation loss does not count."""

    max_epochs: int = Field(200, ge=1)
    """Training stops here at the latest."""

    min_batches: int = Field(40, ge=1)
    """The fewest batches in a balanced epoch, so that a few rows are learned too."""

    candidate_epochs: int = Field(6, ge=1)
    """How long each candidate trains."""

    drop_after: int | None = Field(2, ge=1)
    """A candidate that is not ahead of the incumbent after this many epochs drops out."""

    control: bool = True
    """Train the incumbent for as long as the candidates before they are compared."""

    output_deviation: float | None = Field(None, gt=0)
    """The standard deviation of a new output's weights. None scales them to the existing ones."""

    balanced: bool = True
    """Draw and weigh all classes equally, as a bounded memory or unequal classes need."""

    average: bool = True
    """Validate and keep an epoch's mean weights, which lack the jitter of its last batches."""

    standardise: bool = True
    """Train on centred and scaled features. The finished network takes them as they are."""

    hold_out: int = Field(6, ge=2)
    """Every this-manyth row of a class is for validation."""


class Trainer:
    """Trains on `data`: `features`, their `classes`, and `training` and `validation` positions."""

    def __init__(self, data: Arrays, options: IasOptions, generator: torch.Generator) -> None:
        self._features, self._options, self._generator = data["features"], options, generator
        self._classes = torch.tensor(data["classes"])
        self._training = torch.tensor(data["training"])
        self._validation = torch.tensor(data["validation"])
        self._truth = self._classes[self._validation]
        self._weights = class_weights(self._truth)

    def epochs(self, network: Network) -> Iterator[Network]:
        """The network after each epoch, for as long as is asked."""
        options, outputs = self._options, len(network[-1].bias)
        descent = Descent(
            network,
            "rmsprop",
            options.learning_rate,
            decay=options.weight_decay,
            dropout=options.dropout,
            generator=self._generator,
        )
        while True:
            for block in self._shuffled().split(32 * options.batch_size):
                features = take(self._features, block).split(options.batch_size)
                targets = one_hot(self._classes[block], outputs).float().split(options.batch_size)
                for number, batch in enumerate(zip(features, targets, strict=True)):
                    descent.step(*batch)
                    if options.average and number % NOTE_EVERY == 0:
                        descent.note()
            yield descent.network()

    def stop_early(self, network: Network, *, may_stay: bool = False) -> Network:
        """Train until the validation loss stops falling, and go back to the best epoch."""
        lowest, waited = self._loss(network) if may_stay else math.inf, 0
        for trained in islice(self.epochs(network), self._options.max_epochs):
            loss, waited = self._loss(trained), waited + 1
            if loss < lowest - self._options.tolerance:
                network, lowest, waited = trained, loss, 0
            if waited == self._options.patience:
                break
        if lowest == math.inf:
            rate = self._options.learning_rate
            raise ValueError(f"training diverged at learning_rate={rate}; lower it")
        return network

    def compete(self, network: Network, bar: float = -math.inf) -> Outcome | None:
        """A candidate's training. None if it drops out for not passing the score `bar`."""
        epochs = islice(self.epochs(network), self._options.candidate_epochs)
        for epoch, network in enumerate(epochs, 1):
            if epoch == self._options.drop_after and self.validate(network).scores.sum() <= bar:
                return None
        return self.validate(network)

    def validate(self, network: Network) -> Outcome:
        """The score is the mean per-class validation accuracy, less one."""
        logits = self._logits(network)
        wrong = (logits.argmax(1) != self._truth) | ~logits.isfinite().all(1)
        return Outcome(network, -self._weights * wrong)

    def _loss(self, network: Network) -> float:
        losses = cross_entropy(self._logits(network), self._truth, reduction="none")
        return float(losses @ self._weights if self._options.balanced else losses.mean())

    def _logits(self, network: Network) -> Tensor:
        blocks = self._validation.split(2048)
        return torch.cat([forward(network, take(self._features, block)) for block in blocks])

    def _shuffled(self) -> Tensor:
        options, rows = self._options, self._training
        if not options.balanced:
            return rows[torch.randperm(len(rows), generator=self._generator)]
        # Systematic sampling: rows of equal classes each come once, as in a plain epoch.
        count = max(len(rows), options.min_batches * options.batch_size)
        ends = class_weights(self._classes[rows]).double().cumsum(0)
        ticks = torch.randperm(count, generator=self._generator).double()
        ticks += torch.rand((), generator=self._generator)
        return rows[torch.searchsorted(ends[:-1], ticks * ends[-1] / count)]


@one_thread()
def train_candidate(trial: Trial[IasOptions], data: Arrays) -> Outcome | None:
    """Train one candidate, wherever `run_candidates` puts it."""
    return Trainer(data, trial.options, seeded(trial.seed)).compete(trial.network, trial.bar)
