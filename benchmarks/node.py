"""A second Ray node on this machine, for a private service.

`ray start` joins no cluster that keeps to loopback, so this adds one as `ray.cluster_utils` does.
"""

import os
import signal
import sys

from upland.service import processes
from upland.service.folder import Folder, Plan
from upland.service.programs import Program


def start_node(folder: Folder, plan: Plan) -> None:
    """`processes.end(folder, "node")` kills it."""
    command = [sys.executable, __file__, plan.ray]
    processes.start(folder, "node", Program(command, folder.node_environment(plan)))


if __name__ == "__main__":
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    parameters = RayParams(
        gcs_address=sys.argv[1],
        # In the head's folder, each node would delete the working directories that the other uses.
        temp_dir=f"{os.environ['RAY_TMPDIR']}/n",
        num_cpus=1,
        object_store_memory=150 * 2**20,
        min_worker_port=0,
        max_worker_port=0,
        node_manager_port=0,
        dashboard_agent_listen_port=0,
    )
    node = Node(parameters, head=False, spawn_reaper=False)
    signal.pause()
