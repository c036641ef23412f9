"""A coordinator's figures, for Prometheus. Ray exports them with the prefix `ray_`."""

import contextlib
import time

from ray.util.metrics import Counter, Gauge

from upland.errors import UplandError
from upland.streaming.consumer import Consumer
from upland.streaming.queue import Queue
from upland.training.writer import Writer

EVERY_SECONDS = 2

GAUGES = {
    "backlog_entries": "Chunks and end markers in the queue.",
    "classes": "Classes that the model knows.",
    "version": "The model's current version.",
    "failed_batches": "Batches that are set aside.",
    "images_per_second": "Images extracted in the last few seconds.",
}


def export_forever(queue: Queue, writer: Writer, consumer: Consumer) -> None:
    tags = {"model": queue.store.address.model}
    gauges = {name: Gauge(f"upland_{name}", text, ("model",)) for name, text in GAUGES.items()}
    stages = Gauge("upland_step_seconds", "Each stage of the last step.", ("model", "stage"))
    images = Counter("upland_images_extracted", "Images that have been staged.", ("model",))
    failures = Counter("upland_failures", "Batches that have been set aside.", ("model",))
    counted = 0
    failed: set[str] | None = None
    while True:
        time.sleep(EVERY_SECONDS)
        if fresh := consumer.images_staged - counted:  # A counter refuses to grow by nothing.
            images.inc(fresh, tags)
            counted += fresh
        for stage, seconds in writer.last_step_seconds.items():
            stages.set(seconds, tags | {"stage": stage})
        with contextlib.suppress(UplandError):
            history, before = writer.repository.read(), failed
            failed = set(consumer.batches.failures())
            if before is not None and failed - before:
                failures.inc(len(failed - before), tags)
            values = len(queue), len(history.current.classes), history.number, len(failed)
            for gauge, value in zip(gauges.values(), (*values, fresh / EVERY_SECONDS), strict=True):
                gauge.set(value, tags)
