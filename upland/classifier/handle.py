"""The part of `Classifier` that opens a model and tells what it holds."""

import builtins
import functools
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from upland.images.names import class_name
from upland.routes import Embedded, Queued
from upland.settings import Settings
from upland.storage import Location, is_redis, listing, open_store
from upland.storage.backbones import Backbones
from upland.storage.repository import Repository
from upland.storage.status import ChangedVersion, Status
from upland.training.step import made_whole

if TYPE_CHECKING:
    from upland.inference.predictor import Predictor
    from upland.streaming.publisher import Publisher

_IMPORTED_IN = os.getpid()


class Handle:
    def __init__(self, model: Location, **settings: Any) -> None:
        self._attach(model, Settings.of(**settings))
        self.repository.create()

    @classmethod
    def open(cls, model: Location, settings: Settings | None = None) -> Self:
        """An existing model. With `settings`, a missing one is created by its first `learn`."""
        classifier = cls.__new__(cls)
        classifier._attach(model, settings)
        classifier.repository.check_settings()
        return classifier

    def _attach(
        self, model: Location, settings: Settings | None, backbones: Backbones | None = None
    ) -> None:
        self.repository = Repository(store := open_store(model), settings)
        self._opened = os.fspath(model) if is_redis(model) else str(store), settings
        self.backbones = backbones or Backbones()
        self._route = (Queued if is_redis(model) else Embedded)(self.repository, self.backbones)

    def __getstate__(self) -> tuple[str, Settings | None]:
        """Only where the model is, so that all processes share it."""
        return self._opened

    def __setstate__(self, opened: tuple[str, Settings | None]) -> None:
        self._attach(*opened, _backbones_of_process(os.getpid(), opened[0]))

    def status(self) -> Status:
        queue = self._route.queue_status()
        return Status.of(str(self.repository.store), self.repository.read(), queue)

    @property
    def classes(self) -> list[str]:
        return list(self.repository.read().current.classes)

    def history(self) -> builtins.list[ChangedVersion]:
        """The kept versions, oldest first."""
        return self.repository.reading(ChangedVersion.with_changes)

    def copy(
        self, target: Location, *, images: bool = True, image_store: Location | None = None
    ) -> Self:
        """Copy the model and its history to a path or a Redis URL that has none."""
        place = str(image_store) if image_store else None
        self.repository.copy_to(open_store(target), images=images, image_store=place)
        return self.open(target)

    @functools.cached_property
    def predictor(self) -> Predictor:
        from upland.inference.predictor import Predictor

        return Predictor(self.repository, self.backbones, made_whole)

    @property
    def publisher(self) -> Publisher:
        return self._route.publisher

    def list(
        self, label: str | None = None, *, into: Location | None = None
    ) -> builtins.list[listing.Example]:
        """The learned images, or a class's. `into` is a folder to write their pictures to."""
        history = self.repository.read()
        found = [*listing.examples(history.current, label and class_name(label))]
        if into is None:
            return found
        return listing.write_pictures(self.repository, history, found, Path(into))


@functools.lru_cache(maxsize=2)
def _backbones_of_process(process: int, model: str) -> Backbones:
    """A pool unpickles the model again for each task, and networks take seconds to load."""
    if process != _IMPORTED_IN and (torch := sys.modules.get("torch")):
        torch.set_num_threads(1)  # A fork would wait for ever for its parent's OpenMP threads.
    return Backbones()
