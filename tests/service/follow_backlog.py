"""A driver for a cluster of two nodes, whose pool has no patience."""

import json
import os

import ray
from ray._private.ray_constants import AUTOSCALER_RESOURCE_REQUEST_CHANNEL
from ray.experimental.internal_kv import _internal_kv_get

from tests.making import eventually
from upland.actors import pool
from upland.actors.placement import NAMESPACE
from upland.storage.redis_keys import Address
from upland.streaming.wire import Header


def extractors():
    return [name for name in ray.util.list_named_actors() if name.startswith("extractor-")]


def gpus_asked_for():
    """Without an autoscaler of the second generation, Ray keeps the request under this key."""
    asked = json.loads(_internal_kv_get(AUTOSCALER_RESOURCE_REQUEST_CHANNEL) or "[]")
    return sum(bundle["GPU"] for bundle in asked)


if __name__ == "__main__":
    ray.init(namespace=NAMESPACE)
    eventually(lambda: sum(node["Alive"] for node in ray.nodes()) == 2)
    pool.GROW_SECONDS, pool.IDLE_SECONDS = 0, 0
    Address.is_networked = True
    followed, calls = pool.ExtractorPool(Address.parse(os.environ["UPLAND_MODEL"])), []
    followed.follow(backlog=5)
    assert gpus_asked_for() == 0, "there is room still"
    with followed._lock:  # As while an extractor is started. Calls have to finish meanwhile.
        while followed.has_room():
            calls.append(followed.extract(Header("1-1", "gone")))
        followed.follow(backlog=5)
        assert [call.result(timeout=120) for call in calls] == [None] * len(calls)
    eventually(lambda: gpus_asked_for() == 1)
    assert len({name.split("-")[1] for name in extractors()}) == 2, "one on each node"
    followed.follow(backlog=0)
    eventually(lambda: len(extractors()) == 1)
    eventually(lambda: gpus_asked_for() == 0)
