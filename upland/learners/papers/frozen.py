"""A sequence of frozen heads, one a step: what `hiland` and `hiland-ias` share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from upland.learners.exemplars import without
from upland.learners.learner import Learner
from upland.learners.papers.descent import one_thread
from upland.learners.papers.heads import HeadOptions, TrainingSet, anchors
from upland.learners.papers.holdout import HoldOut
from upland.learners.papers.network import (
    Layer,
    Network,
    Perceptron,
    from_state,
    is_finite,
    to_state,
)
from upland.learners.papers.rows import TrainingRows, with_memory
from upland.learners.protocol import ByClass, Context, State

RETIRED = -1


class Head(NamedTuple):
    network: Network
    columns: Tensor
    """The class that each output speaks for, or `RETIRED`."""


class HeadScores(nn.Module):
    """Each class's logit: the sum of the outputs that speak for it, less its threshold."""

    columns: Tensor
    thresholds: Tensor

    def __init__(self, heads: Sequence[Head], thresholds: Tensor) -> None:
        super().__init__()
        self.heads = nn.ModuleList(Perceptron(head.network) for head in heads)
        columns = torch.cat([torch.empty(0, dtype=torch.long), *(head.columns for head in heads)])
        # Retired outputs are summed in one more column, which is then cut off.
        self.register_buffer("columns", columns.where(columns != RETIRED, len(thresholds)))
        self.register_buffer("thresholds", thresholds)

    def forward(self, features: Tensor) -> Tensor:
        outputs = torch.cat([features[:, :0], *(head(features) for head in self.heads)], 1)
        sums = outputs.new_zeros(features.shape[0], len(self.thresholds) + 1)
        sums = sums.scatter_add(1, self.columns.expand_as(outputs), outputs)
        return sums[:, :-1] - self.thresholds


class FrozenHeads(Learner):
    """Every change appends a head for the classes that it touches. None is ever trained again."""

    options: HeadOptions
    heads_: Sequence[Head] = ()
    thresholds_ = torch.empty(0)
    """One for each class."""

    @cached_property
    def _hold_out(self) -> HoldOut:
        return HoldOut(self.options.hold_out)

    @property
    @abstractmethod
    def anchored(self) -> bool:
        """Whether a head is trained on top of the earlier heads' scores."""

    @abstractmethod
    def _train(self, training: TrainingSet, examples: TrainingRows, context: Context) -> Network:
        """A network with an output for each covered class."""

    @abstractmethod
    def _tune(self, examples: TrainingRows, covered: Sequence[int], seed: int) -> Tensor:
        """The thresholds of all classes, once the new head is in place."""

    def learn(self, new: ByClass, context: Context) -> None:
        self._hold_out = self._hold_out.with_rows(new, context)
        columns = range(max(len(context.memory), max(new) + 1))
        self._cover(with_memory(new, context.memory), columns, context)

    def forget(self, gone: ByClass, emptied: Sequence[int], context: Context) -> bool:
        self._hold_out = self._hold_out.with_rows({}, context)
        columns = self._drop(emptied)
        left = {
            columns.index(column): [rows]
            for column in gone
            if len(rows := without(context.memory.exemplars(column), gone[column]))
        }
        if left:
            self._cover(left, columns, context, afresh=True)
        return not columns or not (gone or emptied)

    def merge(self, source: int, target: int, context: Context) -> bool:
        parts = [context.memory.exemplars(target), context.memory.exemplars(source)]
        self._hold_out = self._hold_out.with_rows({}, context)
        columns = self._drop([source])
        if any(map(len, parts)):
            self._cover({columns.index(target): parts}, columns, context)
        return False

    def scorer(self) -> nn.Module:
        return HeadScores(self.heads_, self.thresholds_)

    def held_out(self, rows: ByClass, sittings: Tensor) -> tuple[Tensor, Tensor]:
        return self._hold_out.score(rows, sittings, self.scorer())

    def state(self) -> dict[str, Tensor]:
        state = {"thresholds": self.thresholds_} | self._hold_out.state()
        for number, head in enumerate(self.heads_):
            state |= to_state(head.network, f"head.{number}")
            state[f"columns.{number}"] = head.columns
        return state

    def load(self, state: State) -> None:
        self.thresholds_, self._hold_out = state["thresholds"], self._hold_out.loaded(state)
        self.heads_ = [
            Head(from_state(state, f"head.{number}"), state[f"columns.{number}"])
            for number in range(sum(name.startswith("columns.") for name in state))
        ]

    @one_thread()
    def _cover(
        self,
        own: Mapping[int, Sequence[Tensor]],
        columns: Sequence[int],
        context: Context,
        afresh: bool = False,
    ) -> None:
        """Append a head for the classes in `own`. `columns` says where each lies in the memory.

        An anchored head adds to what earlier heads say of its classes, and so keeps what they
        learned from rows that the memory has dropped. Otherwise it takes their place.
        """
        covered, replay = sorted(own), self.options.replay
        limit = replay and max(1, replay // max(1, len(columns) - len(own)))
        parts = {
            c: own.get(c) or [context.memory.exemplars(at, limit)] for c, at in enumerate(columns)
        }
        self._hold_out, held = self._hold_out.split(parts, own)
        examples = TrainingRows(parts, held)
        heads, thresholds = (
            self.heads_,
            pad(self.thresholds_, (0, len(columns) - len(self.thresholds_))),
        )
        if afresh or not self.anchored:
            heads = _live([_retire(head, covered) for head in heads])
            thresholds[covered] = 0
        earlier = None
        if self.anchored:
            scores = examples.through(HeadScores(heads, thresholds[: len(self.thresholds_)]))
            earlier = anchors(scores, covered)
        network: Network
        if len(columns) == 1:
            # A lone class has nothing to be told from; a logit of 0 is what later sigmoids assume.
            heads, network = [], (Layer(torch.zeros(1, examples.width), torch.zeros(1)),)
        else:
            classes = examples.classes.masked_fill(examples.held, -1)
            network = self._train(
                TrainingSet(examples.take, classes, covered, earlier), examples, context
            )
        if not is_finite(network):
            raise ValueError(
                f"training diverged at learning_rate={self.options.learning_rate}; lower it"
            )
        self.heads_, self.thresholds_ = [*heads, Head(network, torch.tensor(covered))], thresholds
        self.thresholds_ = self._tune(examples, covered, context.seed)

    def _drop(self, emptied: Sequence[int]) -> list[int]:
        """Erase the outputs of the `emptied` classes, and return the other classes' old columns."""
        kept = sorted(set(range(len(self.thresholds_))) - set(emptied))
        moved = torch.full((len(self.thresholds_) + 1,), RETIRED)
        moved[kept] = torch.arange(len(kept))
        heads = []
        for network, columns in self.heads_:
            erased, (weight, bias) = moved[columns] == RETIRED, network[-1]
            last = Layer(weight.masked_fill(erased[:, None], 0), bias.masked_fill(erased, 0))
            heads.append(Head((*network[:-1], last), moved[columns]))
        self.heads_, self.thresholds_ = _live(heads), self.thresholds_[kept]
        return kept


def _retire(head: Head, classes: Sequence[int]) -> Head:
    retired = torch.isin(head.columns, torch.tensor(list(classes)))
    return Head(head.network, head.columns.masked_fill(retired, RETIRED))


def _live(heads: Sequence[Head]) -> list[Head]:
    return [head for head in heads if (head.columns != RETIRED).any()]
