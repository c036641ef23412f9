"""A chunk after extraction."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from upland.errors import UsageError
from upland.examples import as_bytes
from upland.images.levels import Level, Levels
from upland.records import Skipped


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
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    """Reduced copies by digest, in hex. They travel apart from the rest."""
    spans: Levels = ()
    """How dark and bright its deep images are."""
    notes: Mapping[str, str] = field(default_factory=dict)
    """What was left out of some images, each with the source of one."""

    def __len__(self) -> int:
        """The images that went in, readable or not."""
        return len(self.labels) + len(self.skipped)

    def rows(self) -> Iterator[tuple[bytes, str, str, NDArray[np.float16]]]:
        """Each image's digest, label, source and features."""
        return zip(as_bytes(self.digests), self.labels, self.sources, self.features, strict=True)

    def to_bytes(self) -> bytes:
        skipped = [image.model_dump() for image in self.skipped]
        facts = [span.model_dump() for span in self.spans], dict(self.notes)
        text = json.dumps([self.backbone, self.labels, self.sources, skipped, *facts]).encode()
        arrays: dict[str, NDArray[Any]] = {"features": self.features, "digests": self.digests}
        return safetensors.numpy.save({**arrays, "text": np.frombuffer(text, np.uint8)})

    @classmethod
    def from_bytes(cls, data: bytes) -> Extracted:
        arrays = safetensors.numpy.load(data)
        backbone, labels, sources, skipped, *facts = json.loads(arrays["text"].tobytes())
        spans, notes = facts or ((), {})  # A batch can wait in Redis through an upgrade.
        return cls(
            backbone,
            arrays["features"],
            arrays["digests"],
            labels,
            sources,
            [Skipped(**s) for s in skipped],
            spans=tuple(Level(**span) for span in spans),
            notes=notes,
        )


def none_readable(skipped: Sequence[Skipped]) -> UsageError:
    example = f" ({skipped[0].path}: {skipped[0].reason})" if skipped else ""
    return UsageError(f"none of the {len(skipped)} images is readable{example}; check the files")
