"""`python -m upland.service.supervisor FOLDER`: keeps a service's programs running until ended."""

import logging
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from upland.service import processes, programs
from upland.service.folder import Folder, Plan
from upland.service.programs import Program

log = logging.getLogger(__name__)

CHECK_SECONDS = 0.2
RESTART_SECONDS = 2
"""The least time between two starts of one program."""


def supervise(folder: Folder, plan: Plan) -> None:
    wanted: dict[str, Callable[[], Program]] = {}
    if plan.private_redis:
        wanted["redis"] = lambda: programs.redis(folder)
    if plan.private_ray:
        wanted["ray"] = lambda: programs.ray_head(folder, plan)
    if plan.serve_model:
        wanted["deployment"] = lambda: programs.deployment(folder, plan, "start")
    if plan.http_port:
        wanted["http"] = lambda: programs.http_server(folder, plan)
    started: dict[str, tuple[subprocess.Popen[bytes], float]] = {}
    while True:
        for name, program in wanted.items():
            if name in started:
                process, when = started[name]
                status = process.poll()
                if (
                    status is None
                    or (name, status) == ("deployment", 0)
                    or time.monotonic() < when + RESTART_SECONDS
                ):
                    continue
                log.warning("%s ended with status %d; starting it again.", name, status)
                processes.end(folder, name)
                del started[name]
            if name == "ray":  # A new head knows nothing of the last one's actors.
                processes.end(folder, "deployment")
                started.pop("deployment", None)
            if name != "deployment" or ray_is_up(plan):
                started[name] = processes.start(folder, name, program()), time.monotonic()
        time.sleep(CHECK_SECONDS)


def ray_is_up(plan: Plan) -> bool:
    """The dashboard is the last part of a private head to listen."""
    return not plan.dashboard_port or is_listening(plan.dashboard_port)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    home = Folder(Path(sys.argv[1]))
    recorded = home.plan()
    assert recorded
    supervise(home, recorded)
