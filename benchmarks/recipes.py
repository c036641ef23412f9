"""The two peers, written plainly from their authors' descriptions, and timed on samples."""

import io
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision import transforms

from upland.backbones import hardware
from upland.images import Item

BATCH_IMAGES = {"cpu": 32, "cuda": 256}
RANPAC_WIDTH = 10_000
RANPAC_PENALTIES = [10.0**power for power in range(-8, 9)]


@dataclass(frozen=True)
class Extraction:
    """A peer's backbone, and what it does to an image first."""

    backbone: str
    transform: transforms.Compose
    options: Mapping[str, Any] = field(default_factory=dict)

    def loaded(self, dtype: torch.dtype) -> Callable[[Sequence[Item]], Tensor]:
        """From images to their features."""
        device = hardware.device()
        network = timm.create_model(self.backbone, pretrained=True, num_classes=0, **self.options)
        network.eval().to(device, dtype)

        @torch.no_grad()
        def forward(batch: Sequence[Item]) -> Tensor:
            images = torch.stack([self.transform(opened(item)) for item in batch])
            features: Tensor = network(images.to(device, dtype))
            return features.float().cpu()

        size = BATCH_IMAGES[device.type]
        return lambda items: torch.cat(
            [forward(items[start : start + size]) for start in range(0, len(items), size)]
        )

    def run(self, items: Sequence[Item], dtype: torch.dtype) -> tuple[Tensor, float]:
        """The features, and the seconds for each image once the network is loaded and warm."""
        extract = self.loaded(dtype)
        extract(items[: BATCH_IMAGES[hardware.device().type]])
        began = time.perf_counter()
        return extract(items), (time.perf_counter() - began) / len(items)


def opened(item: Item) -> Image.Image:
    return Image.open(io.BytesIO(item.read())).convert("RGB")


def hiland_extraction() -> Extraction:
    imagenet = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    steps = [transforms.Resize((224, 224)), transforms.ToTensor(), imagenet]
    return Extraction("resnet34.tv_in1k", transforms.Compose(steps))


def ranpac_extraction(*, thumbnails: bool) -> Extraction:
    """Its authors crop photos but not thumbnails, and leave pixels between 0 and 1."""
    resize = transforms.Resize(224 if thumbnails else 256, transforms.InterpolationMode.BICUBIC)
    steps = [resize, transforms.CenterCrop(224), transforms.ToTensor()]
    return Extraction("vit_base_patch16_224.augreg_in21k", transforms.Compose(steps))


def hiland_step_seconds(classes: int) -> float:
    """350 iterations on a linear head. Its threshold search is left out, in the peer's favour."""
    head, features = nn.Linear(512, classes + 1), torch.randn(200, 512)
    optimiser = torch.optim.SGD(head.parameters(), 0.01, momentum=0.9)
    began = time.perf_counter()
    for _ in range(350):
        optimiser.zero_grad()
        nn.functional.cross_entropy(head(features), torch.arange(200) % (classes + 1)).backward()
        optimiser.step()
    return time.perf_counter() - began


def ranpac_step_seconds(rows: int, features: int, classes: int) -> float:
    """One step: the sums, the search's own sums, and 18 solves, of which two are timed."""
    began = time.perf_counter()
    hidden = (torch.randn(rows, features) @ torch.randn(features, RANPAC_WIDTH)).relu()
    targets, cut = torch.randn(rows, classes), int(0.8 * rows)
    (gram, moments), _ = (
        (hidden[:n].T @ hidden[:n], hidden[:n].T @ targets[:n]) for n in (rows, cut)
    )
    summed = time.perf_counter()
    for penalty in (1e5, 1e6):
        torch.linalg.solve(gram + penalty * torch.eye(RANPAC_WIDTH), moments)
    return summed - began + (time.perf_counter() - summed) / 2 * (len(RANPAC_PENALTIES) + 1)


def ranpac_accuracy(
    train: tuple[Tensor, Sequence[str]],
    test: tuple[Tensor, Sequence[str]],
    last_step: Sequence[str],
    seed: int = 0,
) -> float:
    """RanPAC's final accuracy. Only its last step decides that, so only that one is solved."""
    generator, names = torch.Generator().manual_seed(seed), sorted(set(train[1]))
    projection = torch.randn(train[0].shape[1], RANPAC_WIDTH, generator=generator)
    targets = torch.eye(len(names))[np.searchsorted(names, train[1])]

    # The search: fit on 80% of the step, and compare squared errors on the rest. In its dual form,
    # which gives the same fits and is quick.
    rows = torch.from_numpy(np.flatnonzero(np.isin(train[1], last_step)))
    rows, cut = rows[torch.randperm(len(rows), generator=generator)], int(0.8 * len(rows))
    hidden = (train[0][rows] @ projection).relu()
    kernel, wanted = (hidden @ hidden[:cut].T).double(), targets[rows].double()
    values, vectors = torch.linalg.eigh(kernel[:cut])
    left, right = kernel[cut:] @ vectors, vectors.T @ wanted[:cut]
    penalty = min(
        RANPAC_PENALTIES,
        key=lambda p: float((left / (values + p) @ right - wanted[cut:]).square().sum()),
    )

    if len(targets) < RANPAC_WIDTH:  # Its Gram matrix is then singular but for rounding errors.
        hidden = (train[0] @ projection).relu().double()
        kernel = hidden @ hidden.T + penalty * torch.eye(len(hidden))
        weights = (hidden.T @ torch.linalg.solve(kernel, targets.double())).float()
    else:
        gram, moments = penalty * torch.eye(RANPAC_WIDTH), torch.zeros(RANPAC_WIDTH, len(names))
        for features, part in zip(train[0].split(5000), targets.split(5000), strict=True):
            hidden = (features @ projection).relu()
            gram.addmm_(hidden.T, hidden)
            moments.addmm_(hidden.T, part)
        weights = torch.linalg.solve(gram, moments)
    scores = (test[0] @ projection).relu() @ weights
    return float(np.mean(np.array(names)[scores.argmax(1).numpy()] == np.array(test[1])))
