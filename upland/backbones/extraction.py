"""From chunks of encoded images to features: cache, decoder, backbone."""

import collections
import contextlib
import itertools
import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from upland.backbones import preparation
from upland.backbones.backbone import Backbone
from upland.backbones.cache import FeatureCache
from upland.backbones.extracted import Extracted, none_readable
from upland.backbones.hardware import Precision
from upland.backbones.network import Pixels
from upland.backbones.spec import BackboneChoice, BackboneSpec
from upland.errors import UsageError
from upland.examples import as_digests
from upland.images import Unreadable, copies, longer_side
from upland.images.chunks import BULK_IMAGES, SAMPLE_CHUNKS, Chunk, Encoded, chunked, image_digest
from upland.images.decoder import shrunk, upright
from upland.images.formats import format_of
from upland.images.item import Item
from upland.progress import progress
from upland.records import Skipped

Result = TypeVar("Result")

SLOW_TO_DECODE_BYTES = 100_000
"""Smaller files decode faster than a thread is woken."""


def extract(
    chunk: Chunk,
    backbone: Backbone,
    precision: Precision,
    cache: FeatureCache | None,
    to_copy: Callable[[list[str]], Collection[str]] | None = None,
) -> Extracted:
    """The features of a chunk's readable images, and the reasons for the others.

    `to_copy` picks, from their digests in hex, the images to make reduced copies of.
    """
    variant, size = f"{backbone.spec.digest}/{precision}", backbone.spec.size
    digests = [image.original or image_digest(image.data) for image in chunk]
    images = {d: image for d, image in zip(digests, chunk, strict=True) if not image.problem}
    # A kept copy's features are near its original's, but must not pass for them.
    originals = [digest for digest, image in images.items() if not image.original]
    rows = cache.get(variant, originals) if cache else {}
    copying = set(map(bytes.fromhex, to_copy([d.hex() for d in originals]) if to_copy else ()))
    work = {d: image for d, image in images.items() if d not in rows or d in copying}

    def read(digest: bytes) -> _Decoded | str:
        return _decode(work[digest], None if digest in rows else size, copy=digest in copying)

    decoded = dict(zip(work, _map_decoding(read, work), strict=True))
    sound = {d: found for d, found in decoded.items() if not isinstance(found, str)}
    if pixels := {d: found.pixels for d, found in sound.items() if found.pixels is not None}:
        features = backbone.extract(list(pixels.values()), precision).half()
        if not features.isfinite().all():
            raise UsageError(f"{backbone.spec} gives features beyond float16; use another backbone")
        fresh = {d: row.tobytes() for d, row in zip(pixels, features.numpy(), strict=True)}
        if cache:
            cache.put(variant, {d: fresh[d] for d in originals if d in fresh})
        rows |= fresh
    good = [(d, image) for d, image in zip(digests, chunk, strict=True) if d in rows]
    flat = np.frombuffer(bytearray().join(rows[digest] for digest, _ in good), np.float16)
    return Extracted(
        backbone=backbone.spec.digest,
        features=flat.reshape(len(good), -1 if good else 0),
        digests=as_digests(digest for digest, _ in good),
        labels=[image.label for _, image in good],
        sources=[image.source for _, image in good],
        skipped=[
            Skipped(path=image.source, reason=image.problem or str(decoded[digest]))
            for digest, image in zip(digests, chunk, strict=True)
            if digest not in rows
        ],
        pictures={digest.hex(): found.copy for digest, found in sound.items() if found.copy},
    )


def extract_all(
    items: Sequence[Item],
    backbone: Backbone,
    to_copy: Callable[[list[str]], Collection[str]] | None = None,
    *,
    bulk: bool | None = None,
) -> Iterator[Extracted]:
    """Features of a batch, made as an extractor of the service makes them."""
    precision = backbone.precision(bulk=len(items) >= BULK_IMAGES if bulk is None else bulk)
    work = partial(
        extract, backbone=backbone, precision=precision, cache=FeatureCache(), to_copy=to_copy
    )
    with progress("Extracting", len(items)) as advance:
        for part in overlapped(work, chunked(items)):
            yield part
            advance(len(part))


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


def prepare_on(choice: BackboneChoice, items: Sequence[Item]) -> tuple[BackboneSpec, bytes]:
    """A backbone and its tuning, for a first batch."""
    with progress("Preparing the backbone"):
        sample = list(itertools.islice(chunked(items), SAMPLE_CHUNKS))
        return prepare_backbone(choice, sample, len(items))


def prepare_backbone(
    choice: BackboneChoice, sample: Sequence[Chunk], total: int
) -> tuple[BackboneSpec, bytes]:
    """The same from the first chunks of a first batch, which has `total` images."""
    images, sides = [image for chunk in sample for image in chunk], []
    for image in images:
        with contextlib.suppress(Unreadable):
            sides.append(longer_side(image.data))
    if sides:
        spec, distillation = preparation.plan(choice, statistics.median(sides), total)
        decoded = (_decode(image, spec.size) for image in images)
        readable = (d.pixels for d in decoded if not isinstance(d, str) and d.pixels is not None)
        if pixels := list(
            itertools.islice(readable, preparation.images_needed(spec, distillation))
        ):
            return preparation.prepare(spec, distillation, pixels)
    raise none_readable([Skipped(path=i.source, reason=str(_decode(i, 1))) for i in images])


class _Decoded(NamedTuple):
    pixels: Pixels | None
    copy: bytes | None


def _decode(image: Encoded, size: int | None, *, copy: bool = False) -> _Decoded | str:
    """Pixels for a backbone of `size` and a reduced `copy`, as asked; or why there are none."""
    if image.problem:
        return image.problem
    try:
        shown = upright(image.data, size or copies.SIZE)
        pixels = None if size is None else shrunk(shown, size)
        # Only a JPEG comes smaller for a smaller backbone.
        if copy and size and size < copies.SIZE and format_of(image.data) == "JPEG":
            shown = upright(image.data, copies.SIZE)
        return _Decoded(pixels, copies.reduced_copy(shown) if copy else None)
    except Unreadable as problem:
        return str(problem)


def _map_decoding(read: Callable[[bytes], Result], images: Mapping[bytes, Encoded]) -> list[Result]:
    mean_bytes = statistics.fmean([len(image.data) for image in images.values()] or [0])
    if len(images) < 2 or mean_bytes < SLOW_TO_DECODE_BYTES:
        return list(map(read, images))
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as threads:
        return list(threads.map(read, images))
