"""The command lines of the programs that make up a private service."""

import os
import shutil
import socket
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from upland.errors import UsageError
from upland.service.folder import MODEL_VARIABLE, TOKEN_VARIABLE, Folder, Plan

INSTALL_LINES = {
    "apt-get": "sudo apt-get install redis-server",
    "brew": "brew install redis",
    "dnf": "sudo dnf install valkey",
    "pacman": "sudo pacman -S valkey",
    "apk": "sudo apk add redis",
    "zypper": "sudo zypper install redis",
}
CONDA_LINE = "conda install -c conda-forge redis-server"
RAY_COMMAND = (
    "import sys; from importlib.metadata import entry_points; "
    "sys.exit(entry_points(group='console_scripts')['ray'].load()())"
)
"""This environment's `ray`, wherever its script was put."""


@dataclass(frozen=True)
class Program:
    command: list[str]
    environment: Mapping[str, str]


def redis_server() -> str:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    if found := shutil.which("redis-server", path=path) or shutil.which("valkey-server", path=path):
        return found
    line = next((line for tool, line in INSTALL_LINES.items() if shutil.which(tool)), CONDA_LINE)
    raise UsageError(f"redis-server is not installed; run `{line}`")


def free_port(wanted: int = 0, *, or_any: bool = True) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", wanted))
        except OSError as error:
            if not or_any:
                raise UsageError(
                    f"cannot listen on port {wanted} ({error.strerror}); give another"
                ) from None
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def redis(folder: Folder) -> Program:
    """With `appendfsync always`, a reply means that the write is on disk."""
    settings = {
        "port": 0,
        "unixsocket": folder.sockets / "redis.sock",
        "unixsocketperm": 700,
        "dir": folder.path / "redis",
        "appendonly": "yes",
        "appendfsync": "always",
        "auto-aof-rewrite-min-size": "1gb",
        "maxmemory-policy": "noeviction",
        "stream-node-max-entries": 1,  # A deleted entry's images stay until its node is empty.
        "save": "",
    }
    flags = [part for name, value in settings.items() for part in (f"--{name}", str(value))]
    return Program([redis_server(), *flags], os.environ)


def ray_head(folder: Folder, plan: Plan) -> Program:
    """On loopback. No port is fixed, so that several can run side by side."""
    settings = {
        "node-ip-address": "127.0.0.1",
        "port": plan.ray.rpartition(":")[2],
        "dashboard-host": "127.0.0.1",
        "dashboard-port": plan.dashboard_port,
        "dashboard-agent-listen-port": free_port(),
        "ray-client-server-port": free_port(),
        "min-worker-port": 0,
        "max-worker-port": 0,
    }
    command = [sys.executable, "-c", RAY_COMMAND, "start", "--head", "--block"]
    command += ["--disable-usage-stats", *(f"--{name}={value}" for name, value in settings.items())]
    return Program(command, folder.node_environment(plan))


def deployment(folder: Folder, plan: Plan, action: str) -> Program:
    """Starts or stops the model's coordinator, and exits."""
    environment = folder.node_environment(plan) if plan.private_ray else dict(os.environ)
    environment |= folder.client_environment(plan) | {MODEL_VARIABLE: plan.model}
    return Program([sys.executable, "-m", "upland.actors.deployment", action], environment)


def http_server(folder: Folder, plan: Plan) -> Program:
    """The URL and the token go by environment, since a command line is there for all to see."""
    secrets = {MODEL_VARIABLE: plan.model, TOKEN_VARIABLE: (folder.path / "http-token").read_text()}
    return Program(
        [sys.executable, "-m", "upland", "serve", f"--port={plan.http_port}"], os.environ | secrets
    )
