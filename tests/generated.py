"""Models that learn made-up features, for tests in which the backbone plays no part."""

import uuid

import numpy as np

from upland.backbones.extracted import Extracted
from upland.examples import as_digests
from upland.images.chunks import image_digest
from upland.inference.predictor import scorer_of
from upland.training.batches import Batch
from upland.training.commands import ImageRef

WIDTH = 12


def digest(image):
    return image_digest(b"%d" % image)


def features(images, width=WIDTH):
    """Image n lies near the centre n % 4."""
    noise = [np.random.default_rng(image).normal(0, 0.6, width) for image in images]
    return (noise + 2 * np.eye(width)[np.array(images) % 4]).astype(np.float16)


def batch(examples, width=WIDTH):
    """Of pairs of an image's number and its label."""
    images, labels = zip(*examples, strict=True)
    sources = [f"/photos/{image}.png" for image in images]
    digests = as_digests(map(digest, images))
    part = Extracted("", features(images, width), digests, list(labels), sources, [])
    pictures = {digest(image).hex(): b"picture %d" % image for image in images}
    return Batch(uuid.uuid4().hex, [part], pictures=[pictures])


def refs(images):
    return tuple(ImageRef(source=f"/photos/{n}.png", digest=digest(n).hex()) for n in images)


def scores(version):
    """Each class's scores on some probes, before calibration."""
    import torch

    scorer = scorer_of(version)
    probes = torch.tensor(features(range(1000, 1008))).float()
    found = dict(zip(version.classes, scorer.scorer(probes).T.tolist(), strict=True))
    return found | {None: scorer.nearness(probes).tolist()}
