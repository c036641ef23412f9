"""What a user asks of a backbone, and the exact record of the one a model ended up with."""

from typing import Literal

from pydantic import Field

from upland.images.levels import Levels
from upland.records import KEY_CHARACTERS, Record, content_key

Preset = Literal["fast", "balanced", "best"]
Pooling = Literal["own", "tokens", "centre", "map", "layers"]
"""The network's own pooled output; class token and mean patch token; the same with the patches
weighted towards the middle; the whole last feature map; several poolings of several blocks."""

Interpolation = Literal["bilinear", "bicubic"]

MAX_SIZE_PIXELS = 1024


class BackboneChoice(Record):
    """A preset, or a timm model with its input size. With neither, the preset `balanced`."""

    preset: Preset | None = None
    backbone: str | None = None
    size: int | None = Field(default=None, ge=8, le=MAX_SIZE_PIXELS)
    pooling: Pooling | None = None
    interpolation: Interpolation | None = None


class NetworkSpec(Record):
    """Everything that decides what one pretrained network makes of an image."""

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
    views: Literal[1, 2, 3] = 1
    """The output is a mean over so many of: the image, a square in its middle, its mirror image."""
    adapted: bool = False
    tuning: str = ""
    """SHA-256 of what the user's images added: adapted weights and the ranges for int8."""
    levels: Levels = ()
    """What is black and white in deep images. All of a backbone's networks have the same."""

    @property
    def digest(self) -> str:
        """Without the levels, which matter only to some images."""
        return content_key(self.model_dump_json(exclude={"file", "levels"}).encode())

    @property
    def levels_digest(self) -> str:
        return content_key("".join(level.model_dump_json() for level in self.levels).encode())

    def with_levels(self, levels: Levels) -> NetworkSpec:
        return self.model_copy(update={"levels": levels})

    def __str__(self) -> str:
        return network_name(self.name, self.size, self.views) + ", adapted" * self.adapted


class BackboneSpec(Record):
    """Everything that decides an image's features. Equal digests mean comparable features."""

    networks: tuple[NetworkSpec, ...] = Field(min_length=1)
    fit: str | None = None
    """The key of the stored `Fit`. Without one, the features are the only network's output."""
    accuracy: float | None = None
    """On held-out images, when the layers were weighted."""

    @property
    def digest(self) -> str:
        digests = [network.digest for network in self.networks]
        more = [self.fit or "", self.networks[0].levels_digest if self.levels else ""]
        return content_key("".join(digests + more).encode()) if any(more) else digests[0]

    @property
    def levels(self) -> Levels:
        return self.networks[0].levels

    def with_levels(self, levels: Levels) -> BackboneSpec:
        networks = tuple(network.with_levels(levels) for network in self.networks)
        return self.model_copy(update={"networks": networks})

    @property
    def size(self) -> int:
        return max(network.size for network in self.networks)

    @property
    def is_weighted(self) -> bool:
        return len(self.networks) > 1 or self.networks[0].pooling == "layers"

    @property
    def parts(self) -> set[str]:
        """The keys of what is stored with it."""
        keys = [self.fit, *(network.tuning[:KEY_CHARACTERS] for network in self.networks)]
        return {key for key in keys if key}

    def __str__(self) -> str:
        return " + ".join(map(str, self.networks))


def network_name(name: str, size: int, views: int) -> str:
    return f"{name} at {size} px" + f", {views} views" * (views > 1)
