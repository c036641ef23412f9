"""What the page waits for in a large model, against a small one: `python -m benchmarks.galleries`

The images are made up, and the backbone is tiny. Each time is the median of five.
"""

import functools
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks import setting
from benchmarks.client import Client, served
from benchmarks.server import noise
from upland import Classifier
from upland.images import Item

PILE, PILE_IMAGES = f"/piles/{'0' * 32}", 1000


def make(path: Path, backbone: str, classes: int, largest: int) -> None:
    labels = ["large"] * largest + [f"class {n}" for n in range(classes - 1) for _ in range(3)]
    random = np.random.default_rng(0)
    tints = {label: random.integers(0, 200, 3, np.uint8) for label in labels}
    images = [tints[label] + random.integers(0, 55, (24, 24, 3), np.uint8) for label in labels]
    Classifier(path, backbone=backbone, size=32).learn(images, labels)


def median(work: Callable[[], object]) -> float:
    return statistics.median(setting.seconds(work) for _ in range(5))


def waits(client: Client) -> dict[str, float]:
    while not client.request("/health")["ready"]:
        time.sleep(0.2)
    first = client.request("/images?label=large")["images"][0]["id"]
    paths = {"Status": "/status", "Covers": "/images/covers", "History": "/history"}
    paths |= {"A class's list": "/images?label=large", "A picture": f"/images/{first}"}
    found = {name: median(functools.partial(client.send, path)) for name, path in paths.items()}
    pile = (Item("", "pile", functools.partial(noise, n, 8)) for n in range(PILE_IMAGES))
    client.upload(PILE, pile, "PUT")
    while not (groups := client.request(PILE)["groups"]):
        time.sleep(0.2)
    ids = (image["id"] for group in groups for image in group["images"])
    label = functools.partial(client.post, f"{PILE}/labels", label="new")
    return found | {"New guesses after a label": median(lambda: label(images=[next(ids)]))}


def main() -> None:
    found = []
    with setting.scratch() as folder:
        for classes, largest in [(10, 100), (1000, 10_000)]:
            make(
                path := folder / f"{classes}.upland",
                setting.tiny_backbone(folder),
                classes,
                largest,
            )
            with served(path) as client:
                found.append(waits(client))
    for name, small in found[0].items():
        large = found[1][name]
        print(f"{name:26} {1000 * small:7.1f} ms {1000 * large:7.1f} ms {large / small:6.1f} times")


if __name__ == "__main__":
    main()
