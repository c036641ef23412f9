"""The memory of `upland serve`, over many batches and under a crowd: `python -m benchmarks.server`

The backbone is tiny unless a preset is named, so that the server's own memory shows. Other flags
go to `serve`.
"""

import argparse
import collections
import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks import setting
from benchmarks.client import Client, served

CLASSES, LOOKS = 4, 10
CLIENTS, CROWD_SIDE = 250, 2236  # Noise of this side is a file of 15 MB.


def noise(seed: int, side: int = 48) -> bytes:
    tint = 100 * np.eye(CLASSES, 3, dtype=np.uint8)[seed % CLASSES]
    pixels = np.random.default_rng(seed).integers(0, 150, (side, side, 3), np.uint8) + tint
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=0)
    return file.getvalue()


def megabytes(client: Client) -> int:
    return psutil.Process(client.pid).memory_info().rss // 10**6


def grow(client: Client, batches: int) -> None:
    sizes = []
    for number in range(1, batches + 1):
        client.request(f"/batches?wait=true&label=class{number % CLASSES}", noise(number))
        client.request("/predict", noise(number + 10**6))
        if number % max(1, batches // LOOKS) == 0:
            sizes.append(megabytes(client))
            print(f"{number:6} batches  {sizes[-1]:6} MB", flush=True)
    print(f"The last look against the first: {sizes[-1] / sizes[0]:.2f}")


def crowd(client: Client) -> None:
    def status(_: int) -> int | str:
        try:
            return client.send("/predict", image)[0]
        except OSError as error:
            return type(error).__name__

    image, before = noise(0, CROWD_SIDE), megabytes(client)
    Path(f"/proc/{client.pid}/clear_refs").write_text("5")  # Starts the peak afresh.
    with ThreadPoolExecutor(CLIENTS) as threads:
        statuses = collections.Counter(threads.map(status, range(CLIENTS)))
    peak = setting.peak_bytes(client.pid) // 10**6
    print(f"{CLIENTS} clients: {dict(statuses)}; from {before} to {peak} MB, {peak / before:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=2000)
    parser.add_argument("--preset")
    parser.add_argument("--checkout", type=Path, help="Of another release, to measure that.")
    given, more = parser.parse_known_args()
    with setting.scratch() as folder:
        tiny = [f"--backbone={setting.tiny_backbone(folder)}", "--size=32"]
        flags = [f"--preset={given.preset}"] if given.preset else tiny
        with served(folder / "model.upland", *flags, *more, checkout=given.checkout) as client:
            grow(client, given.batches)
            crowd(client)


if __name__ == "__main__":
    main()
