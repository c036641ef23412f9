"""What a user asks of a backbone, and the exact record of the one a model ended up with."""

import hashlib
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Preset = Literal["fast", "balanced", "best"]
Pooling = Literal["own", "tokens", "centre", "map"]
"""The network's own pooled output; class token and mean patch token; the same with the patches
weighted towards the middle; the whole last feature map."""

Interpolation = Literal["bilinear", "bicubic"]

MAX_SIZE_PIXELS = 1024


class BackboneChoice(BaseModel):
    """A preset, or a timm model with its input size. With neither, the preset `balanced`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    preset: Preset | None = None
    backbone: str | None = None
    size: int | None = Field(default=None, ge=8, le=MAX_SIZE_PIXELS)
    pooling: Pooling | None = None
    interpolation: Interpolation | None = None


class BackboneSpec(BaseModel):
    """Everything that decides an image's features. Equal digests mean comparable features."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    file: str | None
    """Where the weights were found, if not on the model hub."""
    weights: str
    """SHA-256 of the weights file."""
    size: int = Field(ge=8, le=MAX_SIZE_PIXELS)
    pooling: Pooling
    interpolation: Interpolation
    mean: tuple[float, ...] = Field(min_length=3, max_length=3)
    std: tuple[float, ...] = Field(min_length=3, max_length=3)
    views: Literal[1, 2] = 1
    """With two, features are the mean of those of the whole image and of a square in its middle."""
    adapted: bool = False
    tuning: str = ""
    """SHA-256 of what the first batch added: adapted weights and the ranges for int8."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude={"file"}).encode()).hexdigest()[:32]

    def __str__(self) -> str:
        return f"{self.name} at {self.size} px" + (", adapted" if self.adapted else "")
