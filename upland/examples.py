"""A class's examples, and an edit of several classes. They are values: nothing alters them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

DIGEST_BYTES = 16

Digests = NDArray[np.uint8]
Fingerprints = NDArray[np.int64]
Positions = NDArray[np.intp]
Sources = tuple[str, ...]
"""All that supplied an example. The first is where it was last seen."""

NO_IMAGES: Fingerprints = np.zeros(0, np.int64)


def as_digests(each: Iterable[bytes]) -> Digests:
    return np.frombuffer(b"".join(each), np.uint8).reshape(-1, DIGEST_BYTES)


def as_bytes(digests: Digests) -> list[bytes]:
    each: list[bytes] = np.ascontiguousarray(digests).view(f"V{DIGEST_BYTES}")[:, 0].tolist()
    return each


FRAME_MARK, VIDEO_BYTES = b"FRAM", 4
"""The digest of a video's frame ends with this mark, and then so many bytes that name the video."""


def videos(digests: Digests) -> NDArray[np.int64]:
    """For each image, a number for the video that it is a frame of; or -1."""
    mark, name = np.ascontiguousarray(digests).view("<u4")[:, 2:].T
    return np.where(mark == int.from_bytes(FRAME_MARK, "little"), name.astype(np.int64), -1)


def fingerprints(digests: Digests) -> Fingerprints:
    """The start of each digest, as a number."""
    return np.ascontiguousarray(digests).view("<i8")[:, 0].copy()


class Members(Protocol):
    """A class's examples, at hand or still in a store. Its first `kept` are its exemplars."""

    @property
    def images(self) -> int: ...

    @property
    def kept(self) -> int: ...

    @property
    def digests(self) -> Digests: ...

    @property
    def sources(self) -> list[Sources]: ...

    def exemplars(self, limit: int | None = None) -> NDArray[Any]:
        """The features of the first exemplars."""

    def load(self) -> Examples: ...


def all_kept(classes: Mapping[str, Members]) -> bool:
    """Whether every example is an exemplar."""
    return all(members.kept == members.images for members in classes.values())


@dataclass(frozen=True)
class Examples:
    """`Members` that are at hand. Only the first `len(features)` have features."""

    digests: Digests
    sources: list[Sources]
    features: NDArray[Any]

    @classmethod
    def of(cls, rows: Iterable[tuple[bytes, Sources, NDArray[Any]]]) -> Examples:
        """From each image's digest, sources and features."""
        digests, sources, features = zip(*rows, strict=True)
        return cls(as_digests(digests), list(sources), np.stack(features))

    @property
    def images(self) -> int:
        return len(self.sources)

    @property
    def kept(self) -> int:
        return len(self.features)

    def exemplars(self, limit: int | None = None) -> NDArray[Any]:
        return self.features[:limit]

    def load(self) -> Examples:
        return self

    def select(self, rows: Positions) -> Examples:
        """Rows that are exemplars have to come first."""
        sources = [self.sources[row] for row in rows]
        return Examples(self.digests[rows], sources, self.features[rows[rows < self.kept]])

    def without(self, rows: Positions) -> Examples:
        return self.select(np.setdiff1d(np.arange(self.images), rows))

    def join(self, later: Examples) -> Examples:
        """The exemplars of both, and then the other examples of both."""
        parts = [(self, slice(self.kept)), (later, slice(later.kept))]
        parts += [(self, slice(self.kept, None)), (later, slice(later.kept, None))]
        return Examples(
            np.concatenate([whole.digests[part] for whole, part in parts]),
            [source for whole, part in parts for source in whole.sources[part]],
            np.concatenate([self.features, later.features]),
        )


@dataclass(frozen=True)
class Edit:
    """What a step does to the classes, by label and in this order."""

    removed: Mapping[Any, Positions] = field(default_factory=dict)
    merged: tuple[Any, Any] | None = None
    """The first class becomes part of the second."""
    added: Mapping[Any, Examples] = field(default_factory=dict)
    """With features for all. Those that were also removed have moved."""
