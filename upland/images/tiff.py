"""TIFF files from instruments: deep samples, many bands, channels on pages of their own."""

import io
import math
import re
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from upland.images import colour, limits, optional
from upland.images.depth import Deep, Picture
from upland.images.item import Unreadable

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

MANY_BANDS = "more than three bands or channels, of which the first three are read as RGB"
TWO_BANDS = "two bands or channels, which are read as red and green"
STACK = "several pages or planes, of which the first is read"

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE, _SENSOR_DATA = 0, 1, 2, 3, (32803, 34892)
_ORIENTATION, _NO_DATA, _DNG_VERSION = 274, 42113, 50706
_COMMON_COMPRESSIONS = (*range(1, 9), 32773, 32946)
_ALPHA = ((1,), (2,))
# Otherwise tifffile would read every page of such a file as it opens it.
_PLAIN: dict[str, Any] = {"is_lsm": False, "is_ndpi": False, "is_scanimage": False}


def read(data: bytes, side: int) -> Picture | str | None:
    """For an ordinary TIFF, which Pillow reads, only its note."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data), **_PLAIN) as file:
        first = file.pages.first
        if _is_raw(data, file):
            return optional.raw(data)
        channels, stride, planes = _arrangement(file)
        note = STACK if planes > 1 or first.imagedepth > 1 else None
        if _is_ordinary(first) if channels == 1 else first.photometric > _RGB:
            return note
        pages = [file.pages[number * stride].aspage() for number in range(min(channels, 3))]
        samples = np.concatenate([_samples(page, len(data), len(pages)) for page in pages], 2)
        if first.photometric == _PALETTE:
            samples = np.moveaxis(np.asarray(first.colormap) >> 8, 0, 1).astype(np.uint8)[
                samples[..., 0]
            ]
        elif samples.dtype == np.uint8 and first.bitspersample < 8:
            samples = samples << (8 - first.bitspersample)
        has_alpha = first.extrasamples in _ALPHA and samples.shape[2] in (2, 4) and channels == 1
        has_alpha = has_alpha and _is_mask(samples[..., -1])
        if (bands := max(channels, samples.shape[2] - has_alpha)) > 3:
            samples, note = samples[..., :3], " and ".join(filter(None, [MANY_BANDS, note]))
        elif bands == 2:
            note = " and ".join(filter(None, [TWO_BANDS, note]))
            samples = np.dstack([samples, np.full_like(samples[..., :1], np.nanmin(samples))])
        deep = Deep.of(
            samples,
            side,
            has_alpha=has_alpha,
            no_data=first.nodata if _NO_DATA in first.tags else None,
            orientation=first.tags.valueof(_ORIENTATION, 1),
            white_is_zero=first.photometric == _WHITE_IS_ZERO,
            profile=first.iccprofile,
        )
        return Picture(deep if samples.dtype != np.uint8 else _as_it_is(deep), note)


def _is_raw(data: bytes, file: TiffFile) -> bool:
    """A camera's first page is only a preview."""
    first = file.pages.first
    pages = [first, *(first.pages[:8] if first.pages else ())]
    is_marked = data[8:10] == b"CR" or _DNG_VERSION in first.tags
    return is_marked or any(page.aspage().photometric in _SENSOR_DATA for page in pages)


def _is_ordinary(page: TiffPage) -> bool:
    if page.photometric > _RGB:
        return page.photometric != _PALETTE or page.bitspersample <= 8
    colours = page.samplesperpixel - (page.extrasamples in _ALPHA)
    return (
        page.dtype in (np.uint8, np.bool_)
        and page.bitspersample in (1, 2, 4, 8)
        and colours == (3 if page.photometric == _RGB else 1)
        and (page.compression in _COMMON_COMPRESSIONS or page.dtype == np.bool_)
    )


def _is_mask(band: NDArray[Any]) -> bool:
    """Programs mark any fourth band as alpha, such as infrared. A real one is mostly on or off."""
    return bool(np.mean((band == 0) | (band == band.max())) >= 0.5)


def _arrangement(file: TiffFile) -> tuple[int, int, int]:
    """How many channels have pages of their own, how far apart these lie, and the planes."""
    first = file.pages.first
    channels, stride = 1, 1
    if first.samplesperpixel == 1 and (imagej := file.imagej_metadata):
        channels = int(imagej.get("channels", 1))
    elif first.samplesperpixel == 1 and first.is_ome:
        facts = dict(re.findall(r'\b(Size[CZT]|DimensionOrder)="(\w+)"', first.description)[:4])
        before = facts.get("DimensionOrder", "XYC").removeprefix("XY").partition("C")[0]
        channels = int(facts.get("SizeC", 1))
        stride = math.prod(int(facts.get(f"Size{axis}", 1)) for axis in before)
    if channels < 1 or not _is_alike(file, (min(channels, 3) - 1) * stride):
        return 1, 1, 2  # The others have no pages in this file.
    return channels, stride, 1 + (stride > 1 or _is_alike(file, channels))


def _is_alike(file: TiffFile, number: int) -> bool:
    """Whether there is such a page, and it is no thumbnail."""
    try:
        return file.pages[number].shape == file.pages.first.shape
    except IndexError:
        return False


def _samples(page: TiffPage, file_bytes: int, pages: int) -> NDArray[Any]:
    """[height, width, bands]"""
    import tifffile

    if page.dtype is None or page.dtype.kind not in "uif":
        raise Unreadable("a TIFF of complex or odd samples; save it with integers or floats")
    if page.compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise Unreadable(f"a TIFF with the compression {name}; save it with LZW or Deflate")
    limits.check_pixels(page.imagewidth, page.imagelength)
    limits.check_samples(page.dtype.itemsize * max(pages * page.size, math.prod(page.chunks)))
    ends = [start + size for start, size in zip(page.dataoffsets, page.databytecounts, strict=True)]
    if len(ends) < math.prod(page.chunked) or max(ends) > file_bytes:
        raise EOFError("it ends early")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)


def _as_it_is(deep: Deep) -> Image.Image:
    return colour.shown(deep.narrowed((deep.span.model_copy(update={"black": 0, "white": 255}),)))
