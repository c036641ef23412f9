"""The phase before a model's first step: from the user's choice to one exact backbone."""

import hashlib
import logging
from collections.abc import Mapping, Sequence

import safetensors.torch
from torch import Tensor

from upland.backbones import hardware, presets
from upland.backbones.adaptation import adapt
from upland.backbones.backbone import ADAPTED, RANGES, Backbone
from upland.backbones.int8 import calibrate
from upland.backbones.network import Network, Pixels, stack
from upland.backbones.spec import BackboneChoice, BackboneSpec
from upland.backbones.weights import describe
from upland.errors import UsageError
from upland.heap import release_freed_memory

log = logging.getLogger(__name__)

CALIBRATION_PIXELS = 8 * 224**2


def plan(
    choice: BackboneChoice, longer_side: float, images: int
) -> tuple[BackboneSpec, presets.Distillation | None]:
    """The backbone for a first batch of so many images of this size, and how to adapt it."""
    if choice.backbone:
        return describe(choice), None
    recipes = presets.THUMBNAILS if longer_side <= presets.THUMBNAIL_PIXELS else presets.PHOTOS
    recipe = recipes[choice.preset or "balanced"]
    repays = images >= presets.MIN_IMAGES_TO_ADAPT
    chosen = BackboneChoice(backbone=recipe.backbone, size=recipe.size, pooling=recipe.pooling)
    spec = describe(chosen).model_copy(update={"views": recipe.views})
    return spec, recipe.distillation if repays else None


def images_needed(spec: BackboneSpec, distillation: presets.Distillation | None) -> int:
    return distillation.images if distillation else _calibration_images(spec)


def prepare(
    spec: BackboneSpec, distillation: presets.Distillation | None, sample: Sequence[Pixels]
) -> tuple[BackboneSpec, bytes]:
    """Adapt and calibrate on a sample of the first batch. Returns the final spec and its tuning."""
    adapted: dict[str, Tensor] = {}
    if distillation and len(sample) >= distillation.images // 2:
        student = spec.model_copy(update={"size": distillation.size})
        log.info("Adapting %s to %d px on %d images.", spec, student.size, len(sample))
        teacher = Backbone(*tuned(spec, {}, sample))
        targets = teacher.extract(sample, teacher.precision(bulk=True))
        del teacher
        release_freed_memory()
        spec, adapted = student, adapt(student, sample, targets, distillation.epochs)
    prepared = tuned(spec, adapted, sample)
    release_freed_memory()
    return prepared


def _calibration_images(spec: BackboneSpec) -> int:
    return min(32, max(2, CALIBRATION_PIXELS // spec.size**2 // spec.views))


def tuned(
    spec: BackboneSpec, adapted: Mapping[str, Tensor], sample: Sequence[Pixels]
) -> tuple[BackboneSpec, bytes]:
    """Every machine calibrates, so that the model is quick on whichever it moves to."""
    device = hardware.device()
    network = Network(spec, adapted).to(device)
    try:
        ranges = calibrate(network, stack(sample[: _calibration_images(spec)], spec, device))
    except (RuntimeError, AssertionError, AttributeError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise UsageError(f"{spec} does not run ({cause}); try another size or pooling") from error
    tuning = safetensors.torch.save(
        {ADAPTED + name: weight.contiguous() for name, weight in adapted.items()}
        | {RANGES + name: layer_ranges for name, layer_ranges in ranges.items()}
    )
    digest = hashlib.sha256(tuning).hexdigest()
    return spec.model_copy(update={"adapted": bool(adapted), "tuning": digest}), tuning
