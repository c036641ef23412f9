"""How a learner has several trainings run side by side, without knowing where."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

Arrays = Mapping[str, NDArray[Any]]

log = logging.getLogger(__name__)


class RunCandidates(Protocol):
    """Calls `train(candidate, data)` for each candidate; one that raises or dies gives None.

    `train` is a module-level function. `data` is shared by all calls and is read-only.
    """

    def __call__[Candidate, Outcome](
        self,
        train: Callable[[Candidate, Arrays], Outcome],
        candidates: Sequence[Candidate],
        data: Arrays,
    ) -> list[Outcome | None]: ...


def run_locally[Candidate, Outcome](
    train: Callable[[Candidate, Arrays], Outcome], candidates: Sequence[Candidate], data: Arrays
) -> list[Outcome | None]:
    """Train the candidates one after another in this process."""
    outcomes: list[Outcome | None] = []
    for candidate in candidates:
        try:
            outcomes.append(train(candidate, data))
        except Exception:
            log.warning("A candidate crashed and is out of the search.", exc_info=True)
            outcomes.append(None)
    return outcomes
