"""From the user's choice and a first batch to one exact backbone."""

import collections
import contextlib
import hashlib
import itertools
import logging
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import safetensors.torch
from torch import Tensor

from upland.backbones import hardware, presets
from upland.backbones.adaptation import distil
from upland.backbones.backbone import Backbone
from upland.backbones.cache import FeatureCache
from upland.backbones.encoder import ADAPTED, RANGES, Encoder
from upland.backbones.extracted import none_readable
from upland.backbones.extraction import decoded, outputs_of, overlapped, stacked
from upland.backbones.fit import Fit, Sample
from upland.backbones.int8 import calibrate
from upland.backbones.network import Network, Pixels, stack
from upland.backbones.spec import BackboneChoice, NetworkSpec, Pooling
from upland.backbones.trial import Trial
from upland.backbones.weights import describe
from upland.errors import UsageError
from upland.examples import NO_IMAGES, Fingerprints, as_digests, fingerprints
from upland.heap import release_freed_memory
from upland.images import Item, Unreadable, longer_side
from upland.images.chunks import BULK_IMAGES, SAMPLE_CHUNKS, Chunk, Encoded, chunked
from upland.images.formats import may_be_deep
from upland.images.levels import Level, Levels, widened
from upland.progress import progress
from upland.records import Skipped

log = logging.getLogger(__name__)

CALIBRATION_PIXELS = 8 * 224**2
PROGRESS_IMAGES = 32


class Staying(NamedTuple):
    """Networks whose layers are to be weighted afresh, and what their adapters trained on."""

    encoders: Sequence[Encoder]
    trained: Fingerprints


def prepare_on(
    choice: BackboneChoice, items: Sequence[Item], staying: Staying | None = None
) -> Backbone:
    """The backbone for a first batch."""
    with progress("Preparing the backbone"):
        sample = itertools.islice(chunked(items), SAMPLE_CHUNKS)
        images = [image for chunk in sample for image in chunk]
        has_deep = any(may_be_deep(image.data) for image in images)
        levels = levels_of(chunked(items)) if has_deep else ()
        return prepare(choice, images, len(items), staying, levels)


def levels_of(chunks: Iterable[Chunk]) -> Levels:
    def spans(chunk: Chunk) -> list[Level]:
        read = (decoded(image, None) for image in chunk if may_be_deep(image.data))
        return [each.span for each in read if not isinstance(each, str) and each.span]

    return widened((), itertools.chain.from_iterable(overlapped(spans, chunks)))


def prepare(
    choice: BackboneChoice,
    images: Chunk,
    total: int,
    staying: Staying | None = None,
    levels: Levels | None = None,
) -> Backbone:
    """The same from the first images of a batch that has `total`."""
    levels = levels_of([images]) if levels is None else levels
    if staying:
        networks = [(encoder.spec, encoder.adapted) for encoder in staying.encoders]
    elif choice.backbone:
        networks = [(describe(choice), {})]
    elif total >= presets.MIN_IMAGES_TO_DISTIL and are_thumbnails(images):
        return distilled(presets.THUMBNAILS[choice.preset or "balanced"], images, levels)
    else:
        networks = [(network_of(each), {}) for each in presets.PHOTOS[choice.preset or "balanced"]]
    networks = [(spec.with_levels(levels), adapted) for spec, adapted in networks]
    encoders = [tuned(s, adapted, [*pixels_of(images, s).values()]) for s, adapted in networks]
    if encoders[0].spec.pooling != "layers":
        return Backbone.of(*encoders)
    return _weighted_on(encoders, images, total, staying.trained if staying else NO_IMAGES)


def _weighted_on(
    encoders: Sequence[Encoder], images: Chunk, total: int, trained: Fingerprints
) -> Backbone:
    """In the batch's own precision, so that the cache spares it the sample's extraction."""
    precision, cache = hardware.precision(bulk=total >= BULK_IMAGES), FeatureCache()
    classes: dict[str, dict[bytes, Encoded]] = collections.defaultdict(dict)
    for image in images:
        classes[image.label][image.digest] = image
    found: dict[bytes, list[bytes]] = {}
    while True:  # Until no image of the sample turns out to be unreadable.
        sample = Sample.of(as_digests(own) for own in classes.values() if own)
        wanted = {d: own[d] for own in classes.values() for d in own.keys() & set(sample.digests)}
        if not (lacking := [image for digest, image in wanted.items() if digest not in found]):
            break
        parts = (lacking[n : n + PROGRESS_IMAGES] for n in range(0, len(lacking), PROGRESS_IMAGES))
        with progress("Weighting the layers", len(lacking)) as advance:
            for read in overlapped(lambda c: outputs_of(c, encoders, precision, cache), parts):
                found |= read.outputs
                advance(len(read.outputs))
        for own, digest in itertools.product(classes.values(), wanted.keys() - found.keys()):
            own.pop(digest, None)
    outputs = stacked(found[digest] for digest in sample.digests)
    return Trial.before_weighting(sample, outputs, trained).weigh(encoders, outputs)


def are_thumbnails(images: Iterable[Encoded]) -> bool:
    sides = []
    for image in images:
        with contextlib.suppress(Unreadable):
            sides.append(longer_side(image.data))
    return bool(sides) and statistics.median(sides) <= presets.THUMBNAIL_PIXELS


def network_of(recipe: presets.Recipe, pooling: Pooling = "layers") -> NetworkSpec:
    chosen = BackboneChoice(backbone=recipe.backbone, size=recipe.size, pooling=pooling)
    return describe(chosen).model_copy(update={"views": recipe.views})


def pixels_of(images: Chunk, spec: NetworkSpec, count: int = 0) -> dict[bytes, Pixels]:
    """The first readable images, by digest. By default, as many as `tuned` needs."""
    read = ((image.digest, decoded(image, spec.size, spec.levels)) for image in images)
    sound = ((d, r.pixels) for d, r in read if not isinstance(r, str) and r.pixels is not None)
    if pixels := dict(itertools.islice(sound, count or calibration_images(spec))):
        return pixels
    raise none_readable([Skipped(path=i.source, reason=str(decoded(i, 1))) for i in images])


def distilled(plan: presets.Distillation, images: Chunk, levels: Levels = ()) -> Backbone:
    """With too few readable images, the teacher stays as it is."""
    spec, adapted = network_of(plan.teacher, "tokens").with_levels(levels), {}
    sample = [*(pixels := pixels_of(images, spec, plan.images)).values()]
    if len(sample) >= plan.images // 2:
        student = spec.model_copy(update={"size": plan.size})
        log.info("Adapting %s to %d px on %d images.", spec, student.size, len(sample))
        targets = tuned(spec, {}, sample).extract(sample, hardware.precision(bulk=True))
        release_freed_memory()
        spec, adapted = student, distil(student, sample, targets, plan.epochs)
    seen = fingerprints(as_digests(pixels if adapted else ()))
    return Backbone.of(tuned(spec, adapted, sample), fit=Fit(seen))


def calibration_images(spec: NetworkSpec) -> int:
    return min(32, max(2, CALIBRATION_PIXELS // spec.size**2 // spec.views))


def tuned(spec: NetworkSpec, adapted: Mapping[str, Tensor], sample: Sequence[Pixels]) -> Encoder:
    """Every machine calibrates, so that the model is quick on whichever it moves to."""
    device = hardware.device()
    network = Network(spec, adapted).to(device)
    try:
        ranges = calibrate(network, stack(sample[: calibration_images(spec)], spec, device))
    except (RuntimeError, AssertionError, AttributeError, TypeError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise UsageError(f"{spec} does not run ({cause}); try another size or pooling") from error
    del network
    release_freed_memory()
    tuning = safetensors.torch.save(
        {ADAPTED + name: weight.contiguous() for name, weight in adapted.items()}
        | {RANGES + name: layer_ranges for name, layer_ranges in ranges.items()}
    )
    digest = hashlib.sha256(tuning).hexdigest()
    return Encoder(spec.model_copy(update={"adapted": bool(adapted), "tuning": digest}), tuning)
