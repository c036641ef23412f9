import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from tests.images.samples import encoded, folder, picture, png
from upland.errors import UplandError
from upland.images import Unreadable, decode, from_memory
from upland.images.inputs import labelled, unlabelled


def pixels(images, labels=None):
    return [decode(item.read(), 224) for item in from_memory(images, labels)]


@pytest.mark.parametrize(
    "image",
    [
        picture(),
        picture() / 255,
        (picture() / 255).astype(np.float16),
        picture().astype(np.uint16) * 257,
        np.asfortranarray(picture()),
        np.dstack([picture(), np.full((24, 32), 255, np.uint8)]),
        Image.fromarray(picture()),
        Image.fromarray(picture()).convert("CMYK"),
        encoded(picture()),
    ],
    ids=lambda image: type(image).__name__,
)
def test_every_form_of_an_image_gives_the_same_pixels_alone_or_in_a_list(image):
    assert np.array_equal(pixels(image), [picture()])
    assert np.array_equal(pixels([image, image]), [picture()] * 2)


@given(arrays(np.uint8, st.tuples(st.integers(1, 6), st.integers(1, 6), st.sampled_from([1, 3]))))
def test_encoding_is_lossless(array):
    assert (pixels([array])[0] == array).all()


def test_the_encoding_is_fixed_so_that_duplicates_stay_duplicates():
    (item,) = from_memory(np.array([[True, False]]))
    assert item.read() == b"P5\n2 1\n255\n\xff\x00"


@pytest.mark.parametrize("shape", [(5, 6, 7), (5, 6, 7, 1), (5, 6, 7, 3), (3, 6, 7)])
def test_a_stacked_array_is_one_image_a_row(shape):
    items = from_memory(np.zeros(shape, np.uint8), np.arange(shape[0]))
    assert [(item.source, item.label) for item in items] == [
        (f"image {n}", str(n)) for n in range(shape[0])
    ]
    assert decode(items[0].read(), 224).shape == (6, 7, 3)


def test_paths_keep_their_source_and_one_label_serves_all(tmp_path):
    path = folder(tmp_path, ["a.png"]) / "a.png"
    items = from_memory([path, str(path)], "cafe\u0301")
    assert [(i.source, i.label, i.read()) for i in items] == [(str(path), "café", png())] * 2


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (np.zeros((3, 8, 8), np.uint8), "cat", "channels first"),
        (np.zeros((2, 3, 8, 8), np.uint8), None, "channels last"),
        (np.zeros((0, 8), np.uint8), None, r"shape \(0, 8\)"),
        (np.zeros((8, 8), np.int64), None, "int64"),
        (np.full((8, 8), 255.0), None, "floats from 255 to 255"),
        (np.full((8, 8), np.nan), None, "floats from nan"),
        ([None], None, "image 0 is of type NoneType"),
        (["missing.png"], None, "missing.png is not a file"),
        ([png()], ["a", "b"], "1 images have 2 labels"),
        ([png()], [1.5], "float; give text or an integer"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_cause(images, labels, message):
    with pytest.raises(UplandError, match=message):
        from_memory(images, labels)


def test_a_truncated_pil_image_is_unreadable_only_when_read():
    (item,) = from_memory([Image.open(io.BytesIO(encoded(picture())[:100]))])
    with pytest.raises(Unreadable, match="truncated"):
        item.read()


def test_an_array_past_the_limit_is_refused_before_it_is_copied():
    (item,) = from_memory([np.broadcast_to(np.uint8(0), (10**6, 10**6))])
    with pytest.raises(Unreadable, match="over the limit"):
        item.read()


def test_files_tensors_dicts_and_data_sets_are_read_as_meant(tmp_path):
    def read(*given):
        return [(i.label, decode(i.read(), 224).tolist()) for i in labelled(*given).items]

    for name in "ab":
        (tmp_path / name).mkdir()
        Image.fromarray(picture()).save(tmp_path / name / "1.png")
    files, tensor = sorted(tmp_path.glob("*/*")), torch.from_numpy(picture()).permute(2, 0, 1)
    Image.fromarray(picture()).save(just_written := io.BytesIO(), "PNG")
    both = [(name, picture().tolist()) for name in "ab"]
    with files[0].open("rb") as opened:
        assert read(opened, "a") == read(just_written, "a") == read(tensor, "a") == both[:1]
        assert read([opened, tensor / 255], np.array([["a"], ["b"]])) == both
    assert read(dict(zip(files, "ab", strict=True)), None) == both
    assert read(ImageFolder(tmp_path, ToTensor()), None) == both
    assert read(torch.utils.data.Subset(ImageFolder(tmp_path), [1]), None) == both[1:]
    assert [n for n, _ in read(torch.stack([tensor] * 2), torch.tensor([[3], [4]]))] == ["3", "4"]
    (other := ImageFolder(tmp_path)).classes = np.array(["c", "d"])
    assert [name for name, _ in read(ImageFolder(tmp_path) + other, None)] == [*"abcd"]
    assert read(tensor, ["a"]) == both[:1]
    assert len(unlabelled(just_written).items) == 1
