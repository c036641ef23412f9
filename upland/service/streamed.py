"""The incremental protocol, through the queue and the actors."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import ray

from upland.actors.coordinator import start_coordinator, stop_coordinator
from upland.actors.pool import ExtractorPool
from upland.backbones.extracted import Extracted
from upland.classifier import Classifier
from upland.errors import UsageError
from upland.evaluation.experiment import Experiment
from upland.evaluation.features import Labelled
from upland.evaluation.protocol import Step, scored
from upland.evaluation.scoring import Evaluation
from upland.images import Item
from upland.images.chunks import chunked
from upland.inference.predictor import Snapshot
from upland.settings import Settings
from upland.storage.redis_keys import Address
from upland.training.writer import share_backbone


def stream_through(
    server: Address,
    experiment: Experiment,
    settings: Mapping[str, Settings],
    data: tuple[Sequence[Item], Sequence[Item]],
    groups: Sequence[Sequence[str]],
    keep: bool,
) -> None:
    """The first model pays for extraction. The others share its backbone, and so its cache.

    They learn one after another, so that only one coordinator is in memory.
    """
    train, test = data
    addresses = {name: replace(server, model=f"job-{experiment.id}-{name}") for name in settings}
    models = {
        name: Classifier(addresses[name].url, **settings[name].given(), images=False)
        for name in settings
    }
    leader, pool = next(iter(models.values())), ExtractorPool(next(iter(addresses.values())))
    for name, model in models.items():
        if model.status().version < experiment.steps_done(name):
            raise UsageError(f"the run's model {addresses[name]!r} is gone; give another --out")
    tests = _TestImages(test, pool)
    pool.warm()  # An extractor dies with its creator, and this one has to outlast each coordinator.
    for name, model in models.items():
        share_backbone(leader.repository, model.repository)
        try:
            coordinator = start_coordinator(addresses[name], detached=False)
            ray.get(coordinator.ready.remote())
            for group in groups[experiment.steps_done(name) :]:
                # If this step was learned just before a crash, its images are now duplicates.
                began = time.perf_counter()
                model.publisher.wait(
                    model.publisher.publish([i for i in train if i.label in group])
                )
                seconds = time.perf_counter() - began
                evaluation = tests.score(model.predictor.snapshot())
                experiment.add_step(
                    name, Step(classes=list(group), learn_seconds=seconds, evaluation=evaluation)
                )
        finally:
            stop_coordinator(addresses[name])
    for name, model in models.items():
        if keep:
            print(f"Kept {addresses[name]!r}")
        else:
            model.publisher.queue.delete_model()


class _TestImages:
    """Extracts each class's test images once, when a model first knows the class."""

    def __init__(self, items: Sequence[Item], pool: ExtractorPool) -> None:
        self._items, self._pool = items, pool
        self._parts: list[Extracted] = []
        self._classes: set[str] = set()

    def score(self, snapshot: Snapshot) -> Evaluation:
        unseen = set(snapshot.classes) - self._classes
        chunks = chunked(item for item in self._items if item.label in unseen)
        self._parts += self._pool.extract_all(chunks, len(self._items))
        self._classes |= unseen
        known = Labelled.of(self._parts).only(snapshot.classes)
        return scored(known, snapshot.classes, snapshot.scorer)
