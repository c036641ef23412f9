"""The daily loop on a large pile of thumbnails, against extracting it. Each is a new process."""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.setting import scratch, tiny_backbone
from benchmarks.workloads import Workload
from upland.backbones.cache import FOLDER_VARIABLE

CLASSES, TAUGHT_IMAGES = 100, 2000
EXTRACTION = """
import sys, upland
from upland.backbones.extraction import extract_all
from upland.images import scan
backbone = upland.Classifier.open(sys.argv[2]).predictor.snapshot().backbone
for part in extract_all(scan([sys.argv[1]]).items, backbone):
    pass
"""


def timed(name: str, *words: object, cache: Path, floor: float | None = None) -> float:
    began, environment = time.perf_counter(), os.environ | {FOLDER_VARIABLE: str(cache)}
    command = [sys.executable, *map(str, words)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{name} failed")
    seconds = time.perf_counter() - began
    ratio = f", {seconds / floor:.2f} times the extraction" if floor else ""
    print(f"{name}: {seconds:.1f} s{ratio}, {usage.ru_maxrss / 2**20:.2f} GB", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--tiny", action="store_true", help="a backbone that costs next to nothing")
    args = parser.parse_args()
    with scratch() as folder:
        pile = Workload(args.images, CLASSES).write(folder / "pile")
        taught = Workload(TAUGHT_IMAGES, CLASSES // 2).write(folder / "taught", CLASSES // 2)
        model, flags = folder / "model", ["--preset", "fast"]
        if args.tiny:  # Not in this process, from whose peak memory its children's would start.
            with ProcessPoolExecutor(1) as pool:
                flags = ["--backbone", pool.submit(tiny_backbone, folder).result(), "--size", "32"]
        timed("learn", "-m", "upland", "learn", taught, "--model", model, *flags, cache=folder)
        floor = timed("extraction", "-c", EXTRACTION, pile, model, cache=folder / "first")
        on_pile = pile, "--model", model
        for name, words, cache in (
            ("suggest", ["suggest"], "second"),
            ("sort", ["sort", "--into", folder / "sorted"], "third"),
            ("sync, with the cache filled", ["sync"], "third"),
            ("sync, unchanged", ["sync"], "third"),
        ):
            timed(name, "-m", "upland", *words, *on_pile, cache=folder / cache, floor=floor)
        timed("diagnose", "-m", "upland", "diagnose", *on_pile[1:], cache=folder, floor=floor)


if __name__ == "__main__":
    main()
