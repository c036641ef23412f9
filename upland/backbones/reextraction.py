"""What any network makes of images that a model has learned: from the cache, or else from tasks.

Tasks run wherever a learner's candidates do: in turn in this process, or side by side on Ray.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from upland.backbones import hardware
from upland.backbones.adapters import train_adapters
from upland.backbones.backbone import Backbone, Rows
from upland.backbones.cache import FeatureCache
from upland.backbones.encoder import Encoder
from upland.backbones.extraction import cached, outputs_of, overlapped, remember, stacked
from upland.backbones.fit import Sample
from upland.backbones.hardware import Precision
from upland.backbones.preparation import calibration_images, pixels_of, tuned
from upland.backbones.spec import NetworkSpec
from upland.errors import UsageError
from upland.heap import release_freed_memory
from upland.images import Item, Unreadable
from upland.images.chunks import BULK_IMAGES, Chunk, Encoded, chunked
from upland.images.formats import may_be_deep
from upland.images.levels import Levels
from upland.learners.candidates import Arrays, RunCandidates, run_locally
from upland.progress import progress

BLOCK_IMAGES = 2048
"""So many images, and their outputs, are in memory at a time."""
TASK_IMAGES = 512
"""Enough to repay loading and compiling a network."""
TURN_IMAGES = 16
"""A task looks at the clock after so many."""
TIMED_IMAGES = 4

OUT_OF_TIME = "time ran out"
CRASHED = "its task failed; the log says why"


class _Task(NamedTuple):
    spec: NetworkSpec
    digests: Sequence[bytes]
    deadline: float
    tuning: bytes = b""
    columns: Sequence[int] = ()
    steps: int = 0


@dataclass
class Reextraction:
    """A failure is given as its reason, in place of the result. `deadline` is a `time.time()`."""

    find: Callable[[Sequence[bytes]], Mapping[bytes, Item]]
    """Gives all of these images, or raises."""
    run: RunCandidates = run_locally
    deadline: float = math.inf
    cache: FeatureCache = field(default_factory=FeatureCache)

    def count_lacking(self, encoders: Sequence[Encoder], digests: Sequence[bytes]) -> int:
        """How many images would have to pass through a network."""
        return sum(
            len(block) - min(len(cached(self.cache, each.spec, block)) for each in encoders)
            for block in _parts(digests, BLOCK_IMAGES)
        )

    def images(self, digests: Sequence[bytes]) -> Chunk:
        return [image for chunk in chunked(self.find(digests).values()) for image in chunk]

    def tuned(
        self, specs: Sequence[NetworkSpec], levels: Levels, sample: Sample
    ) -> list[Encoder | str]:
        mixed = sorted(set(sample.digests))
        tasks = [
            _Task(s.with_levels(levels), mixed[: calibration_images(s)], self.deadline)
            for s in specs
        ]
        return self._encoders(tasks)

    def adapted(self, spec: NetworkSpec, sample: Sample, steps: int) -> Encoder | str:
        """With adapters, trained on the sample."""
        columns = sample.columns.tolist()
        return self._encoders([_Task(spec, sample.digests, self.deadline, b"", columns, steps)])[0]

    def timed(self, encoders: Sequence[Encoder], sample: Sample) -> list[float | str]:
        """Seconds for one image, on one worker."""
        some = sorted(set(sample.digests))[:TIMED_IMAGES]
        tasks = [_Task(each.spec, some, self.deadline, each.tuning) for each in encoders]
        return self._run(_time, tasks)

    def outputs(self, encoders: Sequence[Encoder], digests: Sequence[bytes]) -> list[Rows | str]:
        known = {each.spec: cached(self.cache, each.spec, digests) for each in encoders}
        tasks = [
            _Task(each.spec, part, self.deadline, each.tuning)
            for each in encoders
            for part in _parts(sorted(set(digests) - known[each.spec].keys()), TASK_IMAGES)
        ]
        failures, copies, deep = {}, set[bytes](), set[bytes]()
        for task, done in zip(tasks, self._run(_extract, tasks, copies, deep), strict=True):
            precision, rows = (None, {}) if isinstance(done, str) else done
            if precision:
                remember(self.cache, task.spec, precision, rows, copies, deep)
            known[task.spec] |= rows
            if len(rows) < len(task.digests):
                failures[task.spec] = done if isinstance(done, str) else OUT_OF_TIME
        return [
            failures.get(each.spec) or stacked([known[each.spec][d]] for d in digests)[0]
            for each in encoders
        ]

    def features(self, backbone: Backbone, digests: Sequence[bytes]) -> Rows:
        """Raises at a failure."""
        blocks = _parts(digests, BLOCK_IMAGES)
        outputs = (required(self.outputs(backbone.encoders, block)) for block in blocks)
        return np.concatenate([backbone.combine(each) for each in outputs])

    def _encoders(self, tasks: Sequence[_Task]) -> list[Encoder | str]:
        return [f if isinstance(f, str) else Encoder(*f) for f in self._run(_tune, tasks)]

    def _run[Result](
        self,
        work: Callable[[_Task, Chunk], Result],
        tasks: Sequence[_Task],
        copies: set[bytes] | None = None,
        deep: set[bytes] | None = None,
    ) -> list[Result | str]:
        """Adds to `copies` the images for which only a kept copy was found, and to `deep` such."""
        if not tasks:
            return []
        data = {}
        for digest, item in self.find(sorted({d for task in tasks for d in task.digests})).items():
            if item.original and copies is not None:
                copies.add(digest)
            try:
                data[digest.hex()] = np.frombuffer(file := item.read(), np.uint8)
            except Unreadable as problem:
                raise UsageError(f"cannot read {item.source} again ({problem})") from None
            if deep is not None and may_be_deep(file):
                deep.add(digest)
        return [CRASHED if f is None else f for f in self.run(partial(_attempt, work), tasks, data)]


def required[Result](results: Sequence[Result | str]) -> list[Result]:
    for result in results:
        if isinstance(result, str) and result == OUT_OF_TIME:
            raise TimeoutError
        if isinstance(result, str):
            raise UsageError(f"the images could not be extracted again: {result}")
    return [result for result in results if not isinstance(result, str)]


def _parts(digests: Sequence[bytes], size: int) -> Iterator[Sequence[bytes]]:
    return (digests[start : start + size] for start in range(0, len(digests), size))


def _attempt[Result](
    work: Callable[[_Task, Chunk], Result], task: _Task, data: Arrays
) -> Result | str:
    if time.time() > task.deadline:
        return OUT_OF_TIME
    try:
        return work(task, [Encoded(d.hex(), "", bytes(data[d.hex()]), "", d) for d in task.digests])
    except UsageError as error:
        return str(error)
    finally:
        release_freed_memory()


def _tune(task: _Task, images: Chunk) -> tuple[NetworkSpec, bytes]:
    found, adapted = pixels_of(images, task.spec, len(images)), {}
    if len(found) < len(set(task.digests)):
        raise UsageError("an image is unreadable")
    pixels = [found[digest] for digest in task.digests]
    if task.steps:
        columns = torch.tensor(task.columns)
        if not (adapted := train_adapters(task.spec, pixels, columns, task.steps, task.deadline)):
            raise UsageError(OUT_OF_TIME)
    encoder = tuned(task.spec, adapted, [found[digest] for digest in sorted(found)])
    return encoder.spec, encoder.tuning


def _time(task: _Task, images: Chunk) -> float:
    encoder, precision = Encoder(task.spec, task.tuning), hardware.precision(bulk=False)
    pixels = [*pixels_of(images, task.spec, len(images)).values()]
    encoder.extract(pixels[:1], precision)
    began = time.perf_counter()
    encoder.extract(pixels, precision)
    return (time.perf_counter() - began) / len(pixels)


def _extract(task: _Task, images: Chunk) -> tuple[Precision, dict[bytes, bytes]]:
    """What is done by the deadline is not wasted: the cache keeps it for another try."""
    encoders, rows = [Encoder(task.spec, task.tuning)], dict[bytes, bytes]()
    precision = hardware.precision(bulk=len(images) >= BULK_IMAGES)
    turns = (images[n : n + TURN_IMAGES] for n in range(0, len(images), TURN_IMAGES))
    in_time = itertools.takewhile(lambda _: time.time() <= task.deadline, turns)
    with progress(str(task.spec), len(images)) as advance:
        for read in overlapped(lambda turn: outputs_of(turn, encoders, precision, None), in_time):
            for digest, problem in read.problems.items():
                raise UsageError(f"the image {digest.hex()} is unreadable: {problem}")
            rows |= {digest: row for digest, (row,) in read.outputs.items()}
            advance(len(read.outputs))
    return precision, rows
