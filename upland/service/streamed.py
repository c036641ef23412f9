"""The incremental protocol, through the queue and the actors."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import ray

from upland.actors.coordinator import start_coordinator, stop_coordinator
from upland.actors.pool import ExtractorPool
from upland.classifier import Classifier
from upland.errors import UplandError
from upland.evaluation.experiment import Experiment
from upland.evaluation.features import Labelled
from upland.evaluation.protocol import Step, judged
from upland.images import Item
from upland.model.chunks import chunked
from upland.model.extracted import Extracted
from upland.model.settings import Settings
from upland.model.writer import set_backbone
from upland.storage.blobs import Blobs
from upland.storage.redis_keys import Address


def stream_through(
    server: Address,
    experiment: Experiment,
    settings: Mapping[str, Settings],
    data: tuple[Sequence[Item], Sequence[Item]],
    groups: Sequence[Sequence[str]],
    keep: bool,
) -> None:
    """The first model pays for extraction. The others share its backbone, and so its cache."""
    train, test = data
    addresses = {name: replace(server, model=f"job-{experiment.id}-{name}") for name in settings}
    models = {
        name: Classifier(addresses[name].url, **settings[name].model_dump(exclude_unset=True))
        for name in settings
    }
    leader, pool = next(iter(models.values())), ExtractorPool(next(iter(addresses.values())))
    for name, model in models.items():
        if model.status().version < experiment.steps_done(name):
            raise UplandError(f"the run's model {addresses[name]!r} is gone; give another --out")
    tested: list[Extracted] = []
    extracted: set[str] = set()
    coordinators = [start_coordinator(address, detached=False) for address in addresses.values()]
    try:
        ray.get([coordinator.ready.remote() for coordinator in coordinators])
        for number, group in enumerate(groups):
            for name, model in models.items():
                if experiment.steps_done(name) > number:
                    continue
                _share_backbone(leader, model)
                # If this step was learned just before a crash, its images are now duplicates.
                began = time.perf_counter()
                model.publisher.wait(
                    model.publisher.publish([i for i in train if i.label in group])
                )
                seconds, snapshot = time.perf_counter() - began, model.predictor.snapshot()
                unseen = set(snapshot.classes) - extracted
                tested += pool.extract_all(chunked(i for i in test if i.label in unseen), len(test))
                extracted |= unseen
                known = Labelled.of(tested).only(snapshot.classes)
                probabilities, unknown = (
                    found.numpy() for found in snapshot.judged(known.features)
                )
                evaluation = judged(known, snapshot.classes, probabilities, unknown)
                experiment.add_step(
                    name, Step(classes=list(group), learn_seconds=seconds, evaluation=evaluation)
                )
    finally:
        for address in addresses.values():
            stop_coordinator(address)
    for name, model in models.items():
        if keep:
            print(f"Kept {addresses[name]!r}")
        else:
            model.publisher.queue.delete_model()


def _share_backbone(leader: Classifier, model: Classifier) -> None:
    manifest = leader.history.read().current
    if manifest.backbone and manifest.tuning and model.history.read().current.backbone is None:
        set_backbone(
            model.history, manifest.backbone, *Blobs(leader.history.store).get([manifest.tuning])
        )
