"""Data sets as other tools and systems lay them out."""

import contextlib
import json
import shutil
import struct
import zipfile
import zlib

import inflate64
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.images.samples import encoded, picture
from upland.errors import UsageError
from upland.images import Reading, Unreadable, scan_labelled
from upland.images.tables import Table

PNG = encoded(picture())
FRUIT = ["banana", "banana", "leek", "leek"]


def made(folder, *images, **texts):
    for name, content in [*((name, PNG) for name in images), *texts.items()]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def labels(path, **reading):
    items = scan_labelled([path], reading=Reading(**reading)).items
    return [item.label for item in sorted(items, key=lambda item: item.source) if item.read()]


def packed(folder):
    return shutil.make_archive(folder, "zip", folder.parent, folder.name)


@pytest.mark.parametrize(
    "name",
    [
        *("jsonl", "kaggle", "kaggle/train.csv", "nas", "project.tm", "jsonl/metadata.jsonl"),
        *(f"list-beside/{name}.csv" for name in ("labels", "one-hot", "other-headers")),
    ],
)
def test_the_shared_examples_have_their_classes(name, data):
    assert labels(data / "failing" / "batches" / name) == FRUIT


def test_the_shared_examples_that_are_unclear_name_the_way_on(data):
    folder = data / "failing" / "batches"
    for name, message in {
        "list-beside": "several lists.*one-hot.csv.*--labels-from",
        "kaggle/train": "--labels-from ../train.csv.*--labels-from folders",
        "split-names": "training_set to learn",
        "shift-jis.zip": "--zip-encoding",
    }.items():
        with pytest.raises(UsageError, match=message):
            labels(folder / name)
    assert labels(folder / "list-beside", labels_from="labels.csv") == FRUIT
    assert labels(folder / "kaggle/train", labels_from="../train.csv") == FRUIT
    assert set(labels(folder / "shift-jis.zip", zip_encoding="cp932")) == {"表札", "能札"}
    assert set(labels(folder / "gbk-with-unicode-field.zip")) == {"香蕉", "韭葱"}
    found = scan_labelled([folder / "list-beside" / "failed-lookup.csv"])
    assert len(found.items) == 3 and "#N/A, are left out: line 2" in found.warnings[0]


@pytest.mark.parametrize("wrap", [lambda folder: folder, packed])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "export.csv",
            "annotation_id,choice,id,image\n1,a,7,/data/upload/1/0a1b2c3d-x.png\n2,b,8,/data/upload/1/00ffee11-y.png",
        ),
        (
            "export.json",
            json.dumps([{"image": "x.png", "choice": "a"}, {"image": "y.png", "choice": ["b"]}]),
        ),
        ("images/_classes.csv", "filename, a, b\nx.png, 1, 0\ny.png, 0, 1"),
        ("train.tsv", "Bild\tspecies\nimages\\X.PNG\ta\nimages/y.png\tb\nz.png\t#WERT!"),
    ],
)
def test_a_list_among_the_images_labels_them(name, text, wrap, tmp_path):
    folder = made(tmp_path / "set", "images/x.png", "images/y.png", **{name: text})
    assert labels(wrap(folder)) == ["a", "b"]


def test_flags_name_columns_that_could_be_anything(tmp_path):
    made(
        tmp_path,
        "x.png",
        **{"list.csv": "nr,kind,colour\nx,cup,red", "more.csv": "file,kind,colour\nx.png,cup,red"},
    )
    with pytest.raises(UsageError, match=r"'kind', 'colour'.*--label-column"):
        labels(tmp_path / "more.csv")
    assert labels(tmp_path / "list.csv", path_column="nr", label_column="Colour") == ["red"]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train", "seg_test"),
        ("TrainingData", "Validation"),
        ("train2017", "val2017"),
        ("trainset", "testset"),
        ("Cars Train", "cars-eval"),
    ],
)
def test_splits_by_other_names_are_no_classes(train, test, tmp_path):
    folder = made(tmp_path / "set", f"v1/{train}/a/1.png", f"v1/{test}/a/2.png")
    with pytest.raises(UsageError, match=f"v1/{train} to learn"):
        labels(folder)


@pytest.mark.parametrize(
    "images",
    [
        ("cat/2023/1.png", "dog/2023/1.png"),
        ("bullet train/1.png", "test tube/1.png"),
        ("bus/1.png", "train/1.png"),
        ("cat/2023/1.png",),
    ],
)
def test_documented_layouts_keep_their_meaning(images, tmp_path):
    predictions = f"path,label,probability,unknown\n{images[0]},other,0.9,false"
    agreeing = f"path,label\n{images[0]},{images[0].split('/')[0]}"
    folder = made(tmp_path / "set", *images, **{"p.csv": predictions, "q.csv": agreeing})
    assert labels(folder) == [image.split("/")[0] for image in images]


@pytest.mark.parametrize(
    ("images", "texts", "other_way"),
    [
        (("images/a/1.png", "images/b/1.png"), {}, "set/images for those"),
        (("part_1/a.png", "part_2/b.png"), {"m.csv": "image_id,dx\na,x"}, "--label-column"),
        (("images/1.png", "masks/1.png"), {}, "masks"),
        (("photos/a.png",), {"labels.txt": "a.png x y"}, "--label-column"),
        (("mytrain/a/1.png", "mytrain/b/1.png", "val/a/1.png", "val/b/1.png"), {}, "to learn"),
        (("test/2.png", "train/1.png"), {"submission.csv": "id,label\n2,0"}, "to learn"),
        (("images/1.png",), {"labels/1.txt": "0 .5 .5 1 1"}, "labels/1.txt"),
        (("p/1.png", "q/2.png"), {"l.csv": "path,label\np/1.png,a"}, "--labels-from l.csv"),
    ],
)
def test_a_layout_with_two_readings_is_refused_with_both(images, texts, other_way, tmp_path):
    folder = made(tmp_path / "set", *images, **texts)
    with pytest.raises(UsageError, match=f"{other_way}.*--labels-from folders"):
        labels(folder)
    assert labels(folder, labels_from="folders") == [image.split("/")[0] for image in images]


def test_a_missing_image_does_not_pass_its_label_to_a_namesake(tmp_path):
    rows = "id,label\n1,a\n2,b\nnew/3.png,c"
    made(
        tmp_path,
        "train_images/1.png",
        "test/1.png",
        "test/2.png",
        "old/3.png",
        **{"train.csv": rows},
    )
    sources = [item.source for item in scan_labelled([tmp_path / "train.csv"]).items]
    assert sources == [f"{tmp_path}/{name}" for name in ("train_images/1.png", "2", "new/3.png")]


def deflate64_zip(path, content, claimed=None):
    packer = inflate64.Deflater()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a/1.png", stream := packer.deflate(content) + packer.flush())
    claimed = content if claimed is None else claimed
    was = struct.pack("<3I", zlib.crc32(stream), len(stream), len(stream))
    data = bytearray(
        path.read_bytes().replace(
            was, struct.pack("<3I", zlib.crc32(claimed), len(stream), len(claimed))
        )
    )
    data[8] = data[data.rindex(b"PK\1\2") + 10] = 9
    path.write_bytes(data)
    return scan_labelled([path]).items[0]


def test_a_zip_from_windows_explorer_is_read_and_checked(tmp_path):
    assert deflate64_zip(tmp_path / "a.zip", PNG * 99).read() == PNG * 99
    with pytest.raises(Unreadable, match="checksum"):
        deflate64_zip(tmp_path / "b.zip", bytes(10**7), claimed=PNG).read()


PIECES = [*',;\t"\n{}[]:01', "path", "label", "x.png", '"file_name"', "#N/A", "null", "\r", "é"]


@given(
    st.sampled_from(["l.csv", "l.jsonl"]),
    st.lists(st.lists(st.sampled_from(PIECES)), min_size=20, max_size=20),
)
def test_any_text_gives_rows_or_a_message(name, texts):
    for pieces in texts:
        with contextlib.suppress(UsageError):
            table = Table(name, lambda _, pieces=pieces: "".join(pieces).encode())
            assert all(row.label for row in table.rows(str, with_labels=True)[0])
