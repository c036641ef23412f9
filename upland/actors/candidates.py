"""A learner's candidates as parallel Ray tasks."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray.exceptions import RayError

from upland.actors.placement import CANDIDATE_GPUS, with_threads
from upland.learners.candidates import Arrays

log = logging.getLogger(__name__)


# Unless told otherwise, Ray ends a worker after each GPU task, and the next imports torch again.
@ray.remote(num_cpus=1, max_calls=0, max_retries=2)
def train_candidate[Candidate, Outcome](
    train: Callable[[Candidate, Arrays], Outcome], candidate: Candidate, data: Arrays
) -> Outcome:
    return train(candidate, data)


def run_on_ray[Candidate, Outcome](
    train: Callable[[Candidate, Arrays], Outcome], candidates: Sequence[Candidate], data: Arrays
) -> list[Outcome | None]:
    """All tasks read one copy of `data` in the object store. A killed task is run again."""
    shared = ray.put(dict(data))
    gpus = CANDIDATE_GPUS if ray.cluster_resources().get("GPU") else 0
    task: Any = train_candidate.options(num_gpus=gpus, **with_threads(1))
    outcomes: list[Outcome | None] = []
    for call in [task.remote(train, candidate, shared) for candidate in candidates]:
        try:
            outcomes.append(ray.get(call))
        except RayError as error:
            log.warning("A candidate crashed and is out of the search: %s", error)
            outcomes.append(None)
    return outcomes
