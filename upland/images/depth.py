"""An image whose samples are deeper than a byte, until a range brings them down to one."""

import io
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from upland.images.levels import Level, Levels, level_for, span_of

BAND_SAMPLES = 2**22
"""So many are held as float64 at a time."""
# By EXIF orientation: the axes to flip, after a transposition for those from 5 on.
_FLIPS = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}


@dataclass(frozen=True)
class Deep:
    """Upright. Missing samples are NaN."""

    samples: NDArray[np.float64]
    """[height, width, 1 or 3]"""
    alpha: NDArray[np.float64] | None
    """[height, width, 1], from 0 to 1."""
    dtype: np.dtype[Any]
    span: Level
    white_is_zero: bool = False
    profile: bytes | None = None

    @classmethod
    def of(
        cls,
        samples: NDArray[Any],
        side: int,
        *,
        has_alpha: bool = False,
        no_data: float | None = None,
        orientation: int = 1,
        **facts: Any,
    ) -> Self:
        """From [height, width, bands], with any alpha last. It is shrunk, but not below `side`."""
        samples = samples.swapaxes(0, 1) if orientation in range(5, 9) else samples
        samples, alpha = np.flip(samples, _FLIPS.get(orientation, ())), None
        factor = max(1, min(samples.shape[:2]) // side)
        kind = "float" if samples.dtype.kind == "f" else samples.dtype.name
        if has_alpha:
            samples, alpha = samples[..., :-1], samples[..., -1:]
            opaque = level_for(Level(kind=kind, black=0, white=float(alpha.max())), ())
            alpha = opaque.scaled(_means(alpha, factor)) / 255
        span = span_of(samples, f"{kind} {'grey' if samples.shape[2] == 1 else 'colour'}", no_data)
        lowest = span.black - (span.white - span.black)  # Or a marker would darken its whole cell.
        return cls(_means(samples, factor, no_data, lowest), alpha, samples.dtype, span, **facts)

    def narrowed(self, levels: Levels) -> Image.Image:
        """With a byte for each sample."""
        pixels = level_for(self.span, levels).scaled(self.samples)
        pixels = np.invert(pixels) if self.white_is_zero else pixels
        if self.alpha is not None:
            pixels = np.dstack([pixels, (255 * self.alpha).round().astype(np.uint8)])
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        image.info["icc_profile"] = self.profile
        return image

    def reduced(self, factor: int) -> Self:
        alpha = None if self.alpha is None else _means(self.alpha, factor)
        return replace(self, samples=_means(self.samples, factor), alpha=alpha)

    def to_tiff(self) -> bytes:
        """In the type that it came in."""
        import tifffile

        samples, opaque = self.samples, 1
        if self.dtype.kind != "f":
            bounds = np.iinfo(self.dtype)
            samples, opaque = np.nan_to_num(samples, nan=bounds.min).round(), bounds.max
        grey = "miniswhite" if self.white_is_zero else "minisblack"
        bands = samples if self.alpha is None else np.dstack([samples, self.alpha * opaque])
        tifffile.imwrite(
            file := io.BytesIO(),
            bands.astype(self.dtype).squeeze(2 if bands.shape[2] == 1 else ()),
            photometric="rgb" if samples.shape[2] == 3 else grey,
            planarconfig="contig" if bands.shape[2] > 1 else None,
            extrasamples=None if self.alpha is None else ["unassalpha"],
            iccprofile=self.profile,
            compression="zlib",
            metadata=None,
            software=False,
        )
        return file.getvalue()


class Picture(NamedTuple):
    """What a file holds, upright."""

    image: Image.Image | Deep
    note: str | None = None
    """What was left out of it, in words that fit after "has"."""


def _means(
    samples: NDArray[Any], factor: int, no_data: float | None = None, lowest: float = -np.inf
) -> NDArray[np.float64]:
    """Of squares with sides of `factor`, over the samples that are not missing."""

    def sums(part: NDArray[Any]) -> NDArray[np.float64]:
        for axis in (0, 1) if factor > 1 else ():
            part = np.add.reduceat(part, range(0, part.shape[axis], factor), axis, np.float64)
        return part

    rows, means = factor * max(1, BAND_SAMPLES // (factor * samples[0].size)), []
    for start in range(0, len(samples), rows):
        part = samples[start : start + rows].astype(np.float64)
        counts = np.isfinite(part) & (part != no_data) & ((part >= lowest) | (factor == 1))
        with np.errstate(all="ignore"):
            means.append(sums(np.where(counts, part, 0)) / sums(counts))
    return np.concatenate(means)
