"""Images without labels, and their features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from upland.backbones.backbone import Backbone
from upland.backbones.extracted import none_readable
from upland.backbones.extraction import extract_all
from upland.curation.similarity import BLOCK_ROWS
from upland.examples import DIGEST_BYTES, Digests
from upland.images import Item
from upland.learners.calibration import CalibratedScorer
from upland.records import Skipped


class Answers(NamedTuple):
    """For each image. All classes' probabilities could take more memory than the features."""

    columns: Tensor
    probabilities: Tensor
    """These two are of the best class."""
    rivalry: Tensor
    """The runner-up's probability, as a share of the best one's."""
    novelty: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, features: Tensor, scorer: CalibratedScorer) -> Answers:
        parts = []
        for rows in features.split(BLOCK_ROWS):
            probabilities, novelty = scorer(rows.float())
            best, columns = torch.nn.functional.pad(probabilities, (0, 1)).topk(2)
            parts.append((columns[:, 0], best[:, 0], best[:, 1] / best[:, 0], novelty))
        return cls(*map(torch.cat, zip(*parts, strict=True)))


@dataclass(frozen=True)
class Pile:
    """The readable images, each with a row of `digests` and of float16 `features`."""

    items: list[Item]
    digests: Digests
    features: Tensor
    skipped: list[Skipped]

    @classmethod
    def of(cls, every: Sequence[Item], backbone: Backbone) -> Pile:
        items, skipped = list[Item](), list[Skipped]()
        digests, features = np.empty((len(every), DIGEST_BYTES), np.uint8), torch.empty(0)
        # Numbered, because two images may have the same source.
        numbered = [replace(item, source=str(place)) for place, item in enumerate(every)]
        for part in extract_all(numbered, backbone):
            skipped += (
                Skipped(path=every[int(s.path)].source, reason=s.reason) for s in part.skipped
            )
            if part.sources:
                if not items:  # Filled in place: joining the parts would take twice the memory.
                    features = torch.empty(len(every), part.features.shape[1], dtype=torch.half)
                rows = slice(len(items), len(items) + len(part.sources))
                digests[rows], features[rows] = part.digests, torch.from_numpy(part.features)
                items += (every[int(place)] for place in part.sources)
        if not items:
            raise none_readable(skipped)
        return cls(items, digests[: len(items)], features[: len(items)], skipped)
