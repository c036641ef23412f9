"""Which sample values are black and white, for images that are deeper than a byte.

Files do not say. A range for each image would make a dark frame as bright as any other, so a model
keeps one range for each kind of sample, and widens it when it learns images that lie outside.
"""

import functools
import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from upland.records import Record

OUTLIER_SHARE, LEAST_OUTLIERS, BLOB_SIDE = 0.01, 4, 3
"""At each end, so many samples may lie far from the rest without counting, unless they fill a
square of this side: that is an object, and no hot pixel."""
FAR = 0.5
"""As a share of the range of the rest."""
MARKERS, HUGE = (-9999, -99999, -(2**15), 2**15 - 1, 2**16 - 1, -(2**31), 2**32 - 1), 1e30
"""What missing or saturated samples are often set to."""
MARKER_GAP = 4
"""Such a value, or the lowest, does not count if it is this many ranges from a varied rest."""
TOLERANCE = 0.1
"""So much of a range may be clipped at each end before it is widened."""
LOOKED_AT_SAMPLES = 2**19


class Level(Record):
    kind: str
    """The samples' type, and whether they are grey or colour, as in `uint16 grey`."""
    black: float
    white: float

    def covers(self, other: Level) -> bool:
        slack = TOLERANCE * (self.white - self.black)
        return self.black - slack <= other.black and other.white <= self.white + slack

    def scaled(self, samples: NDArray[Any]) -> NDArray[np.uint8]:
        """NaN is black."""
        shares = np.nan_to_num((samples - self.black) / ((self.white - self.black) or 1))
        return np.asarray((255 * shares.clip(0, 1)).round(), np.uint8)


Levels = tuple[Level, ...]
"""At most one for each kind, in the order of their names."""


def span_of(samples: NDArray[Any], kind: str, no_data: float | None = None) -> Level:
    """From the darkest to the brightest sample of an image [height, width, bands], bar outliers."""
    # At random, since a regular grid could meet only one colour of a mosaic, or only its gaps.
    share, random = min(1, (LOOKED_AT_SAMPLES / samples.size) ** 0.5), np.random.default_rng(0)
    lines = (random.choice(n, math.ceil(share * n), replace=False) for n in samples.shape[:2])
    values = samples[np.ix_(*lines)].astype(np.float64).ravel()
    values = np.sort(values[np.isfinite(values) & (values != no_data) & (abs(values) < HUGE)])
    if not len(inner := values[~np.isin(values, MARKERS)]) and len(np.unique(values)) < 2:
        return Level(kind=kind, black=1, white=0)  # It says nothing about any range.
    inner, left_out = inner[inner > values[0]], [no_data]
    if len(np.unique(inner)) > LEAST_OUTLIERS:
        low, high = _core(inner)
        gap = MARKER_GAP * (high - low)
        left_out += [v for v in (values[0], *MARKERS) if v < low - gap]
        left_out += [v for v in MARKERS if v > high + gap]
    marks = np.array([value for value in left_out if value is not None])
    low, high = _core(values := values[~np.isin(values, marks)])
    darkest, brightest = (_blobs(samples, extreme, marks) for extreme in (np.fmax, np.fmin))
    low, high = darkest.min(initial=low), brightest.max(initial=high)
    reach = FAR * (high - low) or np.inf  # Where all the rest is flat, outliers are the picture.
    near = values[(values >= low - reach) & (values <= high + reach)]
    return Level(kind=kind, black=min(low, near[0]), white=max(high, near[-1]))


def joined(spans: Iterable[Level]) -> Levels:
    """For each kind, the least range that holds them all."""
    found: dict[str, Level] = {}
    for span in (span for span in spans if span.black <= span.white):
        was = found.get(span.kind, span)
        black, white = min(was.black, span.black), max(was.white, span.white)
        found[span.kind] = Level(kind=span.kind, black=black, white=white)
    return tuple(found[kind] for kind in sorted(found))


def widened(levels: Levels, spans: Iterable[Level]) -> Levels:
    """The same levels if they cover the `spans`."""
    known = {level.kind: level for level in levels}
    for span in joined(spans):
        if span.kind not in known or not known[span.kind].covers(span):
            (both,) = joined([span, known.get(span.kind, span)])
            known[span.kind] = _rounded(both)
    return joined(known.values())


def level_for(span: Level, levels: Levels) -> Level:
    """For a kind that the model has not learned, the image is on its own."""
    return next((level for level in levels if level.kind == span.kind), None) or _rounded(span)


def _rounded(span: Level) -> Level:
    """To the range that such files are written for, if the samples fill a fair part of it.

    That is 0 to 1 for floats. Sensors put 10, 12 or 14 bits in their integers.
    """
    low, high = sorted((span.black, span.white))
    if span.kind.startswith("float"):
        white = 1.0
        fits = low >= -TOLERANCE and 0.25 <= high <= 1 + TOLERANCE
    else:
        bits = max(int(max(high, 0) / (1 + TOLERANCE)).bit_length(), 1)
        white, fits = 2.0 ** (bits + bits % 2) - 1, low >= 0
    has_offset = 0 < high - low < min(low, white / 3)
    return Level(kind=span.kind, black=0, white=white) if fits and not has_offset else span


def _core(values: NDArray[np.float64]) -> tuple[float, float]:
    """`values` are sorted."""
    count = min(max(LEAST_OUTLIERS, int(OUTLIER_SHARE * len(values))), len(values) // 20)
    return values[count], values[-1 - count]


def _blobs(samples: NDArray[Any], extreme: np.ufunc, marks: NDArray[Any]) -> NDArray[np.float64]:
    """The `extreme` of each small square, which a lone sample cannot carry the other way."""
    height, width = (side - side % BLOB_SIDE for side in samples.shape[:2])
    cells = itertools.product(range(BLOB_SIDE), repeat=2)
    parts = (samples[r:height:BLOB_SIDE, c:width:BLOB_SIDE] for r, c in cells)
    found: NDArray[np.float64] = functools.reduce(extreme, parts).astype(np.float64).ravel()
    return found[(abs(found) < HUGE) & ~np.isin(found, marks)]
