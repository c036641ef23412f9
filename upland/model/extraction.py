"""From chunks of encoded images to features: cache, decoder, backbone."""

import collections
import contextlib
import itertools
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch

from upland.backbones import settle
from upland.backbones.backbone import Backbone
from upland.backbones.hardware import Precision
from upland.backbones.network import Pixels
from upland.backbones.spec import BackboneChoice, BackboneSpec
from upland.errors import UplandError
from upland.images import Unreadable, decode, dimensions
from upland.model.cache import FeatureCache
from upland.model.chunks import DIGEST_BYTES, Chunk, Encoded, image_digest
from upland.model.extracted import Extracted, none_readable
from upland.model.manifest import Skipped

Result = TypeVar("Result")

SLOW_TO_DECODE_BYTES = 100_000
"""Smaller files decode faster than a thread is woken."""


def extract(
    chunk: Chunk, backbone: Backbone, precision: Precision, cache: FeatureCache | None
) -> Extracted:
    """The features of a chunk's readable images, and the reasons for the others."""
    variant = f"{backbone.spec.digest}/{precision}"
    digests = [image_digest(image.data) for image in chunk]
    rows = cache.get(variant, digests) if cache else {}
    missing = {
        d: image
        for d, image in zip(digests, chunk, strict=True)
        if d not in rows and not image.problem
    }
    decoded = dict(
        zip(missing, _decode_all(list(missing.values()), backbone.spec.size), strict=True)
    )
    problems = {digest: found for digest, found in decoded.items() if isinstance(found, str)}
    if readable := {d: found for d, found in decoded.items() if not isinstance(found, str)}:
        features = backbone.extract(list(readable.values()), precision).half()
        if not features.isfinite().all():
            raise UplandError(
                f"{backbone.spec} gives features beyond float16; use another backbone"
            )
        fresh = {
            digest: row.tobytes() for digest, row in zip(readable, features.numpy(), strict=True)
        }
        if cache:
            cache.put(variant, fresh)
        rows |= fresh
    good = [(d, image) for d, image in zip(digests, chunk, strict=True) if d in rows]
    flat = np.frombuffer(bytearray().join(rows[digest] for digest, _ in good), np.float16)
    return Extracted(
        backbone=backbone.spec.digest,
        features=flat.reshape(len(good), -1 if good else 0),
        digests=np.frombuffer(b"".join(d for d, _ in good), np.uint8).reshape(-1, DIGEST_BYTES),
        labels=[image.label for _, image in good],
        sources=[image.source for _, image in good],
        skipped=[
            Skipped(path=image.source, reason=image.problem or problems[digest])
            for digest, image in zip(digests, chunk, strict=True)
            if digest not in rows
        ],
    )


def overlapped(work: Callable[[Chunk], Result], chunks: Iterable[Chunk]) -> Iterator[Result]:
    """`work` on each chunk, in order, so that one is decoded while another is in the backbone."""
    running: collections.deque[Future[Result]] = collections.deque()
    threads = ThreadPoolExecutor(2)
    try:
        for chunk in chunks:
            running.append(threads.submit(work, chunk))
            if len(running) > 2:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)


def settle_backbone(
    choice: BackboneChoice, sample: Sequence[Chunk], total: int
) -> tuple[BackboneSpec, bytes]:
    """Settle a model's backbone from the first chunks of its first batch, of `total` images."""
    images = [image for chunk in sample for image in chunk]
    sides = []
    for image in images:
        with contextlib.suppress(Unreadable):
            sides.append(max(dimensions(image.data)))
    spec, distillation = (
        settle.plan(choice, statistics.median(sides or [0]), total) if sides else (None, None)
    )
    size = spec.size if spec else 1
    decoded = (_decode(image, size) for image in images)
    readable = (found for found in decoded if not isinstance(found, str))
    pixels = (
        list(itertools.islice(readable, settle.images_needed(spec, distillation))) if spec else []
    )
    if not spec or not pixels:
        raise none_readable([Skipped(path=i.source, reason=str(_decode(i, size))) for i in images])
    return settle.settle(spec, distillation, pixels)


def _decode_all(images: Sequence[Encoded], size: int) -> list[Pixels | str]:
    if len(images) < 2 or sum(len(i.data) for i in images) < SLOW_TO_DECODE_BYTES * len(images):
        return [_decode(image, size) for image in images]
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as threads:
        return list(threads.map(_decode, images, itertools.repeat(size)))


def _decode(image: Encoded, size: int) -> Pixels | str:
    """The pixels, or why there are none."""
    try:
        return image.problem or decode(image.data, size)
    except Unreadable as problem:
        return str(problem)
