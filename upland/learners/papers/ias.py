"""IAS: Incremental Architecture Search (Huang, François-Lavet, Rabusseau and Pineau).

One network gains an output for each new class and trains on all the data that is left. Six larger
copies of it then compete with it, and the winner trains on (section 2.1).
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from upland.learners.exemplars import without
from upland.learners.learner import Learner
from upland.learners.papers.descent import one_thread
from upland.learners.papers.epochs import IasOptions, Trainer, train_candidate
from upland.learners.papers.holdout import HoldOut
from upland.learners.papers.net2net import add_outputs
from upland.learners.papers.network import (
    Network,
    Perceptron,
    Scaling,
    from_state,
    initial,
    keep_outputs,
    seeded,
    to_state,
)
from upland.learners.papers.rows import TrainingRows, with_memory
from upland.learners.papers.search import search
from upland.learners.protocol import ByClass, Context, State

SCALING_FLOOR = 0.25
"""The weights outlive the step, so a first few rows that are alike must not inflate them."""


class Ias(Learner):
    """One growing network.

    >>> learner = Ias().partial_fit([[1, 0, 0], [0, 1, 0]], ["fox", "owl"])
    >>> learner.partial_fit([[0, 0, 1]], ["elk"]).predict([[0, 1, 0], [0, 0, 1]]).tolist()
    ['owl', 'elk']
    """

    Options = IasOptions
    options: IasOptions

    PAPER: ClassVar[dict[str, Any]] = {
        "hidden": (16,),
        "search_first": False,
        "margin": 0.0,
        "max_parameters": None,
        "batch_size": 32,
        "learning_rate": 1e-4,
        "weight_decay": 0.0,
        "patience": 20,
        "tolerance": 0.0,
        "candidate_epochs": 20,
        "drop_after": None,
        "control": False,
        "output_deviation": 0.35,
        "balanced": False,
        "average": False,
        "standardise": False,
        "hold_out": 10,
    }

    network_: Network = ()

    @cached_property
    def _hold_out(self) -> HoldOut:
        return HoldOut(self.options.hold_out)

    def learn(self, new: ByClass, context: Context) -> None:
        self._hold_out = self._hold_out.with_rows(new, context)
        memory, grown = context.memory, with_memory(new, context.memory)
        columns = range(max(len(memory), max(new) + 1))
        parts = {column: grown.get(column) or [memory.exemplars(column)] for column in columns}
        self._fit(parts, context, grow=len(memory) > 1 or self.options.search_first)

    def forget(self, gone: ByClass, emptied: Sequence[int], context: Context) -> bool:
        self._hold_out = self._hold_out.with_rows({}, context)
        kept = [column for column in range(len(context.memory)) if column not in emptied]
        self.network_ = keep_outputs(self.network_, torch.tensor(kept)) if kept else ()
        if gone:
            rows = {column: context.memory.exemplars(column) for column in kept}
            rows |= {column: without(rows[column], gone[column]) for column in gone}
            self._fit({at: [rows[column]] for at, column in enumerate(kept)}, context, grow=False)
        return not kept or not (gone or emptied)

    def merge(self, source: int, target: int, context: Context) -> bool:
        self._hold_out = self._hold_out.with_rows({}, context)
        parts = [[context.memory.exemplars(column)] for column in range(len(context.memory))]
        parts[target] += parts[source]
        kept = [column for column in range(len(parts)) if column != source]
        self.network_ = keep_outputs(self.network_, torch.tensor(kept))
        self._fit({at: parts[column] for at, column in enumerate(kept)}, context, grow=False)
        return False

    def scorer(self) -> nn.Module:
        return Perceptron(self.network_)

    def held_out(self, rows: ByClass, sittings: Tensor) -> tuple[Tensor, Tensor]:
        return self._hold_out.score(rows, sittings, self.scorer())

    def state(self) -> dict[str, Tensor]:
        return to_state(self.network_, "layer") | self._hold_out.state()

    def load(self, state: State) -> None:
        self.network_, self._hold_out = from_state(state, "layer"), self._hold_out.loaded(state)

    @one_thread()
    def _fit(self, parts: Mapping[int, Sequence[Tensor]], context: Context, grow: bool) -> None:
        """Figure 1, on all the rows there are of every class."""
        options, generator = self.options, seeded(context.seed)
        self._hold_out, held = self._hold_out.split(parts, parts)
        examples = TrainingRows(parts, held)
        if not len(examples.classes):
            return
        features, scaling = torch.cat(examples.parts), Scaling.none(examples.width)
        if options.standardise:
            scaling = Scaling.of(features[:: 1 + len(features) // 2000], SCALING_FLOOR)
        # A class too small to hold rows out is watched on those it trains on, or nothing would
        # keep training going until it is learned.
        small = ~torch.isin(examples.classes, examples.classes[examples.held])
        data = {
            "features": scaling.apply_(features).numpy(),
            "classes": examples.classes.numpy(),
            "training": (~examples.held).nonzero()[:, 0].numpy(),
            "validation": (examples.held | small).nonzero()[:, 0].numpy(),
        }
        trainer = Trainer(data, options, generator)

        known = len(self.network_[-1].bias) if self.network_ else 0
        if known > 1:
            network = scaling.unfold(self.network_)
            network = add_outputs(network, len(parts) - known, options.output_deviation, generator)
        else:
            # A softmax over one class has learned nothing that is worth keeping.
            network = initial([examples.width, *options.hidden, len(parts)], generator)
        network = trainer.stop_early(network)
        if grow and options.search:
            incumbent, run = trainer.validate(network), context.run_candidates
            if options.control:
                # Accuracy goes on rising after the loss has turned, so candidates would win merely
                # by having trained for longer.
                control = trainer.compete(network)
                incumbent = control if control and control.beats(incumbent, 0) else incumbent
            network = search(network, incumbent, train_candidate, data, options, generator, run)
            network = trainer.stop_early(network, may_stay=True)
        self.network_ = scaling.fold(network)
