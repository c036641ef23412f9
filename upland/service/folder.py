"""A private service's folder, and the environment that keeps its Ray to itself."""

import contextlib
import hashlib
import os
import secrets
import shlex
import site
import stat
import sys
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from pydantic import BaseModel

from upland.backbones.cache import FOLDER_VARIABLE, cache_folder
from upland.errors import UsageError
from upland.storage.redis_keys import Address

MODEL_VARIABLE = "UPLAND_MODEL"
TOKEN_VARIABLE = "UPLAND_TOKEN"

QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # Or one report would say that reports are off.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
"""For every Ray process that Upland starts, on anyone's cluster."""


class Plan(BaseModel):
    """What `up` was asked to run."""

    model: str
    """The model's URL, with any password."""
    private_redis: bool
    private_ray: bool
    ray: str
    dashboard_port: int | None
    http_port: int | None
    serve_model: bool = True

    @property
    def dashboard(self) -> str | None:
        return f"http://127.0.0.1:{self.dashboard_port}" if self.dashboard_port else None

    @property
    def http(self) -> str | None:
        return f"http://127.0.0.1:{self.http_port}" if self.http_port else None


def default_folder() -> Path:
    return platformdirs.user_data_path("upland") / "service"


@dataclass(frozen=True)
class Folder:
    """Holds Redis's files, the tokens, the plan and the logs, for its owner's eyes only."""

    path: Path

    @classmethod
    def at(cls, path: Path | None) -> Folder:
        return cls((path or default_folder()).expanduser().resolve())

    @property
    def sockets(self) -> Path:
        """Elsewhere, because a socket's path holds only about a hundred bytes."""
        return Path("/tmp", f"upland-{hashlib.sha256(os.fsencode(self.path)).hexdigest()[:10]}")

    @property
    def private_model(self) -> Address:
        return Address.parse(f"unix://{self.sockets}/redis.sock")

    def prepare(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            for folder in (
                self.path / "redis",
                self.path / "logs",
                self.path / "sessions",
                self.path / "ray-home",
                self.sockets,
            ):
                folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"cannot use {self.path} ({error.strerror}); give another --dir"
            ) from None
        found = self.sockets.lstat()
        if found.st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
            raise UsageError(
                f"{self.sockets} is not private to you; remove it, or give another --dir"
            )
        # Without this file in its home, Ray asks cloud metadata addresses where it is running.
        self.write("ray-home/ray_bootstrap_config.yaml", "{}\n")
        for name in ("ray-token", "http-token"):
            if not (self.path / name).exists():
                self.write(name, secrets.token_hex(32))

    def write(self, name: str, text: str) -> None:
        draft = self.path / f"{name}.new"
        with open(
            draft, "w", encoding="utf-8", opener=lambda p, flags: os.open(p, flags, 0o600)
        ) as file:
            file.write(text)
        draft.replace(self.path / name)

    def plan(self) -> Plan | None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return Plan.model_validate_json((self.path / "plan.json").read_bytes())
        return None

    def record(self, plan: Plan) -> None:
        self.write("plan.json", plan.model_dump_json())
        variables = self.client_environment(plan) | {MODEL_VARIABLE: plan.model}
        self.write(
            "env",
            "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()),
        )

    def client_environment(self, plan: Plan) -> dict[str, str]:
        """What a process needs, before it imports Ray, to connect to the service's Ray."""
        if not plan.private_ray:
            return QUIET_RAY | {"RAY_ADDRESS": plan.ray}
        return QUIET_RAY | {
            # On Linux too, this is what puts the node and all its listeners on loopback.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(self.path / "ray-token"),
            "RAY_TMPDIR": str(self.sockets),
            "RAY_ADDRESS": plan.ray,
            "RAY_API_SERVER_ADDRESS": plan.dashboard or "",
        }

    def node_environment(self, plan: Plan) -> dict[str, str]:
        """The environment of a private Ray node, which its workers and jobs inherit."""
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        from_real_home = {
            "XDG_CACHE_HOME": str(caches),
            "HF_HOME": str(caches / "huggingface"),
            "TORCH_HOME": str(caches / "torch"),
            "PYTHONUSERBASE": site.getuserbase(),
            FOLDER_VARIABLE: str(cache_folder()),
        }
        own = {
            "HOME": str(self.path / "ray-home"),
            "PATH": os.pathsep.join(
                [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
            ),
            MODEL_VARIABLE: plan.model,
            "RAY_GRAFANA_HOST": "DISABLED",
            # Idle workers would die after a second, and each new one import torch again.
            "RAY_idle_worker_killing_time_threshold_ms": "600000",
        }
        environment = from_real_home | dict(os.environ) | self.client_environment(plan) | own
        # A token in the environment would beat the file; an address would make this a second node.
        return {k: v for k, v in environment.items() if k not in ("RAY_AUTH_TOKEN", "RAY_ADDRESS")}
