"""Where actors go, and what they are given there.

Actors reserve no CPUs: they keep them while they wait, and on two cores that would starve every
task. Their threads are set here instead, or Ray would give each a single one.
"""

import logging
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from upland.storage.redis_keys import Address

NAMESPACE = "upland"

CORES_PER_EXTRACTOR = 8
"""A backbone on a CPU gains little from more."""
EXTRACTORS_PER_GPU = 2
"""One decodes while the other's batch is on the card."""
EXTRACTOR_GPUS = 0.3
CANDIDATE_GPUS = 0.1


@dataclass(frozen=True)
class Slot:
    """A place for one extractor."""

    node: str
    number: int
    threads: int
    gpus: float

    def options(self) -> dict[str, Any]:
        name = f"extractor-{self.node[:8]}-{self.number}"
        return actor_options(name, self.threads, self.node) | {"num_gpus": self.gpus}


def actor_options(name: str, threads: int, node: str | None) -> dict[str, Any]:
    pinned = (
        {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)} if node else {}
    )
    return {
        "name": name,
        "namespace": NAMESPACE,
        "get_if_exists": True,
        "num_cpus": 0,
        **with_threads(threads),
        **pinned,
    }


def with_threads(threads: int) -> dict[str, Any]:
    return {"runtime_env": {"env_vars": {"OMP_NUM_THREADS": str(threads)}}}


def nodes_reaching(address: Address) -> list[dict[str, Any]]:
    """The live nodes that can connect to a Redis: for a socket or loopback, those on this host."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    if address.is_networked:
        return nodes
    here = ray.util.get_node_ip_address()
    return [node for node in nodes if node["NodeManagerAddress"] == here]


def slots(nodes: list[dict[str, Any]]) -> list[Slot]:
    """Extractors go on GPUs if there are any, since a step waits for its slowest chunk."""
    found = []
    with_gpus = [node for node in nodes if node["Resources"].get("GPU")]
    for node in with_gpus or [node for node in nodes if node["Resources"].get("CPU")] or nodes:
        cores, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
        count = gpus * EXTRACTORS_PER_GPU or max(1, cores // CORES_PER_EXTRACTOR)
        share = EXTRACTOR_GPUS if gpus else 0
        found += [Slot(node["NodeID"], n, max(1, cores // count), share) for n in range(count)]
    return found


def log_to_ray() -> None:
    """Have this worker's log, which the dashboard shows, say what Upland does."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("upland").setLevel(logging.INFO)
