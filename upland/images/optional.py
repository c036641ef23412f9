"""Camera RAW and DICOM, whose libraries come with an extra."""

import importlib
import io
from typing import Any

import numpy as np
from PIL import Image

from upland.images import limits
from upland.images.depth import Deep, Picture
from upland.images.item import Unreadable

FRAMES = "several frames, of which the first is read"
SRGB_CURVE = (2.4, 12.92)


def library(name: str, kind: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Unreadable(
            f"{kind}, which needs Upland's extra `{extra}`; run `pip install '.[{extra}]'`"
        ) from None


def raw(data: bytes) -> Picture:
    """At half its size, which needs no interpolation, and as bright as it was exposed."""
    rawpy = library("rawpy", "a camera's RAW file", "raw")
    try:
        with rawpy.RawPy() as file:
            file.open_buffer(io.BytesIO(data))
            limits.check_pixels(file.sizes.raw_width, file.sizes.raw_height)
            options = {"half_size": True, "use_camera_wb": True, "no_auto_bright": True}
            return Picture(Image.fromarray(file.postprocess(gamma=SRGB_CURVE, **options)))
    except rawpy.LibRawFileUnsupportedError:
        raise Unreadable("a RAW file that LibRaw does not know; save it as TIFF or JPEG") from None


def dicom(data: bytes, side: int) -> Picture:
    """In the scanner's own units. The window for viewing is not applied."""
    pydicom = library("pydicom", "a DICOM file", "dicom")
    if pydicom.uid.DeflatedExplicitVRLittleEndian.encode() in data[:1024]:  # Nothing bounds it.
        raise Unreadable("a deflated DICOM file; save it uncompressed")
    file = pydicom.dcmread(io.BytesIO(data))
    if "Rows" not in file:
        raise Unreadable("a DICOM file without a picture, such as a report or an index")
    limits.check_pixels(file.Columns, file.Rows)
    limits.check_samples(8 * file.Columns * file.Rows * file.SamplesPerPixel)
    try:
        samples = pydicom.pixels.pixel_array(file, index=0)
    except (NotImplementedError, RuntimeError) as error:
        raise Unreadable(
            f"a DICOM file in {file.file_meta.TransferSyntaxUID.name} that no installed decoder "
            "reads; save it uncompressed, or install pylibjpeg with its plug-ins"
        ) from error
    colours = file.PhotometricInterpretation
    if colours == "PALETTE COLOR":
        samples = pydicom.pixels.apply_color_lut(samples, file)
    elif samples.dtype != np.uint8 and colours.startswith("MONOCHROME"):
        samples = pydicom.pixels.apply_modality_lut(samples, file).astype(np.float32)
    note = FRAMES if int(file.get("NumberOfFrames") or 1) > 1 else None
    if samples.dtype == np.uint8:
        return Picture(Image.fromarray(~samples if colours == "MONOCHROME1" else samples), note)
    deep = Deep.of(np.atleast_3d(samples), side, white_is_zero=colours == "MONOCHROME1")
    return Picture(deep, note)
