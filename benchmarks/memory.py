"""The peak memory of a service and a command beside it: `python -m benchmarks.memory DIR COMMAND…`

Adds up the proportional set size of every process, so shared libraries count once. Linux only.
"""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil

from upland.service import processes
from upland.service.folder import Folder

EVERY_SECONDS = 1


def main() -> None:
    folder, command = Folder.at(Path(sys.argv[1])), subprocess.Popen(sys.argv[2:])
    peak: dict[str, int] = {}
    while command.poll() is None:
        sizes = {}
        for process in {*processes.running(folder), *psutil.Process().children(recursive=True)}:
            with contextlib.suppress(psutil.Error):
                sizes[f"{process.name()} {process.pid}"] = process.memory_full_info().pss
        peak = max(peak, sizes, key=lambda found: sum(found.values()))
        time.sleep(EVERY_SECONDS)
    for name in sorted(peak, key=peak.__getitem__, reverse=True)[:8]:
        print(f"{peak[name] / 1e9:6.2f} GB  {name}")
    print(f"{sum(peak.values()) / 1e9:6.2f} GB  at the peak, in all (target: 6)")
    sys.exit(command.returncode)


if __name__ == "__main__":
    main()
