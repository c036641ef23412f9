"""A backbone as a plain float32 torch module, with its preprocessing."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from upland.backbones.spec import NetworkSpec
from upland.backbones.weights import locate
from upland.errors import UsageError

Pixels = NDArray[np.uint8]
"""One image: height x width x RGB."""

CENTRE_SPREAD = 0.12
"""The deviation of `centre` pooling's Gaussian, as a share of the image's side."""
CLASS_TOKEN_SHARE = 0.7
"""In `centre` pooling. The class token is what speaks for a subject at the edge."""

DEPTHS = (3 / 12, 6 / 12, 9 / 12, 11 / 12, 1)
"""Where `layers` pooling looks, as shares of a transformer's blocks."""
POOLINGS = 3
"""At each depth: the class token, the mean patch, and the patches weighted towards the middle."""

UP, DOWN = "/up", "/down"
"""After a weight's name: the two factors of a low-rank adapter, whose product is added to it."""


class Network(nn.Module):
    """From preprocessed images [n, 3 x views, size, size] to features [n, width]."""

    def __init__(self, spec: NetworkSpec, adapted: Mapping[str, Tensor] | None = None) -> None:
        super().__init__()
        self.pooling, self.views, self.size = spec.pooling, spec.views, spec.size
        file = locate(spec)
        try:
            self.trunk: Any = _trunk(spec, file)
        except Exception as error:  # timm and its file readers raise anything at a wrong file.
            cause = str(error).partition("\n")[0][:200]
            raise UsageError(f"{file} does not load as {spec} ({cause}); check both") from error
        self.eval().requires_grad_(False)
        self.load_state_dict(adapted := adapted or {}, strict=False)
        for name in (name.removesuffix(UP) for name in adapted if name.endswith(UP)):
            self.get_parameter(name).addmm_(adapted[name + UP], adapted[name + DOWN])

    def forward(self, images: Tensor) -> Tensor:
        if self.views == 1:
            return self._pooled(images)
        features = self._pooled(images.reshape(-1, 3, self.size, self.size))
        return features.reshape(-1, self.views, features.shape[1]).mean(1)

    def _pooled(self, images: Tensor) -> Tensor:
        if self.pooling == "own":
            return torch.flatten(self.trunk(images), 1)
        if self.pooling == "layers":
            return self._layers(images)
        found: Tensor = self.trunk.forward_features(images)
        if self.pooling == "map":
            return found.flatten(1)
        whole, patches = found[:, 0], found[:, self.trunk.num_prefix_tokens :]
        if self.pooling == "tokens":
            return torch.cat([whole, patches.mean(1)], 1)
        weights = _centre_weights(*self.trunk.patch_embed.grid_size).to(patches)
        return torch.cat([CLASS_TOKEN_SHARE * whole, weights @ patches], 1)

    def _layers(self, images: Tensor) -> Tensor:
        blocks = [max(1, round(depth * len(self.trunk.blocks))) - 1 for depth in DEPTHS]
        distinct = sorted(set(blocks))
        found = self.trunk.forward_intermediates(
            images,
            distinct,
            return_prefix_tokens=True,
            norm=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        weights = _centre_weights(*self.trunk.patch_embed.grid_size).to(images)
        pooled = [[prefix[:, 0], patches.mean(1), weights @ patches] for patches, prefix in found]
        return torch.cat([tap for block in blocks for tap in pooled[distinct.index(block)]], 1)


def _centre_weights(*grid: int) -> Tensor:
    down, across = (((torch.arange(n) + 0.5) / n - 0.5).square() for n in grid)
    return (-(down[:, None] + across).flatten() / (2 * CENTRE_SPREAD**2)).softmax(0)


def _trunk(spec: NetworkSpec, file: Path) -> nn.Module:
    import timm  # Slow and large, and a coordinator never builds a network.

    config, weights = timm.get_pretrained_cfg(spec.name), timm.models.load_state_dict(str(file))
    assert config
    extras: dict[str, Any] = {"img_size": spec.size} if config.fixed_input_size else {}
    if timm.models.is_model_in_modules(spec.name, ["vision_transformer"]):
        extras["weight_init"] = "skip"  # Drawing weights only to overwrite them takes a second.

    def loaded(classes: int) -> Any:
        """Told to drop the classifier as it loads, timm would pass over any missing weights."""
        overlay = {"state_dict": dict(weights), "custom_load": False, "label_offset": 0}
        return timm.create_model(
            spec.name,
            pretrained=True,
            pretrained_cfg_overlay=overlay | {"num_classes": classes},
            num_classes=classes,
            **extras,
        )

    names = [config.classifier] if isinstance(config.classifier, str) else config.classifier or [""]
    classifier = weights.get(f"{names[0]}.weight")
    try:
        # A file from another library has the classifier under a name that timm converts.
        trunk = loaded(config.num_classes if classifier is None else len(classifier))
    except RuntimeError:
        trunk = loaded(0)
    trunk.reset_classifier(0)
    del trunk.pretrained_cfg["state_dict"]  # Or the network would hold its weights twice.
    return cast(nn.Module, trunk)


def preprocess(images: Tensor, spec: NetworkSpec) -> Tensor:
    """From uint8 images [n, height, width, 3] to the views, of which the first is all of each."""
    if spec.views == 1:
        return _squashed(images, spec)
    _, height, width, _ = images.shape
    shorter = torch.sym_min(height, width)
    side = shorter - shorter // 8
    span = torch.arange(side, device=images.device)  # A slice of this size cannot be exported.
    middle = images.index_select(1, span + (height - side) // 2)
    middle = middle.index_select(2, span + (width - side) // 2)
    whole = _squashed(images, spec)
    return torch.cat([whole, _squashed(middle, spec), whole.flip(3)][: spec.views], 1)


def _squashed(images: Tensor, spec: NetworkSpec) -> Tensor:
    resized = nn.functional.interpolate(
        images.permute(0, 3, 1, 2).float(),
        size=(spec.size, spec.size),
        mode=spec.interpolation,
        antialias=True,
    )
    mean, std = (255 * resized.new_tensor(v).view(3, 1, 1) for v in (spec.mean, spec.std))
    return (resized.clamp(0, 255) - mean) / std


def stack(images: Sequence[Pixels], spec: NetworkSpec, device: torch.device) -> Tensor:
    """Preprocess images of any shapes. They cross to the device as bytes and are resized there."""
    parts = []
    for _, alike in itertools.groupby(images, key=lambda image: image.shape):
        raw = torch.from_numpy(np.stack(list(alike)))
        if device.type == "cuda":
            raw = raw.pin_memory().to(device, non_blocking=True)
        parts.append(preprocess(raw, spec))
    return torch.cat(parts)
