import contextlib
import io
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile

from tests.images.samples import distance, encoded, picture
from upland.images import Unreadable, decode, from_memory, longer_side, scan

FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM", "HEIF"]
# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def in_format(format):
    if format != "HEIF":
        return encoded(picture(), format)
    return Path(__file__).with_name("picture.heic").read_bytes()  # Of `picture()`


def chunk(body):
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))


def wide_png(samples):
    height, width, channels = samples.shape
    header = struct.pack(">IIBB3x", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels])
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    bodies = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, bodies))


def wide_tiff(samples, order, deflate):
    height, width, _ = samples.shape
    strip = samples.astype(f"{order}u2").tobytes()
    strip = zlib.compress(strip) if deflate else strip
    tags = {256: width, 257: height, 258: 16, 259: 8 if deflate else 1, 262: 2}
    tags |= {273: 8 + 2 + 9 * 12 + 4, 277: 3, 278: height, 279: len(strip)}
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(tags))
    entries = (struct.pack(f"{order}HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    return head + b"".join(entries) + bytes(4) + strip


def widened(array, bits):
    return (array / 255 * (2**bits - 1)).round().astype(np.uint16)


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_gives_a_writable_rgb_array(format):
    data = in_format(format)
    result = decode(data, 224)
    assert distance(result, picture()) < 6
    assert result.dtype == np.uint8 and result.flags.writeable and result.flags.c_contiguous
    assert longer_side(data) == 32


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_a_rotated_photo_is_upright_from_its_file_and_from_pil(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(STORED[orientation](picture()), format, exif=exif)
    assert distance(decode(data, 224), picture()) < 6
    assert longer_side(data) == 32
    (item,) = from_memory([Image.open(io.BytesIO(data))])
    assert np.array_equal(decode(item.read(), 224), decode(data, 224))
    assert item.read() == item.read()


@pytest.mark.filterwarnings("error")
def test_damaged_exif_does_not_lose_the_image():
    assert np.array_equal(decode(encoded(picture(), exif=b"Exif\0\0II*\0\xff"), 224), picture())


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("RGBA", "PNG", {}),
        ("LA", "PNG", {}),
        ("RGBA", "WEBP", {"lossless": True}),
        ("P", "GIF", {"transparency": 0}),
        ("P", "PNG", {"transparency": 0}),
        ("RGB", "PNG", {"transparency": (0, 0, 0)}),
        ("I;16", "PNG", {"transparency": 0}),
    ],
)
def test_transparency_is_laid_on_white(mode, format, options):
    assert (decode(encoded(Image.new(mode, (4, 4)), format, **options), 8) == 255).all()


def test_half_transparent_red_is_pink():
    data = encoded(Image.new("RGBA", (2, 2), (255, 0, 0, 128)))
    assert decode(data, 8)[0, 0].tolist() == [255, 127, 127]


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_16_bit_png_looks_like_its_8_bit_twin(channels, bits):
    twin = picture() if channels > 2 else picture()[..., :1]
    stored = np.dstack([twin, np.full((24, 32), 255)])[..., :channels]
    result = decode(wide_png(widened(stored, bits)), 224)
    assert np.abs(result.astype(int) - twin).max() <= 1


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize("order", "<>")
def test_12_bit_colour_in_a_16_bit_tiff_looks_like_its_twin(order, deflate):
    data = wide_tiff(widened(picture(), 12), order, deflate)
    assert np.array_equal(decode(data, 224), picture())


@pytest.mark.parametrize(
    "store",
    [
        lambda a: widened(a, 12).astype(">u2"),
        lambda a: a.astype(np.float32) / 255,
        lambda a: a.astype(np.float32),
        lambda a: a.astype(np.int32) * 1000 - 5000,
    ],
)
def test_grey_tiffs_of_any_sample_type_look_alike(store):
    grey = picture()[..., 0]
    assert np.array_equal(decode(encoded(store(grey), "TIFF"), 224), np.dstack([grey] * 3))


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
@pytest.mark.parametrize("profile", [None, b"not a profile"])
def test_cmyk_keeps_its_colours(format, profile):
    data = encoded(Image.fromarray(picture()).convert("CMYK"), format, icc_profile=profile)
    assert distance(decode(data, 224), picture()) < 3


def test_a_one_bit_image_is_black_and_white():
    assert decode(encoded(np.array([[True, False]])), 8).tolist() == [[[255] * 3, [0] * 3]]


@pytest.mark.parametrize("format", ["GIF", "TIFF", "PNG", "WEBP", "MPO"])
def test_the_first_frame_is_read(format):
    red, blue = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))
    data = encoded(red, format, save_all=True, append_images=[blue])
    assert distance(decode(data, 8), np.asarray(red)) < 3


@pytest.mark.parametrize("format", ["JPEG", "PNG", "MPO"])
def test_a_large_image_is_shrunk_but_not_below_twice_the_size(format):
    height, width, _ = decode(encoded(picture(900, 1300), format), 32).shape
    assert 64 <= height < 128 and 64 <= width < 128


@pytest.mark.parametrize("format", ["JPEG", "MPO"])
def test_a_large_jpeg_is_never_decoded_at_full_size(format, monkeypatch):
    image = Image.new("RGB", (1600, 800))
    options = {"save_all": True, "append_images": [image]} if format == "MPO" else {}
    data, sizes = encoded(image, format, **options), []
    prepare = ImageFile.ImageFile.load_prepare
    monkeypatch.setattr(
        ImageFile.ImageFile, "load_prepare", lambda self: sizes.append(self.size) or prepare(self)
    )
    decode(data, 32)
    assert sizes == [(200, 100)]


def test_a_long_thin_image_keeps_its_ends_and_its_short_side():
    strip = np.zeros((20, 4000, 3), np.uint8)
    strip[:, -200:] = 255
    result = decode(encoded(strip), 32)
    assert len(result) == 20 and (result[:, -1] == 255).all() and (result[:, 0] == 0).all()


@pytest.mark.parametrize("format", FORMATS)
def test_a_truncated_image_is_unreadable(format):
    data = in_format(format)
    with pytest.raises(Unreadable, match="truncated"):
        decode(data[: len(data) * 9 // 10], 224)


@pytest.mark.parametrize(
    ("data", "reason"),
    [(b"", "empty"), (b"<html>", "not an image"), (encoded(picture(), "EPS"), "not an image")],
    ids=["empty", "html", "eps"],
)
def test_what_is_not_a_supported_image_says_so(data, reason):
    with pytest.raises(Unreadable, match=reason):
        decode(data, 224)


@pytest.mark.filterwarnings("error")
def test_the_pixel_limit_admits_a_200_megapixel_phone_and_refuses_from_the_header():
    assert longer_side(b"P5 16320 12240 255\n") == 16320
    png = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">IIBB3x", 20000, 20000, 8, 2))
    for header in (b"P5 20000 20000 255\n", png):
        with pytest.raises(Unreadable, match="over the limit of 268,435,456 pixels"):
            decode(header, 224)


@pytest.mark.parametrize("format", FORMATS)
def test_pillows_own_lower_limit_does_not_apply(format, monkeypatch):
    data = in_format(format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert decode(data, 224).shape == (24, 32, 3)
    assert Image.MAX_IMAGE_PIXELS == 10, "the caller's own limit is back"


def test_threads_get_the_same_pixels():
    files = [in_format(format) for format in FORMATS] * 3
    with ThreadPoolExecutor(4) as pool:
        for data, result in zip(files, pool.map(lambda data: decode(data, 8), files), strict=True):
            assert np.array_equal(result, decode(data, 8))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", FORMATS)
def test_damaged_bytes_give_an_image_or_unreadable(format):
    original = in_format(format)

    @given(st.dictionaries(st.integers(0, min(len(original), 400) - 1), st.integers(0, 255)))
    def check(changes):
        data = bytes(changes.get(index, byte) for index, byte in enumerate(original))
        with contextlib.suppress(Unreadable):
            result = decode(data, 8)
            assert result.shape[2] == 3 and result.size and result.dtype == np.uint8

    check()


def test_importing_the_package_loads_neither_torch_nor_the_heif_codec():
    code = "import sys, upland.images; print({'torch', 'pi_heif', 'av'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_real_file_decodes_to_the_size_in_its_header(data):
    items = scan([data / "formats"]).items
    assert len(items) == 26
    for item in items:
        assert max(decode(item.read(), 4096).shape[:2]) == longer_side(item.read()), item.source


@pytest.mark.parametrize(
    ("name", "twin", "tolerance"),
    [
        *[(f"exif/Portrait_{n}.jpg", "exif/Portrait_1.jpg", 3) for n in (3, 6, 8)],
        *[(f"pillow/hopper.{e}", "pillow/hopper.png", 8) for e in ("avif", "bmp", "gif", "webp")],
        ("pillow/hopper_orientation_6.webp", "pillow/hopper.png", 8),
        ("pillow/pil_sample_cmyk.jpg", "pillow/pil_sample_rgb.jpg", 5),
        ("heif/RGB_10__128x128.heif", "heif/RGB_16__128x128.png", 3),
    ],
)
def test_real_files_look_like_their_twins(data, name, twin, tolerance):
    first, second = (decode((data / "formats" / n).read_bytes(), 112) for n in (name, twin))
    assert distance(first, second) < tolerance


def test_a_real_dim_16_bit_tiff_is_neither_black_nor_clipped(data):
    assert 100 < decode((data / "formats/pillow/12in16bit.tif").read_bytes(), 112).max() < 255


def test_a_cmyk_profile_decides_the_colours():
    # A press on which any one ink prints the same middle grey.
    curves = bytes(range(256))
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0])
    table += struct.pack(">9i", *(np.eye(3, dtype=int).ravel() << 16))
    table += curves * 4 + bytes([255, 128, 128, *[128] * 3 * 14, 0, 128, 128]) + curves * 3
    header = struct.pack(">I4xI", 144 + len(table), 0x02100000) + b"prtrCMYKLab " + bytes(12)
    profile = (header + b"acsp").ljust(128, b"\0")
    profile += struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    data = encoded(Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "TIFF", icc_profile=profile)
    assert np.abs(decode(data, 8).astype(int) - 119).max() <= 3
