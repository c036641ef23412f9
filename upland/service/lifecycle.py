"""Bringing a service up and down."""

import contextlib
import fcntl
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from upland.errors import TransientError, UplandError, UsageError
from upland.progress import progress
from upland.service import processes, programs
from upland.service.folder import Folder, Plan
from upland.service.supervisor import is_listening, ray_is_up
from upland.settings import Settings
from upland.storage import is_redis
from upland.storage.history import History
from upland.storage.redis_store import RedisStore
from upland.storage.repository import Repository
from upland.streaming.queue import Queue

DASHBOARD_PORT = 8265
HTTP_PORT = 8400
START_SECONDS = 180


def up(
    folder: Folder,
    settings: Settings | None,
    *,
    ray: str | None = None,
    model: str | None = None,
    port: int | None = None,
) -> Plan:
    """Start whichever of Redis and Ray is not given, and serve the model. Safe to repeat.

    With no `settings`, only the servers start: a job then brings its own models.
    """
    if model and not is_redis(model):
        raise UsageError(
            f"{model} is a file, and a service needs Redis; leave --model out, then `upland copy`"
        )
    if ray and settings and not model:
        raise UsageError("a cluster's nodes cannot reach a private Redis; give --model URL too")
    if not model:
        programs.redis_server()
    folder.prepare()
    url = model or folder.private_model.url
    with _alone(folder):
        plan = folder.plan()
        is_running = plan is not None and bool(processes.running(folder, "supervisor"))
        if (
            plan
            and is_running
            and (plan.model, None if plan.private_ray else plan.ray) != (url, ray)
        ):
            raise UsageError(
                f"{folder.path} is running another model or cluster; run `upland down` first"
            )
        if not plan or not is_running:
            processes.end(folder)  # Whatever a killed service left behind.
            _refuse_unknown_redis(folder)
            serves_http = settings is not None and (port is not None or not ray)
            plan = Plan(
                model=url,
                private_redis=url == folder.private_model.url,
                private_ray=not ray,
                ray=ray or f"127.0.0.1:{programs.free_port()}",
                dashboard_port=None if ray else programs.free_port(DASHBOARD_PORT),
                http_port=programs.free_port(HTTP_PORT if port is None else port, or_any=not port)
                if serves_http
                else None,
                serve_model=settings is not None,
            )
            folder.record(plan)
        try:
            _start(folder, plan, settings, is_running)
        except BaseException:
            if not is_running:
                _stop(folder, plan)
            raise
    return plan


def down(folder: Folder) -> bool:
    """Stop the service and keep its data. Returns whether any of it was running."""
    if (plan := folder.plan()) is None:
        return False
    with _alone(folder):
        was_running = bool(processes.running(folder))
        processes.end(folder, "supervisor")
        if plan.serve_model and not plan.private_ray:
            _withdraw(folder, plan)
        _stop(folder, plan)
    return was_running


def _start(folder: Folder, plan: Plan, settings: Settings | None, is_running: bool) -> None:
    queue = Queue(RedisStore(plan.model))
    if not plan.private_redis:
        queue.store.refuse_eviction()
    if not is_running:
        command = [sys.executable, "-m", "upland.service.supervisor", str(folder.path)]
        processes.start(folder, "supervisor", programs.Program(command, os.environ))
    with progress("Starting"):
        _await(folder, "redis", lambda: len(queue) >= 0)
        if settings:
            if not is_running and plan.private_redis:
                # A killed coordinator's mark would pass for the new one's.
                queue.mark_served(False)
            _create(folder, plan, queue.store, settings)
        _await(folder, "ray", lambda: ray_is_up(plan))
        if settings:
            _await(folder, "deployment", queue.is_served)
        if port := plan.http_port:
            _await(folder, "http", lambda: is_listening(port))


def _create(folder: Folder, plan: Plan, store: RedisStore, settings: Settings) -> None:
    """A new model keeps its pictures in the folder, unless other hosts would have to reach them."""
    own = str(folder.path / "images")
    is_unplaced = settings.images is not False and not settings.image_store
    if store.head() is None and plan.private_ray and is_unplaced:
        settings = Settings.of(**settings.given(), image_store=own)
    (repository := Repository(store, settings)).create()

    def follow_the_folder(base: History) -> None:
        repository.commit(base, base.with_head(pictures=str(here)))

    # The folder may have been moved or copied, with the model and its pictures in it.
    here = Path(own, Path(place := repository.read().head.pictures or "").name)
    if plan.private_redis and place and str(here) != place and here.is_dir():
        repository.changing(follow_the_folder)


def _refuse_unknown_redis(folder: Folder) -> None:
    """Two servers would write over each other's files."""
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(str(folder.sockets / "redis.sock")) == 0:
            raise UsageError(
                f"a Redis that this release did not start is using {folder.path}; "
                "run `upland down` with the release that did"
            )


def _stop(folder: Folder, plan: Plan) -> None:
    for name in ("supervisor", "deployment", "http", "ray"):  # None of them holds any state.
        processes.end(folder, name)
    with contextlib.suppress(UplandError):
        if plan.private_ray:
            Queue(RedisStore(plan.model)).mark_served(False)
    processes.end(folder, gently=True)
    shutil.rmtree(folder.sockets, ignore_errors=True)
    (folder.path / "plan.json").unlink(missing_ok=True)


def _withdraw(folder: Folder, plan: Plan) -> None:
    """Take the actors off the user's own cluster."""
    stopping = processes.start(folder, "deployment", programs.deployment(folder, plan, "stop"))
    with contextlib.suppress(subprocess.TimeoutExpired):
        if stopping.wait(60) == 0:
            return
    _stop(folder, plan)
    raise UsageError(f"cannot reach Ray at {plan.ray}; if it still runs, run `up` and `down` again")


def _await(folder: Folder, name: str, is_ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(TransientError):
            if is_ready():
                return
        time.sleep(0.1)
    raise UsageError(
        f"{name} did not start in {START_SECONDS} s; see {processes.log_file(folder, name)}"
    )


@contextlib.contextmanager
def _alone(folder: Folder) -> Iterator[None]:
    with (folder.path / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
