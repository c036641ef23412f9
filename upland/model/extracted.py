"""A chunk after extraction."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from upland.errors import UplandError
from upland.model.manifest import Skipped


@dataclass(frozen=True)
class Extracted:
    """One row for each readable image, in the chunk's order."""

    backbone: str
    """The digest of the backbone that made the features."""
    features: NDArray[np.float16]
    digests: NDArray[np.uint8]
    labels: list[str]
    sources: list[str]
    skipped: list[Skipped]

    def __len__(self) -> int:
        """The images that went in, readable or not."""
        return len(self.labels) + len(self.skipped)

    def to_bytes(self) -> bytes:
        skipped = [image.model_dump() for image in self.skipped]
        text = json.dumps([self.backbone, self.labels, self.sources, skipped]).encode()
        arrays: dict[str, NDArray[Any]] = {"features": self.features, "digests": self.digests}
        return safetensors.numpy.save({**arrays, "text": np.frombuffer(text, np.uint8)})

    @classmethod
    def from_bytes(cls, data: bytes) -> "Extracted":
        arrays = safetensors.numpy.load(data)
        backbone, labels, sources, skipped = json.loads(arrays["text"].tobytes())
        return cls(
            backbone,
            arrays["features"],
            arrays["digests"],
            labels,
            sources,
            [Skipped(**s) for s in skipped],
        )


@dataclass(frozen=True)
class Batch:
    """What a step learns."""

    id: str
    parts: Sequence[Extracted]
    warnings: Sequence[str] = ()


def none_readable(skipped: Sequence[Skipped]) -> UplandError:
    example = f" ({skipped[0].path}: {skipped[0].reason})" if skipped else ""
    return UplandError(f"none of the {len(skipped)} images is readable{example}; check the files")
