"""What a learner is: the few methods that the rest of Upland relies on.

A learner knows classes only as columns of its scores, numbered from 0 without gaps. Features are
float32 matrices on the CPU, one row an image.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from torch import Tensor, nn

from upland.learners.candidates import RunCandidates, run_locally

ByClass = Mapping[int, Tensor]
"""Feature rows for some classes, by column."""

State = Mapping[str, Tensor]


class Memory(Protocol):
    """The exemplars of the classes that a learner knows.

    A class's rows keep their order from step to step: new ones come last, and a bounded memory
    drops the last ones first. A learner can therefore hold rows out by their position.
    """

    def __len__(self) -> int:
        """The number of classes."""

    def sizes(self) -> list[int]:
        """How many rows each class has kept."""

    def exemplars(self, column: int, limit: int | None = None) -> Tensor:
        """The first rows kept for a class. A bounded memory may have none."""


@dataclass(frozen=True)
class Context:
    """What a change is handed besides the features. `memory` is as it was before the change."""

    memory: Memory
    seed: int
    run_candidates: RunCandidates = run_locally


class Method(ABC):
    """A way of learning. Subclass `Learner`, which adds calibration and scikit-learn's names."""

    replays: ClassVar[bool] = True
    """Whether it trains against the exemplars, and so cannot do without them."""

    order_free: ClassVar[bool] = False
    """Whether it ends the same however its images are split into steps."""

    calibration_rows: ClassVar[int] = 20_000
    """The most rows that `held_out` is offered after a change."""

    @abstractmethod
    def learn(self, new: ByClass, context: Context) -> None:
        """Learn more rows of known classes, and new classes from column `len(memory)` on."""

    @abstractmethod
    def forget(self, gone: ByClass, emptied: Sequence[int], context: Context) -> bool:
        """Unlearn the exemplars `gone`, and drop the `emptied` columns so that later ones move up.

        `gone` has no rows of emptied classes. Returns whether the learner now equals one that never
        saw any of them.
        """

    @abstractmethod
    def merge(self, source: int, target: int, context: Context) -> bool:
        """Make class `source` part of `target` and drop its column. Returns whether it is exact."""

    @abstractmethod
    def scorer(self) -> nn.Module:
        """A module from features [n, width] to finite scores [n, classes]; the highest wins.

        Scores are logits up to one positive factor. The module can be exported to ONNX, and later
        changes to the learner do not alter it.
        """

    @abstractmethod
    def held_out(self, rows: ByClass) -> tuple[Tensor, Tensor]:
        """Score rows as if they had not been learned. Each class's `rows` start at its first.

        Returns the positions, in the rows joined in the mapping's order, for which the learner can
        do that (perhaps none), and their scores [positions, classes].
        """

    @abstractmethod
    def state(self) -> dict[str, Tensor]:
        """All that was learned. A tensor that has not changed costs nothing to store again."""

    @abstractmethod
    def load(self, state: State) -> None:
        """Take up a `state()`. A tensor is fetched when it is looked up, so leave large ones that
        `scorer` does not need until they are used."""
