"""Kill every part of a service at random moments while batches stream in, and check the promise.

No acknowledged batch may be lost or learned twice, and the model has to predict as one that
learned the same batches undisturbed. The seed fixes the faults and their pauses.
"""

import argparse
import collections
import contextlib
import multiprocessing
import random
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.node import start_node
from benchmarks.setting import scratch, tiny_backbone
from upland import Classifier, UplandError
from upland.images import Listing, from_memory
from upland.service import lifecycle, processes
from upland.service.folder import Folder, Plan
from upland.settings import Settings
from upland.training.writer import share_backbone

KINDS = ("extractor", "candidate", "coordinator", "node", "head", "redis", "publisher", "link")
TITLES = {
    "extractor": "ray::Extractor",
    "candidate": "ray::train_candidate",
    "coordinator": "ray::Coordinator",
}
CLASSES, IMAGES = 6, 260
"""Each batch has three chunks, and adds to two of the classes."""
AHEAD = 3
"""How many batches the publisher may be ahead of the model."""
PATIENCE_SECONDS = 240


def batch(number: int) -> Listing:
    classes = (2 * number + np.arange(IMAGES) % 2) % CLASSES
    colours = np.random.default_rng(0).integers(40, 215, (CLASSES, 1, 1, 3))
    noise = np.random.default_rng(number + 1).integers(-40, 40, (IMAGES, 12, 12, 3))
    items = from_memory((colours[classes] + noise).astype(np.uint8), classes.tolist())
    return Listing(items, [str(number)])  # The warning takes its number into its receipt.


def retry_failed(model: Classifier, retries: Any) -> None:
    """As a user would. Five faults in one step have its batch set aside."""
    for failed in model.publisher.batches.failures():
        model.publisher.retry(failed)
        retries.value += 1


def publish_forever(url: str, acknowledged: Any, retries: Any) -> None:
    """After a kill, its successor sends the unacknowledged batch again."""
    while True:
        with contextlib.suppress(UplandError):
            retry_failed(model := Classifier.open(url), retries)
            if acknowledged.value < model.status().version + AHEAD:
                model.publish(batch(acknowledged.value))
                acknowledged.value += 1
        time.sleep(0.1)


class Faults:
    def __init__(self, folder: Folder, plan: Plan) -> None:
        self.folder, self.plan, self.model = folder, plan, Classifier.open(plan.model)
        self._spawning = multiprocessing.get_context("spawn")
        self.acknowledged = self._spawning.Value("i", 0, lock=False)
        self.retries = self._spawning.Value("i", 0, lock=False)
        self.publisher = self._new_publisher()

    def inject(self, kind: str) -> None:
        if kind == "publisher":
            self.publisher.kill()
            self.publisher.join()
            self.publisher = self._new_publisher()
        elif kind == "link":
            self._cut_link()
        elif kind == "node":
            start_node(self.folder, self.plan)
            # Once it has a candidate, unless Ray keeps those of two whole batches on the head.
            later = self.acknowledged.value + 2
            wait_for(
                lambda: (
                    titled(self.folder, "node", TITLES["candidate"])
                    or self.acknowledged.value > later
                )
            )
            processes.end(self.folder, "node")
        elif kind in TITLES:
            self._kill(lambda: titled(self.folder, None, TITLES[kind]))
        else:
            name = "ray" if kind == "head" else "redis"
            self._kill(lambda: processes.running(self.folder, name), name)

    def _kill(self, find: Callable[[], list[psutil.Process]], whole: str | None = None) -> None:
        """Wait until there is a victim. Then kill it, or the `whole` program that it is part of."""
        victim = wait_for(find)[0]
        if whole:
            processes.end(self.folder, whole)
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.kill()

    def _cut_link(self) -> None:
        socket = self.folder.sockets / "redis.sock"
        wait_for(self.model.status)
        with self.model.publisher.queue.store.client() as client:
            hidden = socket.rename(socket.with_name("hidden"))
            client.client_kill_filter(_type="normal")
        time.sleep(1)
        hidden.rename(socket)

    def _new_publisher(self) -> BaseProcess:
        publisher = self._spawning.Process(
            target=publish_forever,
            args=(self.plan.model, self.acknowledged, self.retries),
            daemon=True,
        )
        publisher.start()
        return publisher


def titled(folder: Folder, program: str | None, title: str) -> list[psutil.Process]:
    """Ray names each worker after what it runs."""
    found = []
    for process in processes.running(folder, program):
        with contextlib.suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith(title):
                found.append(process)
    return found


def wait_for[Found](look: Callable[[], Found]) -> Found:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(UplandError):
            if found := look():
                return found
        time.sleep(0.05)
    raise TimeoutError("the service did not recover")


def run(faults: int, seed: int, folder: Path) -> str:
    """Every kind comes once in each round of eight. Raises if the promise is broken."""
    draw, counts = random.Random(seed), collections.Counter[str]()
    options = {"iterations": 100, "epochs": 1}
    settings = Settings.of(
        backbone=tiny_backbone(folder), size=32, learner="hiland-ias", memory=120, options=options
    )
    home = Folder.at(folder / "service")
    service = Faults(home, lifecycle.up(home, settings))
    model = service.model

    def is_drained() -> bool:
        retry_failed(model, service.retries)
        return not len(model.publisher.queue) and not model.publisher.batches.failures()

    try:
        kinds = [
            kind for _ in range(0, faults, len(KINDS)) for kind in draw.sample(KINDS, len(KINDS))
        ]
        for kind in kinds[:faults]:
            time.sleep(draw.expovariate(1))
            service.inject(kind)
            counts[kind] += 1
            print(
                f"{counts.total():4} {kind:12} {service.acknowledged.value} batches acknowledged, "
                f"{service.retries.value} retried",
                flush=True,
            )
        service.publisher.kill()
        wait_for(is_drained)
        served = model.copy(folder / "served")
    finally:
        service.publisher.kill()
        lifecycle.down(home)

    batches = check(served, service.acknowledged.value, folder / "calm")
    return (
        f"{faults} faults; {batches} batches, each learned once, with {service.retries.value} "
        "retries; every probability equals the undisturbed run's"
    )


def check(served: Classifier, acknowledged: int, place: Path) -> int:
    """Compare with a model at `place` that learns the batches in the order in which they commit."""
    status = served.status()
    # The last batch may have ended just before its publisher could count it.
    assert status.version in (acknowledged, acknowledged + 1), "a batch was lost or learned twice"
    assert sum(status.classes.values()) == status.version * IMAGES
    receipts = filter(
        None, map(served.repository.receipt, served.repository.store.keys("receipts"))
    )
    order = [int(r.warnings[0]) for r in sorted(receipts, key=lambda r: r.version) if r.learned]
    assert sorted(order) == list(range(status.version))
    calm = Classifier(place, **status.settings.model_dump())
    share_backbone(
        served.repository, calm.repository
    )  # The batch that prepared it may have come late.
    for number in order:
        calm.learn(batch(number))
    probes = Listing([item for number in range(3) for item in batch(10**6 + number).items])
    assert served.predict(probes, top=CLASSES) == calm.predict(probes, top=CLASSES)
    return status.version


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with scratch() as place:
        print(run(args.faults, args.seed, place))
