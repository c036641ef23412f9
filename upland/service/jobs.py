"""A job's way to Ray and Redis, wherever it is run from."""

import contextlib
import logging
import os
import signal
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from upland.evaluation.experiment import Experiment
from upland.images import Item
from upland.service import lifecycle
from upland.service.folder import MODEL_VARIABLE, QUIET_RAY, Folder
from upland.settings import Settings
from upland.storage import is_redis
from upland.storage.redis_keys import Address


@contextlib.contextmanager
def connected(folder: Path, model: str | None = None) -> Iterator[Address]:
    """Connect to Ray, and give the address of a Redis.

    Under `ray job submit`, or with RAY_ADDRESS set, that Ray is used; with `model` or UPLAND_MODEL,
    that Redis. Whichever is missing is started in `folder`, and stopped afterwards.
    """
    cluster = os.environ.get("RAY_ADDRESS", "")
    cluster = "" if cluster.startswith("http") else cluster  # A dashboard, which takes only jobs.
    inherited = os.environ.get(MODEL_VARIABLE, "")
    model = model or (inherited if is_redis(inherited) else None)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # As `ray job stop` sends.
    with contextlib.ExitStack() as started:
        os.environ.update(QUIET_RAY)
        if not (cluster and model):
            home = Folder.at(folder)
            lifecycle.down(home)  # A killed job leaves its servers running.
            plan = lifecycle.up(home, None, ray=cluster or None, model=model)
            started.callback(lifecycle.down, home)
            assert cluster or "ray" not in sys.modules, "Ray reads its settings when it is imported"
            os.environ.update(home.client_environment(plan))
            cluster, model = plan.ray, plan.model
        import ray

        ray.init(cluster, log_to_driver=False, logging_level=logging.ERROR)
        started.callback(ray.shutdown)
        yield Address.parse(model)


def stream(
    experiment: Experiment,
    models: Mapping[str, Settings],
    data: tuple[Sequence[Item], Sequence[Item]],
    groups: Sequence[Sequence[str]],
    *,
    redis: str | None = None,
    keep: bool = False,
) -> None:
    """Publish each group of classes to models of the experiment's own, and test after each step."""
    if all(experiment.steps_done(name) == len(groups) for name in models):
        return
    with connected(experiment.out / "service", redis) as server:
        from upland.service.streamed import stream_through

        stream_through(server, experiment, models, data, groups, keep)
