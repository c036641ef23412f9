"""The public face of a model, in a file or in Redis.

Methods import what they need, so that `status` and `publish` never load torch, and a model in a
file never loads redis-py.
"""

import functools
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from upland.errors import UplandError
from upland.given import Images, Labels, labelled, references, unlabelled
from upland.images import (
    Listing,
    class_name,
)
from upland.model.chunks import chunked, new_batch_id
from upland.model.commands import Command, Forget, Prune, Relabel, Rename, Undo
from upland.model.history import History
from upland.model.manifest import Receipt, Skipped
from upland.model.prediction import Prediction
from upland.model.settings import Settings
from upland.model.status import QueueStatus, Status
from upland.progress import progress
from upland.storage import Location, is_redis, open_store

if TYPE_CHECKING:
    from upland.evaluation.diagnosis import Diagnosis
    from upland.evaluation.scoring import Evaluation
    from upland.model.predictor import Predictor
    from upland.model.writer import Writer
    from upland.streaming.publisher import Publisher


class Classifier:
    """Opens the model at a path or a Redis URL, or creates it. Safe to share between threads.

    `settings` are the fields of `Settings`: learner, options, preset, backbone, size, pooling,
    memory, selection and seed. An existing model refuses any that contradict its own.
    """

    def __init__(self, model: Location, **settings: Any) -> None:
        self._attach(model, Settings.of(**settings))
        self.history.create()

    @classmethod
    def open(cls, model: Location, settings: Settings | None = None) -> Self:
        """An existing model. With `settings`, a missing one is created by its first `learn`."""
        classifier = cls.__new__(cls)
        classifier._attach(model, settings)
        classifier.history.check_settings()
        return classifier

    def _attach(self, model: Location, settings: Settings | None) -> None:
        self.history = History(open_store(model), settings)
        self._in_redis, self._writing = is_redis(model), threading.Lock()

    def learn(self, images: Images, labels: Labels = None) -> Receipt:
        """Learn one batch. Without `labels`, each image's class is its folder's name."""
        listing = labelled(images, labels)
        if publisher := self._served():
            return publisher.wait(publisher.publish(listing.items, listing.warnings))
        from upland.model.embedded import learn

        with self._writing:
            return learn(listing, self._writer, self.predictor)

    def publish(self, images: Images, labels: Labels = None) -> str:
        """Queue a batch for a model in Redis, and return its id without waiting for the step."""
        publisher, listing = self.publisher, labelled(images, labels)
        return publisher.publish(listing.items, listing.warnings)

    def predict(self, images: Images, top: int = 1) -> list[Prediction]:
        """A prediction for each image, in order. An unreadable image is an error."""
        predictions = []
        for answer in self.answers(images, top):
            if isinstance(answer, Skipped):
                raise UplandError(f"cannot read {answer.path} ({answer.reason}); leave it out")
            predictions.append(answer)
        return predictions

    def answers(self, images: Images, top: int = 1) -> Iterator[Prediction | Skipped]:
        """Like `predict`, but one at a time, and going on past unreadable images."""
        if top < 1:
            raise UplandError(f"top={top} asks for no class; give 1 or more")
        items = unlabelled(images).items
        with progress("Predicting", len(items)) as advance:
            for answer in self.predictor.predict(chunked(items), top):
                advance(1)
                yield answer

    def evaluate(self, images: Images, labels: Labels = None) -> "Evaluation":
        """Score the model on labelled images."""
        from upland.evaluation.scoring import evaluate, of_known_classes

        listing = of_known_classes(labelled(images, labels), self.predictor.snapshot().classes)
        return evaluate(listing, self.answers(listing))

    def diagnose(self) -> "Diagnosis":
        """Estimate accuracy with no test set, and find confused classes and doubtful labels."""
        from upland.evaluation.diagnosis import diagnose

        return diagnose(self.history)

    def status(self) -> Status:
        queue = None
        if self._in_redis:
            held = self.publisher.queue
            queue = QueueStatus(served=held.is_served(), entries=len(held), failed=held.failures())
        return Status.of(str(self.history.store), self.history.read(), queue)

    @property
    def classes(self) -> list[str]:
        return [record.name for record in self.history.read().current.classes]

    def forget(self, label: str | None = None, images: Images | None = None) -> Receipt:
        """Forget a class; or some images, of that class or of any."""
        return self.correct(
            Forget(label=label, images=() if images is None else references(images)[0])
        )

    def rename(self, old: str, new: str) -> Receipt:
        """Rename a class. Onto the name of another, this merges the two."""
        return self.correct(Rename(old=old, new=new))

    def relabel(self, images: Images, label: str) -> Receipt:
        """Move learned images to another class, which may be new."""
        wanted, present = references(images)
        receipt = self.correct(Relabel(images=wanted, label=label))
        is_bounded = self.history.read().current.settings.memory is not None
        if not (is_bounded and receipt.learned < len(wanted) and present.items):
            return receipt
        # The memory has let their features go, so the images are extracted again.
        again = self.learn(Listing([replace(i, label=class_name(label)) for i in present.items]))
        learned = receipt.learned + again.learned
        return receipt.model_copy(update={"version": again.version, "learned": learned})

    def undo(self) -> Receipt:
        """Return to the state before the last change, as a new version."""
        return self.correct(Undo())

    def prune(self) -> Receipt:
        """Drop the earlier versions, and with them the last of what was forgotten."""
        return self.correct(Prune())

    def correct(self, command: Command) -> Receipt:
        if publisher := self._served():
            return publisher.correct(command)
        with self._writing:
            return self._writer.correct(new_batch_id(), command)

    def rebuild(self, *, drop_missing: bool = False, **settings: Any) -> Receipt:
        """Learn the recorded images again with changed settings, and switch in one commit."""
        from upland.model.rebuild import rebuild

        def require_empty_queue() -> None:
            if self._in_redis and (len(queue := self.publisher.queue) or queue.unended()):
                raise UplandError("batches are on their way to the model; rebuild once they are in")

        return rebuild(
            self.history, Settings.of(**settings), require_empty_queue, drop_missing=drop_missing
        )

    def export(self, path: Location) -> None:
        """Write the current version as one ONNX network, with preprocessing and class names."""
        from upland.model.export import export

        export(self.predictor.snapshot(), Path(path))

    def copy(self, target: Location) -> "Classifier":
        """Copy the whole model to a path or a Redis URL that has none."""
        self.history.copy_to(open_store(target))
        return Classifier.open(target)

    @functools.cached_property
    def predictor(self) -> "Predictor":
        from upland.model.predictor import Predictor

        return Predictor(self.history)

    @functools.cached_property
    def publisher(self) -> "Publisher":
        from upland.storage.redis_store import RedisStore
        from upland.streaming.publisher import Publisher

        if not isinstance(store := self.history.store, RedisStore):
            raise UplandError(
                f"{store} is a file and has no queue; use `learn`, or the URL from `upland up`"
            )
        return Publisher(store)

    @functools.cached_property
    def _writer(self) -> "Writer":
        from upland.model.writer import Writer

        return Writer(self.history)

    def _served(self) -> "Publisher | None":
        """A model that has a coordinator is written by that alone."""
        exists = self._in_redis and self.history.read().head is not None
        return self.publisher if exists and self.publisher.queue.is_served() else None
