"""A backbone: one or more pretrained networks, and the weighting of their layers."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from upland.backbones.encoder import Encoder
from upland.backbones.fit import Fit
from upland.backbones.hardware import Precision
from upland.backbones.network import Pixels, preprocess
from upland.backbones.spec import BackboneSpec
from upland.backbones.weighting import Weighting
from upland.records import KEY_CHARACTERS, content_key

Rows = NDArray[np.float16]
"""One row an image."""


class Backbone:
    """Safe to share between threads. Its networks load when they are first needed.

    `parts` has what `spec.parts` names. Of the `loaded` encoders it shares those that it has too.
    """

    def __init__(
        self, spec: BackboneSpec, parts: Mapping[str, bytes], loaded: Iterable[Encoder] = ()
    ) -> None:
        self.spec, self.parts = spec, {key: parts[key] for key in spec.parts}
        at_hand = {encoder.spec: encoder for encoder in loaded}
        self.encoders = [
            at_hand.get(each) or Encoder(each, self.parts.get(each.tuning[:KEY_CHARACTERS], b""))
            for each in spec.networks
        ]
        self.fit = Fit.of(spec, self.parts)
        self._weighting = Weighting(self.fit) if spec.is_weighted else nn.Identity()

    @classmethod
    def of(
        cls, *encoders: Encoder, fit: Fit | None = None, accuracy: float | None = None
    ) -> Backbone:
        stored = fit.to_bytes() if fit else b""
        spec = BackboneSpec(
            networks=tuple(encoder.spec for encoder in encoders),
            fit=content_key(stored) if fit else None,
            accuracy=accuracy,
        )
        parts = [stored, *(encoder.tuning for encoder in encoders)]
        return cls(spec, {content_key(part): part for part in parts}, encoders)

    def combine(self, outputs: Sequence[Rows]) -> Rows:
        """Features, from each encoder's outputs for the same images."""
        features: Tensor = self._weighting(torch.from_numpy(np.hstack(outputs)).float())
        return features.half().numpy()

    def extract(self, images: Sequence[Pixels], precision: Precision) -> Rows:
        return self.combine([encoder.outputs(images, precision) for encoder in self.encoders])

    def module(self) -> nn.Module:
        """A float32 copy of its own, from uint8 images [n, height, width, 3] to features."""
        return _Whole(self.encoders, self._weighting)


class _Whole(nn.Module):
    """Rounds where stored outputs and features are rounded."""

    def __init__(self, encoders: Sequence[Encoder], weighting: nn.Module) -> None:
        super().__init__()
        self.specs, self.weighting = [encoder.spec for encoder in encoders], weighting
        self.networks = nn.ModuleList(encoder.network() for encoder in encoders)

    def forward(self, images: Tensor) -> Tensor:
        pairs = zip(self.networks, self.specs, strict=True)
        outputs = torch.cat([network(preprocess(images, spec)) for network, spec in pairs], 1)
        features: Tensor = self.weighting(outputs.half().float())
        return features.half().float()
