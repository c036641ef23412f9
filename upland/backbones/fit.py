"""What a backbone takes from a model's images, and the sample of them that it is fitted on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from upland.backbones.spec import BackboneSpec
from upland.examples import NO_IMAGES, Digests, Fingerprints, as_bytes, as_digests, fingerprints
from upland.learners.exemplars import quota

SAMPLE_IMAGES = 400
MIN_CLASS_IMAGES = 12
"""Of many classes a sample takes only some, since a few images a class would tell little."""


@dataclass(frozen=True)
class Fit:
    seen: Fingerprints
    """The images that the layers were weighted on, or that a network was distilled on."""
    trained: Fingerprints = field(default_factory=NO_IMAGES.copy)
    """The images whose labels an adapter was trained on. They can never count as held out."""
    centre: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))
    """Of the networks' outputs, joined."""
    widths: NDArray[np.int64] = field(default_factory=NO_IMAGES.copy)
    weights: NDArray[np.float32] = field(default_factory=lambda: np.zeros(0, np.float32))
    """These two have an entry for each tap: one pooling of one layer of one network."""

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save(asdict(self))

    @classmethod
    def of(cls, spec: BackboneSpec | None, parts: Mapping[str, bytes]) -> Fit:
        if spec is None or spec.fit is None:
            return cls(NO_IMAGES)
        return cls(**safetensors.numpy.load(parts[spec.fit]))

    def count_used(self, digests: Iterable[bytes]) -> int:
        """How many of these images left a trace in the backbone."""
        prints = fingerprints(as_digests(set(digests)))
        return int(np.isin(prints, np.concatenate([self.seen, self.trained])).sum())


@dataclass(frozen=True)
class Sample:
    """Images by digest, each with its class as a number from 0 on."""

    digests: Sequence[bytes]
    columns: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.digests)

    @property
    def fingerprints(self) -> Fingerprints:
        return fingerprints(as_digests(self.digests))

    @classmethod
    def of(cls, classes: Iterable[Digests], images: int = SAMPLE_IMAGES) -> Sample:
        """The digests alone decide, so it does not matter in which steps the images came."""
        chosen, room = [], images
        for digests in sorted(classes, key=lambda digests: fingerprints(digests).min()):
            if room > 0:
                chosen.append(digests[np.argsort(fingerprints(digests))[:images]])
                room -= min(len(digests), MIN_CLASS_IMAGES)
        counts = quota(list(map(len, chosen)), images)
        return cls(
            [d for own, count in zip(chosen, counts, strict=True) for d in as_bytes(own[:count])],
            np.repeat(np.arange(len(chosen)), counts),
        )
