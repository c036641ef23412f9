"""Scanning many files, and decoding ordinary photos: `python -m benchmarks.reading PHOTOS`

Run it in two checkouts to compare them. It needs only what every release has.
"""

import functools
import sys
import tempfile
import timeit
from pathlib import Path

from upland.images import decode, scan, scan_labelled

FILES, CLASSES, PHOTOS = (100_000, 1_000_000), 1000, 500


def main(photos: str) -> None:
    files = [item.read() for item in scan([photos]).items[:PHOTOS]]
    seconds = min(timeit.repeat(lambda: [decode(file, 224) for file in files], number=1))
    print(f"{1e6 * seconds / len(files):8.1f} µs to decode a photo")
    with tempfile.TemporaryDirectory(prefix="upland-bench-") as folder:
        for number in range(CLASSES):
            Path(folder, str(number)).mkdir()
        for start, count in zip((0, *FILES), FILES, strict=False):
            for number in range(start, count):
                Path(folder, str(number % CLASSES), f"{number}.jpg").touch()
            seconds = timeit.timeit(functools.partial(scan_labelled, [folder]), number=1)
            print(f"{1e6 * seconds / count:8.1f} µs to scan each of {count:,} files")


if __name__ == "__main__":
    main(*sys.argv[1:])
