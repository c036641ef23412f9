"""Whether a step should change the backbone too, and to what: if that is cheap, or needed."""

from collections.abc import Callable, Sequence

import numpy as np

from upland.backbones import presets
from upland.backbones.backbone import Backbone
from upland.backbones.fit import Sample
from upland.backbones.preparation import are_thumbnails, network_of
from upland.backbones.reextraction import Reextraction, required
from upland.backbones.spec import BackboneSpec
from upland.backbones.trial import Trial
from upland.examples import all_kept, as_bytes, as_digests
from upland.images.formats import may_be_deep
from upland.images.levels import widened
from upland.storage.version import Version
from upland.training.batches import Batch
from upland.training.plan import Sighting, sightings_after
from upland.training.step import Correction, Rebuild, plan_of

SMALL_MODEL_IMAGES = 2000
"""So many are learned afresh in seconds."""
RELEARNED_BATCHES = 3
"""A larger model is learned afresh only if it is at most so many times the batch."""
EXTRACTED_BATCHES, FREE_IMAGES = 2, 32
"""What the cache lacks may be so many times the batch, and so many images more."""
CHANGED_SHARE = 0.09
"""So much of the sample has to differ. Each revision stores all features again, so their number
must grow only with the logarithm of the model's size."""


WIDENED = "widened the range of deep images"

Reach = Callable[[Sequence[Sighting]], Reextraction]


def revision(version: Version, change: Batch | Correction, reach: Reach) -> Rebuild | None:
    """`reach` leads to the images of some examples. Raises if one that is needed is gone."""
    batch = change if isinstance(change, Batch) else change.batch
    if (
        not (spec := version.backbone)
        or (levels := widened(spec.levels, batch.spans)) == spec.levels
    ):
        return _reweighted(version, change, reach, spec)
    wider = spec.with_levels(levels)
    return _reweighted(version, change, reach, wider) or _rescaled(version, change, reach, wider)


def _rescaled(
    version: Version, change: Batch | Correction, reach: Reach, spec: BackboneSpec
) -> Rebuild | None:
    """With other levels, and all else as it is. Only deep images are extracted again."""
    assert version.backbone
    if not all_kept(version.classes) or not (plan := plan_of(version, change)).edit:
        return None
    known = [sighting for each in sightings_after(plan).values() for sighting in each]
    arriving = (change if isinstance(change, Batch) else change.batch).features(version)
    features = {
        digest: row
        for members in version.classes.values()
        for digest, row in zip(as_bytes(members.digests), members.exemplars(), strict=True)
    } | arriving
    # Levels for a new kind of sample leave the learned images as they are.
    is_new_kind = set(version.backbone.levels) <= set(spec.levels)
    touched, again = sorted({d for d, _ in known if d in arriving or not is_new_kind}), reach(known)
    deep = [d for d, item in again.find(touched).items() if may_be_deep(item.read())]
    backbone = Backbone(spec, version.parts)
    features |= dict(zip(deep, again.features(backbone, deep) if deep else (), strict=True))
    return Rebuild(version.settings, spec, backbone.parts, features, WIDENED)


def _reweighted(
    version: Version, change: Batch | Correction, reach: Reach, spec: BackboneSpec | None
) -> Rebuild | None:
    """`spec` is the version's own backbone, or that with other levels, which it has to take."""
    batch, must = change if isinstance(change, Batch) else change.batch, spec != version.backbone
    arriving, settings = sum(len(part.labels) for part in batch.parts), version.settings
    total = version.images + arriving
    if not (settings.preset and spec and spec.fit):
        return None
    if total > max(SMALL_MODEL_IMAGES, RELEARNED_BATCHES * arriving):
        return None
    # A bounded memory promises to do without the images that it has dropped.
    if settings.memory is not None and (total > settings.memory or not all_kept(version.classes)):
        return None
    if not ((plan := plan_of(version, change)).edit and plan.edit.added):
        return None
    classes, present = sightings_after(plan).values(), Backbone(spec, version.parts)
    sample = Sample.of(as_digests(digest for digest, _ in each) for each in classes)
    digests = sorted({digest for each in classes for digest, _ in each})
    again = reach([sighting for each in classes for sighting in each])
    affordable = EXTRACTED_BATCHES * plan.facts["learned"] + FREE_IMAGES
    if present.spec.is_weighted:
        encoders = present.encoders
        shared = np.isin(sample.fingerprints, present.fit.seen).sum()
        is_stale = 1 - shared / max(len(sample), len(present.fit.seen)) >= CHANGED_SHARE
        if not must and (not is_stale or again.count_lacking(encoders, digests) > affordable):
            return None
    else:
        if len(digests) > affordable or _mostly_thumbnails(again, digests):
            return None
        specs = list(map(network_of, presets.PHOTOS[settings.preset]))
        encoders = required(again.tuned(specs, spec.levels, sample))
    outputs = required(again.outputs(encoders, sample.digests))
    trial = Trial.before_weighting(sample, outputs, present.fit.trained)
    has_to_win = total > SMALL_MODEL_IMAGES and present.spec.is_weighted
    if has_to_win and not trial.judge(outputs).beats(trial.score(present.combine(outputs))):
        return None
    backbone = trial.weigh(encoders, outputs)
    features = dict(zip(digests, again.features(backbone, digests), strict=True))
    return Rebuild(settings, backbone.spec, backbone.parts, features, "revised the backbone")


def _mostly_thumbnails(again: Reextraction, digests: Sequence[bytes]) -> bool:
    """Digests are random, so the first are a fair sample."""
    enough = len(digests) >= presets.MIN_IMAGES_TO_DISTIL
    return enough and are_thumbnails(again.images(digests[: 4 * FREE_IMAGES]))
