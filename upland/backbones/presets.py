"""The presets. docs/performance.md has the measurements that chose them."""

from dataclasses import dataclass
from typing import Any

from upland.backbones.spec import Pooling, Preset

SMALL = "vit_small_patch14_dinov2.lvd142m"
BASE = "vit_base_patch14_reg4_dinov2.lvd142m"
LARGE = "vit_large_patch14_reg4_dinov2.lvd142m"

THUMBNAIL_PIXELS = 96
"""A batch is one of thumbnails if its median image's longer side is at most this."""

MIN_IMAGES_TO_ADAPT = 2000
"""A smaller first batch is extracted sooner than the backbone is adapted."""


@dataclass(frozen=True)
class Distillation:
    """Adapt to run at `size`, on so many `images` of the first batch for so many `epochs`."""

    size: int
    images: int
    epochs: int


@dataclass(frozen=True)
class Recipe:
    """A backbone and the size it runs at, unless a distillation from that size takes over."""

    backbone: str
    size: int
    distillation: Distillation | None = None
    pooling: Pooling = "tokens"
    views: int = 1


PHOTOS: dict[Preset, Recipe] = {
    "fast": Recipe("vit_small_patch16_224.augreg_in21k", 224, pooling="centre"),
    "balanced": Recipe("vit_base_patch16_224.augreg_in21k", 224, pooling="centre"),
    "best": Recipe("vit_base_patch16_224.augreg_in21k", 224, pooling="centre", views=2),
}
THUMBNAILS: dict[Preset, Recipe] = {
    "fast": Recipe(BASE, 140, Distillation(56, 768, 1)),
    "balanced": Recipe(BASE, 196, Distillation(112, 1024, 1)),
    "best": Recipe(LARGE, 196, Distillation(98, 1024, 1)),
}

LEARNER_OPTIONS: dict[tuple[Preset | None, str], dict[str, Any]] = {
    ("fast", "analytic"): {"width": 4096},
}
"""Where a preset would otherwise wait for its learner."""
