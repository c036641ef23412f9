import io
import shutil
import tempfile
import unicodedata
from pathlib import Path

import pytest
from PIL import Image

from tests.making import eventually, picture
from tests.web.running import class_folders, classes, form, png, teach
from upland.classifier import Classifier
from upland.errors import UplandError
from upland.images import limits as image_limits
from upland.images import scan_labelled
from upland.web import limits, listings
from upland.web.upload import Room, Upload

RED = png("red")
LAYOUTS = {
    "classes": ["a/1.png", "a/deep/2.PNG", "b/no-extension", "b/notes.txt"],
    "litter": ["a/1.png", "a/._1.png", "__MACOSX/a/1.png", "a/.ipynb_checkpoints/1.png"],
    "one class": ["1.png", "2.png"],
    "loose beside classes": ["1.png", "a/1.png", "b/1.png", "empty/notes.txt", "a/inner.zip"],
    "odd names": [f"{n}/1.png" for n in ("007", "cafe\u0301", "고양이", "a,b", "=1+1", "<b>x")],
    "split": ["train/a/1.png", "test/a/1.png"],
}


def written(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"text" if name.endswith((".txt", ".zip")) else RED)
    return folder


def packed(folder, kind="zip"):
    return Path(shutil.make_archive(folder, kind, folder))


@pytest.mark.parametrize("kind", ["files", "zip", "gztar"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_upload_is_laid_out_as_learn_lays_out_the_folder(layout, kind, tmp_path):
    def outcome(scan):
        try:
            found = scan()
        except UplandError as error:
            return "are not classes" in str(error)
        return [(i.label, Path(i.source).name[-5:], i.read()) for i in found.items], len(
            found.warnings
        )

    folder, upload = written(tmp_path / "shop", LAYOUTS[layout]), Upload(Room().memory)
    for path in (
        map(folder.joinpath, LAYOUTS[layout]) if kind == "files" else [packed(folder, kind)]
    ):
        upload.begin(str(path.relative_to(tmp_path)))
        upload.write(path.read_bytes())
    assert outcome(lambda: listings.labelled(upload, None, None)[0]) == outcome(
        lambda: scan_labelled([folder])
    )
    upload.close()


def test_formats_and_class_names_come_through_multipart_whole(filed):
    def encoded(mode, kind):
        picture("red", kind).convert(mode).save(file := io.BytesIO(), kind)
        return file.getvalue()

    names = ['say "a"; b', "cafe\u0301", "고양이", "100%"]
    kinds = [("RGBA", "WEBP"), ("CMYK", "JPEG"), ("P", "GIF"), ("L", "TIFF")]
    teach(filed, {f"{n}/x.jpg": encoded(*kind) for n, kind in zip(names, kinds, strict=True)})
    filed.post("/batches", files=form({"x": RED}), data={"label": "<b>é</b>"})
    assert set(classes(filed)) == {unicodedata.normalize("NFC", n) for n in [*names, "<b>é</b>"]}


@pytest.mark.parametrize("kind", ["zip", "tar", "xztar"])
def test_a_raw_archive_is_known_by_its_content(kind, filed, tmp_path):
    body = packed(written(tmp_path / "s", ["train/a/1.png", "test/b/1.png"]), kind).read_bytes()
    assert "`folder`" in filed.post("/batches", content=body).json()["detail"]
    assert "has test, train" in filed.post("/batches?folder=val", content=body).json()["detail"]
    assert filed.post("/batches?folder=train", content=body).status_code == 202
    assert classes(filed) == {"a": 1}
    assert len(filed.post("/predict", content=body).json()["predictions"]) == 2


def test_images_without_a_class_are_refused(filed, tmp_path):
    flat = packed(written(tmp_path / "flat", ["1.png"])).read_bytes()
    for answer in (teach(filed, {"1.png": RED}), filed.post("/batches", content=flat)):
        assert answer.status_code == 400 and "has no class" in answer.text
    assert "is empty" in teach(filed, {"1.png": RED}, label=" ").text


def test_a_csv_cannot_name_files_on_the_server(taught, photos):
    table = f"path,label\n{photos('private', red=1)}/red/0.png,secret\n".encode()
    for answer in (
        teach(taught, {"list.csv": table}),
        taught.post("/predict?name=list.csv", content=table),
    ):
        assert answer.status_code == 400 and "CSV" in answer.text


def test_names_are_not_paths_and_temporary_files_are_neither_shown_nor_left(
    taught, tmp_path, monkeypatch
):
    (spool := tmp_path / "spool").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(spool))
    monkeypatch.setattr(limits, "MEMORY_BYTES", 100)
    (folder := written(tmp_path / "in", ["1.png"])).joinpath("bad.png").touch()
    names = [f"{tmp_path}/a.png", "../../b.png", "C:\\photos\\c.png"]
    files = dict.fromkeys(names, b"") | {"in.zip": packed(folder).read_bytes(), "d": png("red", 9)}
    receipt = teach(taught, files, label="new").json()
    assert receipt["learned"] == 2
    assert {image["path"] for image in receipt["skipped"]} == {
        f"{tmp_path}/a.png"[1:],
        "b.png",
        "c.png",
        "in.zip::bad.png",
    }
    assert teach(taught, {"cut.zip": b"PK\3\4"}).json()["detail"].startswith("cut.zip cannot")
    eventually(lambda: not list(spool.iterdir()))
    assert not (tmp_path / "a.png").exists()


def test_a_body_that_is_cut_short_or_malformed_teaches_nothing(filed):
    whole = filed.build_request("POST", "/batches", files=form(class_folders(red=2)))
    body, kind = whole.read(), whole.headers["content-type"]
    for content, header in [(body[:-200], kind), (b"junk", kind), (body, "multipart/form-data")]:
        answer = filed.post("/batches", content=content, headers={"Content-Type": header})
        assert answer.status_code == 400
    assert "lable" in filed.post("/batches", files=form({"a/1": RED}), data={"lable": "x"}).text
    assert classes(filed) == {}


def test_a_batch_may_have_thousands_of_files(filed):
    Image.new("RGB", (1, 1)).save(dot := io.BytesIO(), "PNG")
    receipt = teach(filed, {f"dot/{n}.png": dot.getvalue() for n in range(1500)}).json()
    assert (receipt["learned"], receipt["duplicates"]) == (1, 1499)


def test_each_limit_is_enforced(taught, tmp_path, monkeypatch):
    three = form(class_folders(red=3))
    for name, value, files in [
        ("MAX_FILES", 2, three),
        ("MAX_PREDICTIONS", 2, three),
        ("MAX_TEXT_BYTES", 20, three),
        ("MAX_ARCHIVES", 1, form({"a.zip": b"", "b.zip": b""})),
        ("MAX_BODY_BYTES", {"/predict": 1000}, three),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(limits, name, value)
            assert taught.post("/predict", files=files).status_code == 413, name
    assert taught.post("/rename", json={"old": "x" * 2**20, "new": "y"}).status_code == 413
    monkeypatch.setattr(image_limits, "MAX_FILE_BYTES", 5000)
    receipt = teach(taught, {"big.png": RED + bytes(5000), "1.png": png("red", 9)}, label="red")
    assert "over the limit" in receipt.json()["skipped"][0]["reason"]
    assert Classifier.open(tmp_path / "model.upland").status().classes["red"] == 7


def test_a_list_labels_only_the_images_that_come_with_it(filed, photos):
    private = photos("private", red=1) / "red" / "0.png"
    table = f"file,kind\n1.png,cup\n{private},secret".encode()
    files = {"set/images/1.png": RED, "set/labels.csv": table}
    assert "label-column" in teach(filed, files).json()["detail"]
    assert len(teach(filed, files, label_column="kind").json()["skipped"]) == 1
    assert classes(filed) == {"cup": 1}
