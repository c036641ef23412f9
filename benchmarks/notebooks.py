"""What people would otherwise use on a small set of their own images. Each gives its accuracy.

All but RanPAC learn every class at once, which is in their favour. They use half precision
where the machine has it, as Upland's predictions do.
"""

import statistics
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import timm
import torch
from torch import Tensor, nn
from torchvision import transforms

from benchmarks import recipes
from benchmarks.recipes import opened
from benchmarks.teaching import STEP_CLASSES
from upland.backbones import hardware, presets
from upland.backbones.spec import BackboneChoice
from upland.backbones.weights import describe, locate
from upland.evaluation import protocol
from upland.images import Item, scan_split

SIZE = 224
FINE_TUNED, EPOCHS, BATCH_IMAGES = "resnet18.a1_in1k", 20, 32


def ranpac(subject: Path) -> float:
    """Its accuracy is by image, which is that by class where classes have as many test images."""
    extract = recipes.ranpac_extraction(thumbnails=False).loaded(_dtype())
    train, test = (
        (extract(part.items), [i.label or "" for i in part.items]) for part in scan_split(subject)
    )
    last = protocol.shuffled(list(set(train[1])), 0)[-STEP_CLASSES:]
    return recipes.ranpac_accuracy(train, test, last)


def logistic_regression(name: str, subject: Path) -> float:
    """On the class token of a crop, with the penalty that scikit-learn has by default."""
    weights = locate(describe(BackboneChoice(backbone=name)))
    options = {"img_size": SIZE, "pretrained_cfg_overlay": {"file": str(weights)}}
    (train, taught), (test, tested) = _split(subject)
    extract = recipes.Extraction(name, _cropping(name), options).loaded(_dtype())
    features, probes = extract(train), extract(test)
    head = nn.Linear(features.shape[1], int(taught.max()) + 1)
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=500, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        total = nn.functional.cross_entropy(head(features), taught, reduction="sum")
        (total := total + head.weight.square().sum() / 2).backward()
        return total

    optimiser.step(loss)
    return _by_class(head(probes).argmax(1), tested)


def fine_tuned(subject: Path) -> float:
    """The whole network, with random crops and flips, AdamW and one cycle of the learning rate."""
    torch.manual_seed(0)
    (train, taught), (test, tested) = _split(subject)
    device, plain = hardware.device(), _cropping(FINE_TUNED)
    varied = transforms.Compose(
        [
            transforms.RandomResizedCrop(SIZE, (0.5, 1)),
            transforms.RandomHorizontalFlip(),
            *plain.transforms[2:],
        ]
    )
    network = timm.create_model(FINE_TUNED, pretrained=True, num_classes=int(taught.max()) + 1)
    optimiser = torch.optim.AdamW(network.to(device).parameters())
    batches = [rows for _ in range(EPOCHS) for rows in _batches(len(train))]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, len(batches))
    for rows in batches:
        images = torch.stack([varied(opened(train[row])) for row in rows.tolist()]).to(device)
        optimiser.zero_grad()
        with hardware.mixed_precision():
            scores = network(images.to(memory_format=torch.channels_last))
        nn.functional.cross_entropy(scores.float(), taught[rows].to(device)).backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        answers = [network.eval()(plain(opened(item))[None].to(device)).cpu() for item in test]
    return _by_class(torch.cat(answers).argmax(1), tested)


def _dtype() -> torch.dtype:
    dtype: torch.dtype = getattr(torch, hardware.float_precision())
    return dtype


def _batches(count: int) -> Sequence[Tensor]:
    return torch.randperm(count).tensor_split(-(-count // BATCH_IMAGES))


def _split(subject: Path) -> list[tuple[Sequence[Item], Tensor]]:
    parts = [part.items for part in scan_split(subject)]
    names = sorted({item.label or "" for item in parts[0]})
    return [(p, torch.tensor([names.index(item.label or "") for item in p])) for p in parts]


def _cropping(name: str) -> transforms.Compose:
    config = timm.get_pretrained_cfg(name)
    assert config
    resize = transforms.Resize(256, transforms.InterpolationMode.BICUBIC)
    normalise = transforms.Normalize(config.mean, config.std)
    return transforms.Compose(
        [resize, transforms.CenterCrop(SIZE), transforms.ToTensor(), normalise]
    )


def _by_class(guesses: Tensor, truth: Tensor) -> float:
    return statistics.fmean(
        float((guesses[truth == c] == c).float().mean()) for c in truth.unique()
    )


PEERS: dict[str, Callable[[Path], float]] = {
    "ranpac": ranpac,
    "dinov2": partial(logistic_regression, presets.DINO_BASE),
    "clip": partial(logistic_regression, presets.CLIP_BASE),
    "fine-tuned": fine_tuned,
}
