"""How far one coordinator and one Redis go, on a real service.

large: 1,000 classes and 500,000 generated feature rows, staged directly, in 100 steps.
many: 1,000 small batches from 8 publishers at once, with a backbone that costs nothing.
ceiling: the coordinator's and Redis's own CPU time for each image that passes through them.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import psutil

from benchmarks.faults import TITLES, titled, wait_for
from benchmarks.setting import peak_bytes, scratch, tiny_backbone
from upland import Classifier
from upland.backbones.extracted import Extracted
from upland.examples import DIGEST_BYTES
from upland.images import from_memory
from upland.images.chunks import CHUNK_IMAGES, chunked
from upland.service import lifecycle, processes
from upland.service.folder import Folder
from upland.settings import Settings
from upland.streaming import wire

WIDTH = 1536
"""As the default preset's features."""
random = np.random.default_rng(0)


def noise(images: int) -> list[np.typing.NDArray[np.uint8]]:
    return list(np.random.default_rng().integers(0, 256, (images, 8, 8, 3), np.uint8))


def large(model: Classifier, home: Folder, steps: int) -> None:
    model.learn(noise(1), "prepares the backbone")
    model.undo()
    queue, backbone = model.publisher.queue, model.repository.read().current.backbone
    assert backbone

    def step(number: int, classes: int = 10) -> float:
        names = np.arange(500 * classes) % classes
        rows = random.standard_normal((classes, WIDTH))[names] + 2 * random.standard_normal(
            (len(names), WIDTH), np.float32
        )
        digests = random.integers(0, 256, (len(names), DIGEST_BYTES), np.uint8)
        labels, batch = [f"class {number}-{name}" for name in names], f"step-{number}"
        sources = [f"/photos/{label}/{row}.jpg" for row, label in enumerate(labels)]
        staged = Extracted(backbone.digest, rows.astype(np.float16), digests, labels, sources, [])
        with queue.store.client() as client:
            client.hset(queue.store.address.key(f"staged:{batch}"), 0, staged.to_bytes())
        began = time.perf_counter()
        queue.add(wire.end_entry(batch, 1, []))
        model.publisher.wait(batch)
        return time.perf_counter() - began

    seconds = [step(number) for number in range(steps)]
    tenth, last = np.median(seconds[7:12]), np.median(seconds[-5:])
    print(
        f"steps 8 to 12 took {tenth:.1f} s, the last five {last:.1f} s (medians): "
        f"{last / tenth:.2f} times"
    )
    (coordinator,) = titled(home, None, TITLES["coordinator"])
    print(f"the coordinator's peak: {peak_bytes(coordinator.pid) / 1e9:.2f} GB")
    state = sum(tensor.nbytes for tensor in model.repository.read().current.learner.values())
    content = state + 2 * WIDTH * model.status().exemplars
    with queue.store.client() as client:
        held = client.info("memory")["used_memory"]
    print(f"Redis holds {held / 1e9:.2f} GB, {held / content:.2f} times the features and the state")
    lifecycle.down(home)
    began = time.perf_counter()
    lifecycle.up(home, Settings())
    step(steps, classes=1)
    print(f"from `up` to the next commit: {time.perf_counter() - began:.1f} s")


def many(model: Classifier, batches: int) -> None:
    def publish(number: int) -> str:
        return model.publish(noise(4), f"class {number % 200}")

    began, longest = time.perf_counter(), 0
    with ThreadPoolExecutor(8) as publishers:
        sending = [publishers.submit(publish, number) for number in range(batches)]
        while not all(batch.done() for batch in sending):
            longest = max(longest, len(model.publisher.queue))
            time.sleep(0.05)
    learned = sum(model.publisher.wait(batch.result()).learned for batch in sending)
    print(
        f"{learned} of {4 * batches} images learned in "
        f"{time.perf_counter() - began:.0f} s; the queue held at most {longest} entries"
    )


def ceiling(model: Classifier, home: Folder, image_bytes: int) -> None:
    """The batch never ends, so this is the cost of moving images, without that of the step."""
    model.learn(noise(1), "prepares the backbone")
    queue, side = model.publisher.queue, round((image_bytes / 3) ** 0.5)
    pixels = random.integers(0, 256, (CHUNK_IMAGES, side, side, 3), np.uint8)
    chunk, chunks = next(chunked(from_memory(pixels, "noise"))), 300
    watched = {
        "coordinator": titled(home, None, TITLES["coordinator"]),
        "Redis": processes.running(home, "redis"),
    }

    def busy(found: list[psutil.Process]) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in found)

    before = {name: busy(found) for name, found in watched.items()}
    for number in range(chunks):
        wait_for(partial(queue.add, wire.chunk_entry(f"size-{image_bytes}", number, 0, chunk)))
    wait_for(lambda: not len(queue))
    for name, found in watched.items():
        rate = chunks * len(chunk) / (busy(found) - before[name])
        print(
            f"images of {image_bytes:,} bytes: {name} moves {rate:,.0f} for each second of its CPU"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["large", "many", "ceiling"])
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--batches", type=int, default=1000)
    args = parser.parse_args()
    with scratch() as folder:
        home = Folder.at(folder / "service")
        model = Classifier.open(
            lifecycle.up(home, Settings(backbone=tiny_backbone(folder), size=32)).model
        )
        try:
            if args.part == "large":
                large(model, home, args.steps)
            elif args.part == "many":
                many(model, args.batches)
            else:
                for image_bytes in (3_000, 100_000):
                    ceiling(model, home, image_bytes)
        finally:
            lifecycle.down(home)


if __name__ == "__main__":
    main()
