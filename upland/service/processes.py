"""Starting programs so that they, and all that they start, can be found and ended later."""

import contextlib
import os
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil

from upland.service.folder import Folder
from upland.service.programs import Program

MARK_VARIABLE = "UPLAND_STARTED_BY"
GRACE_SECONDS = 10


def start(folder: Folder, name: str, program: Program) -> "subprocess.Popen[bytes]":
    """The mark is inherited, so it finds the children of a process that was killed."""
    # Ray's workers would write their titles over their environment.
    marked = {**program.environment, MARK_VARIABLE: _mark(folder, name), "SPT_NOENV": "1"}
    with log_file(folder, name).open("ab") as log:
        return subprocess.Popen(
            program.command,
            env=marked,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def log_file(folder: Folder, name: str) -> Path:
    return folder.path / "logs" / f"{name}.log"


def running(folder: Folder, name: str | None = None) -> list[psutil.Process]:
    """The processes started for this folder under `name`, or under any, and their descendants."""
    prefix, found = _mark(folder, name) if name else _mark(folder, "").removesuffix("]"), []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get(MARK_VARIABLE, "").startswith(
                prefix
            ):
                found.append(process)
    return found


def end(folder: Folder, name: str | None = None, *, gently: bool = False) -> None:
    """End them all. Gently, they first get some seconds to end by themselves."""
    deadline = time.monotonic() + GRACE_SECONDS
    if gently:
        _signal(running(folder, name), psutil.Process.terminate)
    while left := running(folder, name):
        if not gently or time.monotonic() > deadline:
            _signal(left, psutil.Process.kill)
        time.sleep(0.05)


def _signal(processes: Iterable[psutil.Process], send: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            send(process)


def _mark(folder: Folder, name: str) -> str:
    return f"{folder.sockets.name}[{name}]"
