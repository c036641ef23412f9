"""The coordinator actor: one for each model, and the only reader of its queue."""

import contextlib
import hashlib
import os
import threading
from typing import Any

import ray

from upland.actors.placement import NAMESPACE, actor_options, log_to_ray, nodes_reaching
from upland.errors import TransientError
from upland.storage.redis_keys import Address
from upland.storage.redis_store import RedisStore
from upland.streaming.queue import Queue

MAX_THREADS = 16


class Coordinator:
    """Keeps nothing that Redis does not have, so a restart only has to run `__init__` again."""

    def __init__(self, url: str) -> None:
        # Here, so that starting or stopping a coordinator does not import torch.
        from upland.actors.candidates import run_on_ray
        from upland.actors.metrics import export_forever
        from upland.actors.pool import ExtractorPool
        from upland.storage.repository import Repository
        from upland.streaming.consumer import Consumer
        from upland.training.writer import Writer

        log_to_ray()
        store = RedisStore(url)
        pool = ExtractorPool(store.address)
        pool.warm()
        queue, writer = Queue(store), Writer(Repository(store), run_on_ray, pool.clear_caches)
        consumer = Consumer(queue, writer, pool)
        threading.Thread(target=consumer.run, args=[threading.Event()], daemon=True).start()
        threading.Thread(target=export_forever, args=[queue, writer, consumer], daemon=True).start()

    def ready(self) -> None:
        """Returns once `__init__` has."""


def start_coordinator(address: Address, *, detached: bool) -> Any:
    """Serve a model, unless it is served already. Ray restarts the actor whenever it dies."""
    nodes = nodes_reaching(address)
    head = next((node for node in nodes if "node:__internal_head__" in node["Resources"]), nodes[0])
    threads = min(MAX_THREADS, int(head["Resources"].get("CPU", 0)) or os.cpu_count() or 1)
    options = actor_options(_name(address), threads, head["NodeID"])
    lifetime = "detached" if detached else None
    return (
        ray.remote(Coordinator)
        .options(**options, max_restarts=-1, lifetime=lifetime)
        .remote(address.url)
    )


def stop_coordinator(address: Address) -> None:
    """Safe at any moment: what was not committed is still in the queue."""
    with contextlib.suppress(ValueError):
        ray.kill(ray.get_actor(_name(address), NAMESPACE))
    with contextlib.suppress(TransientError):
        Queue(RedisStore(address.url)).mark_served(False)


def _name(address: Address) -> str:
    server = hashlib.sha256(repr(address).encode()).hexdigest()[:6]
    return f"coordinator-{address.model}-{server}"
