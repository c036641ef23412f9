"""The presets, and what `improve` tries. docs/performance.md has the measurements behind them."""

from dataclasses import dataclass
from typing import Any, Literal

from upland.backbones.spec import Preset, network_name

DINO_SMALL = "vit_small_patch14_reg4_dinov2.lvd142m"
DINO_BASE = "vit_base_patch14_reg4_dinov2.lvd142m"
DINO_LARGE = "vit_large_patch14_reg4_dinov2.lvd142m"
IMAGENET_SMALL = "vit_small_patch16_224.augreg_in21k"
IMAGENET_BASE = "vit_base_patch16_224.augreg_in21k"
CLIP_BASE = "vit_base_patch16_clip_quickgelu_224.openai"

REVISIONS = {
    DINO_SMALL: "c04b5193082a8d5b0c4856c7937384a48136c5de",
    DINO_BASE: "3b06466a5548c52b8b98822e1390987695fcbf82",
    DINO_LARGE: "f3c408e77602bb412aa65fb03dfa0d5f95cb3832",
    IMAGENET_SMALL: "e92009a28e352478c6e975418e05faa03b337559",
    IMAGENET_BASE: "bb70896cd6bffdd579c3d4f7284f39d0c4ab46c3",
    CLIP_BASE: "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
}
"""The commits on the model hub that the weights are taken from."""

THUMBNAIL_PIXELS = 96
"""Images are thumbnails if the median one's longer side is at most this."""

MIN_IMAGES_TO_DISTIL = 2000
"""Fewer thumbnails are extracted sooner than a network is distilled, and count as photos."""


@dataclass(frozen=True)
class Recipe:
    """A network whose layers are weighted, and the size that it runs at."""

    backbone: str
    size: int
    views: Literal[1, 2, 3] = 1

    def __str__(self) -> str:
        return network_name(self.backbone, self.size, self.views)


@dataclass(frozen=True)
class Distillation:
    """Adapt the `teacher` to run at `size`, on so many `images` for so many `epochs`."""

    teacher: Recipe
    size: int
    images: int
    epochs: int


PHOTOS: dict[Preset, tuple[Recipe, ...]] = {
    "fast": (Recipe(DINO_SMALL, 154), Recipe(IMAGENET_SMALL, 224)),
    "balanced": (Recipe(DINO_BASE, 154), Recipe(IMAGENET_BASE, 224)),
    "best": (Recipe(DINO_LARGE, 224), Recipe(CLIP_BASE, 224), Recipe(IMAGENET_BASE, 224)),
}
THUMBNAILS: dict[Preset, Distillation] = {
    "fast": Distillation(Recipe(DINO_BASE, 140), 56, 768, 1),
    "balanced": Distillation(Recipe(DINO_BASE, 196), 112, 1024, 1),
    "best": Distillation(Recipe(DINO_LARGE, 196), 98, 1024, 1),
}
CANDIDATES: tuple[Recipe, ...] = (
    Recipe(DINO_BASE, 154),
    Recipe(CLIP_BASE, 224),
    Recipe(IMAGENET_BASE, 224),
    Recipe(DINO_SMALL, 224),
    Recipe(DINO_LARGE, 224),
    Recipe(DINO_BASE, 154, views=3),
    Recipe(DINO_BASE, 308),
)
"""In the order in which they enter, since there may not be time for all."""

LEARNER_OPTIONS: dict[tuple[Preset | None, str], dict[str, Any]] = {
    ("fast", "analytic"): {"width": 4096},
}
"""Where a preset would otherwise wait for its learner."""
