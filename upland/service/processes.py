"""Starting programs so that they, and all that they start, can be found and ended later."""

import collections
import contextlib
import math
import os
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil

from upland.service.folder import Folder
from upland.service.programs import Program

GRACE_SECONDS = 10
STARTING_SECONDS = 60
"""A session is the recorded one, and not a later one under its id, if a member is of its time."""


def start(folder: Folder, name: str, program: Program) -> subprocess.Popen[bytes]:
    """Each program leads a session, whose id finds its children even once it is killed."""
    with log_file(folder, name).open("ab") as log:
        process = subprocess.Popen(
            program.command,
            env=program.environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    folder.write(f"sessions/{name}.{process.pid}", str(psutil.Process(process.pid).create_time()))
    return process


def log_file(folder: Folder, name: str) -> Path:
    return folder.path / "logs" / f"{name}.log"


def running(folder: Folder, name: str | None = None) -> list[psutil.Process]:
    """The processes started for this folder under `name`, or under any, and their descendants."""
    members = collections.defaultdict(list)
    for process in psutil.process_iter(["status", "create_time", "ppid"]):
        with contextlib.suppress(OSError):
            if process.info["status"] != psutil.STATUS_ZOMBIE:
                members[os.getsid(process.pid)].append(process)
    recorded, found = _sessions(folder), []
    for session, (program, began) in recorded.items():
        ages = (abs(process.info["create_time"] - began) for process in members[session])
        if name in (None, program) and min(ages, default=math.inf) < STARTING_SECONDS:
            found += members[session]
    # Ray gives each job's driver a session of its own.
    strays = {session: its for session, its in members.items() if session not in recorded}
    while True:
        parents = {process.pid for process in found}
        born = [s for s, its in strays.items() if any(p.info["ppid"] in parents for p in its)]
        if not born:
            return [process for process in found if process.pid != os.getpid()]
        found += [process for session in born for process in strays.pop(session)]


def end(folder: Folder, name: str | None = None, *, gently: bool = False) -> None:
    """End them all. Gently, they first get some seconds to end by themselves."""
    deadline, ending = time.monotonic() + GRACE_SECONDS, _sessions(folder)
    if gently:
        _signal(running(folder, name), psutil.Process.terminate)
    while left := running(folder, name):
        if not gently or time.monotonic() > deadline:
            _signal(left, psutil.Process.kill)
        time.sleep(0.05)
    for session, (program, _) in ending.items():
        if name in (None, program):
            (folder.path / f"sessions/{program}.{session}").unlink(missing_ok=True)


def _signal(processes: Iterable[psutil.Process], send: Callable[[psutil.Process], None]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            send(process)


def _sessions(folder: Folder) -> dict[int, tuple[str, float]]:
    """The program and the starting time of each recorded session."""
    found = {}
    for record in folder.path.glob("sessions/*.*[0-9]"):
        with contextlib.suppress(FileNotFoundError):
            found[int(record.suffix[1:])] = record.stem, float(record.read_text())
    return found
