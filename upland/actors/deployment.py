"""`python -m upland.actors.deployment start|stop`: a lasting coordinator for UPLAND_MODEL."""

import os
import sys

import ray

from upland.actors.coordinator import start_coordinator, stop_coordinator
from upland.storage.redis_keys import Address

if __name__ == "__main__":
    address = Address.parse(os.environ["UPLAND_MODEL"])
    ray.init(os.environ["RAY_ADDRESS"], log_to_driver=False)
    if sys.argv[1] == "start":
        ray.get(start_coordinator(address, detached=True).ready.remote())
    else:
        stop_coordinator(address)
