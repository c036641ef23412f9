"""Deep samples, many bands, RAW and DICOM; and what Pillow alone would misread."""

import io
import struct
import sys

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from tests.images.samples import distance, encoded
from upland.images import Unreadable, copies, decode, decoder, limits
from upland.images.levels import Level, widened

COLOUR = np.random.default_rng(0).integers(0, 256, (40, 48, 3), np.uint8)
GREY = COLOUR[..., 0]
RAMPS = np.dstack(np.broadcast_arrays(*np.ogrid[0:256:4, 0:256:4], 128)).astype(np.uint8)


def tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def is_like(data, twin, tolerance=1.5):
    return distance(decode(data, 224), np.asarray(Image.fromarray(twin).convert("RGB"))) < tolerance


def test_the_shared_examples_look_like_their_twins(data):
    folder = data / "failing" / "pictures"
    twins = [np.asarray(Image.open(folder / f"{name}.png")) for name in ("grey", "colour")]
    files = sorted(folder.iterdir())
    assert len(files) > 10
    assert [f.name for f in files if not any(is_like(f.read_bytes(), t, 3) for t in twins)] == []


@pytest.mark.parametrize(
    ("scale", "offset", "dtype", "odd"),
    [
        (16, 0, "uint16", 65535),
        (4, 40_000, "uint16", 0),
        (3, -500, "int16", -32768),
        (1e5, 1e9, "uint32", 0),
        (1 / 255, 0, "float32", np.nan),
        (1 / 255, 0, "float16", np.inf),
        (1e-6, 0, "float64", 1e30),
        (0.1, 273, "float32", -3.4e38),
    ],
)
@pytest.mark.parametrize("share", [0.002, 0.3])
def test_outliers_markers_and_offsets_leave_the_picture(scale, offset, dtype, odd, share):
    samples = (GREY * np.float64(scale) + offset).astype(dtype)
    samples[marked := np.random.default_rng(1).random(GREY.shape) < share] = odd
    assert abs(decode(tiff(samples), 224)[..., 0].astype(int) - GREY)[~marked].max() <= 2


def test_a_small_object_counts_but_a_hot_column_or_a_blank_frame_does_not():
    cells = np.random.default_rng(0).normal(100, 3, (512, 512)).astype(np.uint16)
    cells[99:105, 99:105], cells[:, 7] = 3000, np.arange(512) + 50_000
    spans = [decoder.read(tiff(s), 224).image.span for s in (cells, np.full_like(cells, 65535))]
    assert widened((), spans) == (Level(kind="uint16 grey", black=0, white=4095),)


def test_rare_depths_are_read_or_named():
    deep = COLOUR * np.uint16(16)
    assert is_like(b"P6 48 40 65535\n" + deep.astype(">u2").tobytes(), COLOUR)
    assert is_like(imagecodecs.jpeg2k_encode(deep, level=0), COLOUR)
    assert is_like(tiff(GREY >> 2, bitspersample=6), GREY, 2)
    shades = np.tile(np.arange(2**16, dtype=np.uint16), (3, 1))
    assert is_like(tiff(GREY * np.uint16(257), colormap=shades), GREY)
    assert is_like(tiff(np.dstack([deep, deep[..., 0]])), COLOUR)
    with pytest.raises(Unreadable, match="over 8 bits"):
        decode(imagecodecs.jpeg8_encode(deep, bitspersample=12), 224)


def test_missing_samples_do_not_darken_a_large_image_as_it_shrinks():
    samples = np.tile(np.linspace(100, 200, 2000, dtype=np.float32), (1000, 1))
    whole = decode(tiff(samples), 224)
    samples[::2, ::2], samples[1::2, ::2] = np.nan, 150.5
    holed = tiff(samples, extratags=[(42113, "s", 0, "150.5")])
    assert distance(decode(holed, 224), whole) < 1


@pytest.mark.parametrize(
    ("samples", "options", "twin", "note"),
    [
        (COLOUR.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, COLOUR, ""),
        (COLOUR.transpose(2, 0, 1), {"imagej": True, "metadata": {"axes": "CYX"}}, COLOUR, ""),
        (
            np.dstack([COLOUR, COLOUR]),
            {"photometric": "minisblack", "planarconfig": "contig"},
            COLOUR,
            "three",
        ),
        (np.dstack([COLOUR, ~GREY]), {"photometric": "rgb", "extrasamples": [0]}, COLOUR, "three"),
        (np.stack([GREY, ~GREY]), {}, GREY, "pages"),
        (
            np.stack([COLOUR, ~COLOUR]).transpose(3, 0, 1, 2),
            {"ome": True, "metadata": {"axes": "CZYX"}, "photometric": "minisblack"},
            COLOUR,
            "planes",
        ),
        (~GREY, {"photometric": "miniswhite"}, GREY, ""),
        (np.rot90(GREY), {"extratags": [(274, "H", 1, 6)]}, GREY, ""),
        (COLOUR, {"compression": "zstd", "tile": (16, 16), "bigtiff": True}, COLOUR, ""),
    ],
)
@pytest.mark.parametrize("depth", [np.uint8(1), np.uint16(257)])
def test_bands_channels_and_stacks_follow_the_stated_rule(samples, options, twin, note, depth):
    data = tiff(samples * depth, **options)
    said = decoder.read(data, 224).note
    assert is_like(data, twin) and (note in said if note else said is None)


@pytest.mark.parametrize("dtype", ["uint16", "int16", "float32"])
def test_a_kept_copy_of_a_deep_image_keeps_its_values(dtype):
    samples = (np.kron(GREY, np.ones((30, 30))) * 4 + 9000).astype(dtype)
    kept = tifffile.imread(io.BytesIO(copies.of_file(tiff(samples))))
    assert kept.dtype == dtype and kept.size <= copies.MAX_PIXELS
    assert abs(kept.mean(dtype=float) - samples.mean(dtype=float)) < 5


@given(st.lists(st.tuples(st.integers(-999, 70_000), st.integers(0, 70_000)), min_size=1))
def test_levels_hold_all_that_they_were_widened_for(ranges):
    levels, spans = (), [Level(kind="int32 grey", black=a, white=a + b) for a, b in ranges]
    for span in spans:
        levels = widened(levels, [span])
    assert widened(levels, spans) == levels


def test_metadata_and_a_missing_end_lose_no_image_but_missing_pixels_do():
    (notes := PngImagePlugin.PngInfo()).add_text("workflow", "x" * 3_000_000, zip=True)
    png = encoded(COLOUR, pnginfo=notes)
    assert is_like(png, COLOUR)
    for progressive in (False, True):
        jpeg = encoded(COLOUR, "JPEG", progressive=progressive)
        assert np.array_equal(decode(jpeg[:-2], 224), decode(jpeg, 224))
        with pytest.raises(Unreadable, match="truncated"):
            decode(jpeg[:-60], 224)
    for cut in (jpeg[: jpeg.rindex(b"\xff\xda")], png[:-500], tiff(GREY * np.uint16(9))[:-500]):
        with pytest.raises(Unreadable, match="truncated"):
            decode(cut, 224)


def test_a_white_icon_stays_visible_and_a_shaded_thing_stays_on_white():
    icon = np.dstack([np.full((40, 48, 3), 255, np.uint8), GREY])
    assert is_like(encoded(icon), GREY)
    icon[:9, :, :3] = 180
    assert decode(encoded(icon), 224)[20:].min() == 255


@pytest.mark.parametrize(
    ("start", "kind"),
    [(b"8BPS", "Photoshop"), (b"%PDF-1.7", "PDF"), (b"<!DOCTYPE html>", "web page")],
)
def test_a_sound_file_of_another_kind_is_named_for_what_it_is(start, kind):
    with pytest.raises(Unreadable, match=f"{kind}.*give it as"):
        decode(start + bytes(200), 224)


def dng():
    mosaic = np.zeros((128, 128))
    light = np.where((s := RAMPS / 255) > 0.04045, ((s + 0.055) / 1.055) ** 2.4, s / 12.92)
    for row, column, band in [(0, 0, 0), (0, 1, 1), (1, 0, 1), (1, 1, 2)]:
        mosaic[row::2, column::2] = 4095 * light[..., band]
    sensor = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50717, "H", 1, 4095)]
    camera = [(50706, "B", 4, (1, 4, 0, 0)), (50728, "2I", 3, (1,) * 6), (271, "s", 0, "Test")]
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(np.zeros((8, 8, 3), np.uint8), subfiletype=1, subifds=1, extratags=camera)
        writer.write(mosaic.round().astype(np.uint16), photometric="cfa", extratags=sensor)
    return file.getvalue()


def dicom(samples, colours="MONOCHROME2"):
    scan = pydicom.Dataset()
    scan.set_pixel_data(samples, colours, 12)
    scan.SOPClassUID, scan.RescaleSlope, scan.RescaleIntercept = (
        pydicom.uid.CTImageStorage,
        1,
        -1024,
    )
    scan.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def test_raw_gives_the_sensors_picture_and_dicom_the_scanners():
    assert is_like(dng(), RAMPS, 6)
    assert is_like(dicom(GREY * np.uint16(8)), GREY)
    assert is_like(dicom(np.stack([~GREY, GREY]) * np.uint16(8), "MONOCHROME1"), GREY)


def test_without_its_extra_a_file_is_skipped_with_that_advice(monkeypatch):
    for data, library, extra in [
        (dng(), "rawpy", "raw"),
        (dicom(GREY * np.uint16(8)), "pydicom", "dicom"),
    ]:
        monkeypatch.setitem(sys.modules, library, None)
        with pytest.raises(Unreadable, match=rf"pip install '\.\[{extra}\]'"):
            decode(data, 224)


def test_each_format_keeps_the_limits(monkeypatch):
    small = tiff(np.zeros((16, 16), np.float32), tile=(16, 16), compression="zlib")
    for tag in (256, 322):  # The image's width, and a tile's
        entry = struct.pack("<HHI", tag, 4, 1)
        with pytest.raises(Unreadable, match="limit"):
            decode(small.replace(entry + b"\x10\0\0\0", entry + b"\0\0\0\x40"), 224)
    monkeypatch.setattr(limits, "MAX_PIXELS", 1000)
    for data in (dng(), dicom(GREY * np.uint16(8))):
        with pytest.raises(Unreadable, match="limit"):
            decode(data, 224)


@given(
    st.sampled_from(range(5)),
    st.lists(st.tuples(st.integers(4, 700), st.integers(0, 255)), max_size=6),
    st.integers(0, 90),
)
def test_damaged_files_give_a_picture_or_a_reason(kind, changes, cut):
    sound = [
        lambda: tiff(COLOUR.transpose(2, 0, 1), imagej=True, metadata={"axes": "CYX"}),
        lambda: tiff(GREY / 9, compression="lzw"),
        lambda: dicom(GREY * np.uint16(8)),
        lambda: encoded(COLOUR),
        lambda: encoded(COLOUR, "JPEG"),
    ]
    data = bytearray(sound[kind]())
    for place, value in changes:
        data[place] = value
    try:
        assert decode(bytes(data[: len(data) - cut]), 32).shape[2] == 3
    except Unreadable as problem:
        assert "\n" not in str(problem)
