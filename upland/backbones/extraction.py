"""From chunks of encoded images to features: cache, decoder, backbone."""

import collections
import contextvars
import functools
import itertools
import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, get_args

import numpy as np
import torch

from upland.backbones import hardware
from upland.backbones.backbone import Backbone, Rows
from upland.backbones.cache import FeatureCache
from upland.backbones.encoder import Encoder
from upland.backbones.extracted import Extracted
from upland.backbones.hardware import Precision
from upland.backbones.network import Pixels
from upland.backbones.spec import NetworkSpec
from upland.examples import as_digests
from upland.images import Unreadable, copies, decoder
from upland.images.chunks import BULK_IMAGES, Chunk, Encoded, chunked
from upland.images.depth import Deep
from upland.images.formats import format_of, may_be_deep
from upland.images.item import Item
from upland.images.levels import Level, Levels, joined
from upland.progress import progress
from upland.records import Skipped

SLOW_TO_DECODE_BYTES = 100_000
"""Smaller files decode faster than a thread is woken."""


ToCopy = Callable[[list[str]], Collection[str]]
"""Picks, from their digests in hex, the images to make reduced copies of."""

OF_COPY = "copy"
"""In the cache, in place of a precision: a kept copy's outputs must not pass for its original's."""


class Read(NamedTuple):
    """A chunk's images, by digest."""

    outputs: dict[bytes, list[bytes]]
    """A float16 row from each encoder."""
    problems: dict[bytes, str]
    copies: dict[bytes, bytes]
    spans: Levels
    notes: dict[str, str]


def extract(
    chunk: Chunk,
    backbone: Backbone,
    precision: Precision,
    cache: FeatureCache | None,
    to_copy: ToCopy | None = None,
    *,
    again: bool = False,
) -> Extracted:
    """The features of a chunk's readable images, and the reasons for the others."""
    read = outputs_of(chunk, backbone.encoders, precision, cache, to_copy, again=again)
    good, skipped = [], []
    for image in chunk:
        if (digest := image.digest) in read.outputs:
            good.append((digest, image))
        else:
            skipped.append(
                Skipped(path=image.source, reason=image.problem or read.problems[digest])
            )
    outputs = stacked(read.outputs[digest] for digest, _ in good)
    return Extracted(
        backbone=backbone.spec.digest,
        features=backbone.combine(outputs) if good else np.zeros((0, 0), np.float16),
        digests=as_digests(digest for digest, _ in good),
        labels=[image.label for _, image in good],
        sources=[image.source for _, image in good],
        skipped=skipped,
        pictures={digest.hex(): copy for digest, copy in read.copies.items()},
        spans=read.spans,
        notes=read.notes,
    )


def outputs_of(
    chunk: Chunk,
    encoders: Sequence[Encoder],
    precision: Precision,
    cache: FeatureCache | None,
    to_copy: ToCopy | None = None,
    *,
    again: bool = False,
) -> Read:
    """For images that are extracted `again`, whatever the cache has of them will do."""
    images = {image.digest: image for image in chunk if not image.problem}
    originals = [digest for digest, image in images.items() if not image.original]

    deep = {digest for digest, image in images.items() if may_be_deep(image.data)}

    def recalled(network: NetworkSpec) -> dict[bytes, bytes]:
        if cache is None:
            return {}
        if again:
            return cached(cache, network, images)
        rows = cache.get(variant(network, precision), [d for d in originals if d not in deep])
        own = [digest for digest in originals if digest in deep]
        return rows | (cache.get(variant(network, precision, is_deep=True), own) if own else {})

    known = [recalled(encoder.spec) for encoder in encoders]
    lacking = {digest for digest in images if any(digest not in rows for rows in known)}
    copying = set(map(bytes.fromhex, to_copy([d.hex() for d in originals]) if to_copy else ()))
    work = {d: image for d, image in images.items() if d in lacking or d in copying or d in deep}
    size, levels = max(encoder.spec.size for encoder in encoders), encoders[0].spec.levels

    def read(digest: bytes) -> Decoded | str:
        wanted = size if digest in lacking else None
        return decoded(work[digest], wanted, levels, copy=digest in copying)

    found = dict(zip(work, _map_decoding(read, work), strict=True))
    sound = {d: each for d, each in found.items() if not isinstance(each, str)}
    for encoder, rows in zip(encoders, known, strict=True):
        if new := {d: s.pixels for d, s in sound.items() if s.pixels is not None and d not in rows}:
            outputs = encoder.outputs(list(new.values()), precision)
            rows |= (fresh := dict(zip(new, map(bytes, outputs), strict=True)))
            if cache:
                remember(cache, encoder.spec, precision, fresh, images.keys() - originals, deep)
    return Read(
        {d: [rows[d] for rows in known] for d in images if d in sound or d not in lacking},
        {d: problem for d, problem in found.items() if isinstance(problem, str)},
        {d: each.copy for d, each in sound.items() if each.copy},
        joined(each.span for each in sound.values() if each.span),
        {each.note: images[d].source for d, each in sound.items() if each.note},
    )


def stacked(outputs: Iterable[Sequence[bytes]]) -> list[Rows]:
    """From each image's rows to each encoder's matrix."""
    return [
        np.frombuffer(bytearray().join(rows), np.float16).reshape(len(rows), -1)
        for rows in zip(*outputs, strict=True)
    ]


def variant(network: NetworkSpec, precision: str, *, is_deep: bool = False) -> str:
    """So that new levels cost only the deep images their place in the cache."""
    levels = f"/{network.levels_digest}" if is_deep else ""
    return f"{network.digest}/{precision}/{decoder.REVISION}{levels}"


def cached(
    cache: FeatureCache, network: NetworkSpec, digests: Collection[bytes]
) -> dict[bytes, bytes]:
    """The most exact outputs that the cache has."""
    rows: dict[bytes, bytes] = {}
    for precision, is_deep in itertools.product((*get_args(Precision), OF_COPY), (False, True)):
        if lacking := [digest for digest in digests if digest not in rows]:
            rows |= cache.get(variant(network, precision, is_deep=is_deep), lacking)
    return rows


def remember(
    cache: FeatureCache,
    network: NetworkSpec,
    precision: Precision,
    rows: Mapping[bytes, bytes],
    copies: Collection[bytes],
    deep: Collection[bytes],
) -> None:
    variants: dict[str, dict[bytes, bytes]] = collections.defaultdict(dict)
    name = functools.cache(partial(variant, network))
    for d, row in rows.items():
        variants[name(OF_COPY if d in copies else precision, is_deep=d in deep)][d] = row
    for key, own in variants.items():
        cache.put(key, own)


def extract_all(
    items: Sequence[Item],
    backbone: Backbone,
    to_copy: ToCopy | None = None,
    *,
    bulk: bool | None = None,
) -> Iterator[Extracted]:
    """Features of a batch, made as an extractor of the service makes them."""
    precision = hardware.precision(bulk=len(items) >= BULK_IMAGES if bulk is None else bulk)
    work = partial(
        extract, backbone=backbone, precision=precision, cache=FeatureCache(), to_copy=to_copy
    )
    with progress("Extracting", len(items)) as advance:
        for part in overlapped(work, chunked(items)):
            yield part
            advance(len(part))


def overlapped[Result](
    work: Callable[[Chunk], Result], chunks: Iterable[Chunk]
) -> Iterator[Result]:
    """`work` on each chunk, in order, so that one is decoded while another is in the backbone."""
    running: collections.deque[Future[Result]] = collections.deque()
    threads = ThreadPoolExecutor(2)
    try:
        for chunk in chunks:
            running.append(threads.submit(contextvars.copy_context().run, work, chunk))
            if len(running) > 2:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)


class Decoded(NamedTuple):
    pixels: Pixels | None
    copy: bytes | None
    span: Level | None
    note: str | None


def decoded(
    image: Encoded, size: int | None, levels: Levels = (), *, copy: bool = False
) -> Decoded | str:
    """Pixels for a backbone of `size` and a reduced `copy`, as asked; or why there are none."""
    if image.problem:
        return image.problem
    try:
        found, note = decoder.read(image.data, size or copies.SIZE)
        pixels = None if size is None else decoder.shrunk(decoder.narrowed(found, levels), size)
        # Only a JPEG comes smaller for a smaller backbone.
        if copy and size and size < copies.SIZE and format_of(image.data) == "JPEG":
            found = decoder.read(image.data, copies.SIZE).image
        span = found.span if isinstance(found, Deep) else None
        return Decoded(pixels, copies.reduced_copy(found) if copy else None, span, note)
    except Unreadable as problem:
        return str(problem)


def _map_decoding[Result](
    read: Callable[[bytes], Result], images: Mapping[bytes, Encoded]
) -> list[Result]:
    mean_bytes = statistics.fmean([len(image.data) for image in images.values()] or [0])
    if len(images) < 2 or mean_bytes < SLOW_TO_DECODE_BYTES:
        return list(map(read, images))
    with ThreadPoolExecutor(min(8, torch.get_num_threads())) as threads:
        return list(threads.map(read, images))
