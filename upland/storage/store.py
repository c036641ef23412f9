"""The contract that both stores keep."""

import contextlib
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

log = logging.getLogger(__name__)

TURN_POLL_SECONDS = 0.01
TURN_PATIENCE_SECONDS = 3

Picture = tuple[str, bytes]
"""An image's digest in hex, and its reduced copy."""

Table = Literal["blobs", "receipts"]
"""Immutable values named by their digest, and what became of each batch."""


class Conflict(Exception):
    """Someone else committed first. Nothing was changed."""


@dataclass(frozen=True)
class Commit:
    """Everything that one commit changes."""

    expected: bytes | None
    """The head that the change was computed from; None for a store with no model."""
    head: bytes
    blobs: Mapping[str, bytes] = field(default_factory=dict)
    receipts: Mapping[str, bytes] = field(default_factory=dict)
    garbage: Collection[str] = ()
    """Blobs that no version needs any more."""
    place: str | None = None
    """Where the model's pictures are."""
    pictures: Iterable[Picture] = ()
    lost_pictures: Collection[str] = ()


class Store(ABC):
    """A head that names the kept versions, two tables, and pictures. Safe between threads."""

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Writers take turns, or a slow one would lose to a quick one for ever.

        Safety does not rest on this, but on `commit`. Whoever is next holds a second lock, so that
        the last writer cannot slip in again.
        """
        with contextlib.ExitStack() as writing:
            with contextlib.ExitStack() as in_line:
                self._wait_for("next", in_line)
                self._wait_for("writing", writing)
            yield

    def _wait_for(self, lock: str, held: contextlib.ExitStack) -> None:
        patience: float | None = time.monotonic() + TURN_PATIENCE_SECONDS
        while not self._try_lock(lock, held):
            if patience and time.monotonic() > patience:
                log.warning("Waiting for another writer of %s.", self)
                patience = None
            time.sleep(TURN_POLL_SECONDS)

    @abstractmethod
    def _try_lock(self, name: str, held: contextlib.ExitStack) -> bool:
        """Take a lock if it is free, until `held` closes or this process dies."""

    @abstractmethod
    def __str__(self) -> str:
        """Where the store is, without any password."""

    @abstractmethod
    def head(self) -> bytes | None:
        """The head, or None if there is no model here."""

    @abstractmethod
    def get(self, table: Table, keys: Sequence[str]) -> list[bytes | None]:
        """A value for each key, or None where there is none."""

    @abstractmethod
    def keys(self, table: Table) -> list[str]:
        """All keys of a table, in no order."""

    @abstractmethod
    def commit(self, commit: Commit) -> None:
        """Apply all of `commit` durably, or raise `Conflict` if the head is not the expected.

        A first commit that fails leaves nothing behind.
        """

    @abstractmethod
    def new_place(self, image_store: str | None) -> str | None:
        """A place of its own for this model's pictures, or None if it needs an `image_store`."""

    def open_place(self, place: str) -> None:  # noqa: B027 (a file needs nothing)
        """Make a new place ready for pictures."""

    @abstractmethod
    def is_place_in(self, place: str | None, image_store: str) -> bool:
        """Whether `new_place(image_store)` could have given `place`."""

    @abstractmethod
    def get_pictures(self, place: str, keys: Sequence[str]) -> list[bytes | None]: ...

    @abstractmethod
    def picture_keys(self, place: str, among: Sequence[str] | None = None) -> set[str]: ...

    @abstractmethod
    def delete_pictures(self, place: str, keys: Collection[str] | None) -> None:
        """With None, all of them and their place."""

    @abstractmethod
    def scrub(self) -> list[str]:
        """Rewrite the store's files without the remains of deleted values. Says what is left."""
