"""The contract that both stores keep."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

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


class Store(ABC):
    """A head that names the current versions, and two tables. Safe to share between threads."""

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
        """Apply all of `commit` durably, or raise `Conflict` if the head is not the expected."""

    @abstractmethod
    def scrub(self) -> None:
        """Rewrite the store's files without the remains of deleted values."""
