import os
import unicodedata

import pytest

from tests.images.samples import folder, pack, pairs, png
from upland.errors import UplandError
from upland.images import (
    MAX_FILE_BYTES,
    Unreadable,
    class_name,
    reopen,
    scan,
    scan_labelled,
    scan_split,
)

SPLIT = ["train/cat/1.png", "train/dog/2.png", "test/cat/3.png", "test/eel/4.png"]


@pytest.fixture(params=["", ".zip", ".tar", ".tar.gz"], ids=["folder", "zip", "tar", "tgz"])
def pets(request, tmp_path):
    """Makes a folder or an archive called pets: all must be read alike."""
    return lambda files: pack(tmp_path / f"pets{request.param}", files)


def test_classes_take_turns_and_sub_folders_count_for_their_class(pets):
    listing = scan_labelled([pets(["dog/9.png", "cat/z/3.png", "cat/2.png", "cat/1.png"])])
    assert pairs(listing) == [
        ("cat", "1.png"),
        ("dog", "9.png"),
        ("cat", "2.png"),
        ("cat", "3.png"),
    ]
    assert [item.read() for item in listing.items] == [png(3), png(0), png(2), png(1)]
    assert listing.warnings == []


def test_only_images_make_one_class_named_after_their_container(pets):
    assert pairs(scan_labelled([pets(["a.png"])])) == [("pets", "a.png")]


def test_clutter_is_ignored_silently_at_any_depth(pets):
    junk = [".DS_Store", "._x.jpg", "Thumbs.db", "__MACOSX/x.jpg", ".ipynb_checkpoints/x.png"]
    files = {prefix + name: png() for name in junk for prefix in ("", "cat/", "cat/deep/")}
    files |= {"cat/a.png": png(), "LICENSE": b"BMW owns this", "cat/notes.txt": b"P1 is first"}
    listing = scan_labelled([pets(files)])
    assert (pairs(listing), listing.warnings) == ([("cat", "a.png")], [])


def test_images_are_known_by_name_or_by_content(pets):
    files = {"a.JPG": png(), "b.jfif": png(), "c": png(), "d.txt": png(), "e.jpg": b""}
    assert [name for _, name in pairs(scan([pets(files)]))] == list(files)


def test_empty_classes_and_loose_images_are_named_in_warnings(pets):
    files = {"cat/a.png": png(), "dog/": b"", "eel/notes.txt": b"", "stray.png": png()}
    listing = scan_labelled([pets(files)])
    assert pairs(listing) == [("cat", "a.png")]
    dog, eel, stray = listing.warnings
    assert "/dog holds no" in dog and "/eel holds no" in eel and "stray.png" in stray


def test_a_given_label_goes_to_everything(pets):
    listing = scan_labelled([pets(["a.png", "cat/b.png"])], label="cafe\u0301")
    assert pairs(listing) == [("café", "a.png"), ("café", "b.png")]


def test_class_names_are_opaque_text_in_nfc(pets):
    names = ["007", "1.0", "NA", "café", "고양이", "a,b", "<b>x", "=1+1"]
    path = pets([unicodedata.normalize("NFD", name) + "/a.png" for name in names])
    assert [item.label for item in scan_labelled([path]).items] == sorted(names)


@pytest.mark.parametrize("name", ["", "  ", "a\nb", "a\0", "\x1b[0m", "x" * 256, "caf\udce9"])
def test_a_name_that_cannot_be_shown_is_refused_in_one_line(name):
    with pytest.raises(UplandError, match="class name") as error:
        class_name(name)
    assert str(error.value).isprintable()


@pytest.mark.parametrize("wrapper", ["", "data/"])
def test_train_and_test_are_never_classes_and_the_remedy_works(pets, wrapper):
    path = pets([wrapper + name for name in SPLIT])
    with pytest.raises(UplandError, match=f"give {path}/{wrapper}train to learn"):
        scan_labelled([path])
    assert pairs(scan_labelled([f"{path}/{wrapper}train"])) == [("cat", "1.png"), ("dog", "2.png")]


def test_train_is_a_class_among_vehicles(pets):
    listing = scan_labelled([pets(["bus/1.png", "train/2.png"])])
    assert (pairs(listing), listing.warnings) == ([("bus", "1.png"), ("train", "2.png")], [])


def test_a_folder_that_holds_only_a_training_set_is_refused(tmp_path):
    with pytest.raises(UplandError, match=f"give {tmp_path}/train"):
        scan_labelled([folder(tmp_path, SPLIT[:2])])


def test_a_lone_folder_of_folders_could_be_one_class_or_several(tmp_path):
    with pytest.raises(UplandError, match="one class, or hold the classes 2023, 2024"):
        scan_labelled([folder(tmp_path, ["cat/2023/1.png", "cat/2024/2.png"])])


@pytest.mark.parametrize("wrapper", ["", "data/"])
def test_a_split_names_the_classes_that_one_side_lacks(pets, wrapper):
    train, test = scan_split(pets([wrapper + name for name in SPLIT]))
    assert pairs(train) == [("cat", "1.png"), ("dog", "2.png")]
    assert pairs(test) == [("cat", "3.png"), ("eel", "4.png")]
    assert [warning.split()[-1] for warning in test.warnings] == ["dog", "eel"]


def test_a_split_needs_both_sides(pets):
    with pytest.raises(UplandError, match="both train/ and test/"):
        scan_split(pets(SPLIT[:2]))


def test_no_image_at_all_is_an_error(pets):
    with pytest.raises(UplandError, match=r"pets.* holds no images"):
        scan_labelled([pets({"cat/notes.txt": b"x"})])


@pytest.mark.parametrize("name", ["missing", "missing.jpg", "x" * 5000, "a\0b"], ids=len)
def test_a_wrong_path_is_an_error(tmp_path, name):
    with pytest.raises(UplandError, match="check the path"):
        scan([folder(tmp_path, ["a.png"]), tmp_path / name])


def test_a_loose_file_needs_a_label(tmp_path):
    folder(tmp_path, ["a.png"])
    with pytest.raises(UplandError, match="--label"):
        scan_labelled([tmp_path / "a.png"])
    assert pairs(scan_labelled([tmp_path / "a.png"], "cat")) == [("cat", "a.png")]


def test_prediction_keeps_the_order_of_arguments_and_sorts_each(tmp_path):
    folder(tmp_path, ["z.png", "d/b.png", "d/a/c.png"])
    listing = scan([tmp_path / "z.png", tmp_path / "d"])
    assert pairs(listing) == [(None, "z.png"), (None, "c.png"), (None, "b.png")]


def test_a_shell_wildcard_may_bring_clutter(tmp_path):
    folder(tmp_path, {"cat/a.png": png(), "__MACOSX/x.png": png(), "LICENSE": b"MIT"})
    listing = scan_labelled(sorted(tmp_path.iterdir()))
    assert pairs(listing) == [("cat", "a.png")]
    assert len(listing.warnings) == 1 and "LICENSE" in listing.warnings[0]


def test_tables_and_archives_in_a_folder_are_pointed_out(tmp_path):
    listing = scan_labelled([folder(tmp_path, {"a.png": png(), "b.zip": b"", "c.csv": b""})])
    assert "b.zip" in listing.warnings[0] and "c.csv" in listing.warnings[1]


@pytest.mark.parametrize("path", [".", "../cat", "sub/.."])
def test_a_relative_path_gives_absolute_sources_and_the_folders_name(tmp_path, monkeypatch, path):
    monkeypatch.chdir(folder(tmp_path, ["cat/a.png", "cat/sub/"]) / "cat")
    (item,) = scan_labelled([path]).items
    assert (item.label, item.source) == ("cat", str(tmp_path / "cat/a.png"))


def test_links_are_followed_once_and_loops_end(tmp_path):
    folder(tmp_path, ["pets/cat/b.png", "pets/dog/c.png", "away/d.png"])
    links = {"cat/a.png": "b.png", "cat/up": "..", "cat/top": "../..", "cat/self": "."}
    links |= {"dog/x": "../../away", "dog/y": "../../away", "eel": "../away", "fox": "fox"}
    for name, target in links.items():
        (tmp_path / "pets" / name).symlink_to(target)
    listing = scan_labelled([tmp_path / "pets"])
    assert pairs(listing) == [
        ("cat", "b.png"),
        ("dog", "c.png"),
        ("eel", "d.png"),
        ("dog", "d.png"),
    ]
    assert listing.warnings == [f"{tmp_path}/pets/fox is a broken link and is left out"]


def test_broken_links_pipes_and_huge_files_stay_listed_and_are_unreadable(tmp_path):
    (tmp_path / "a.png").symlink_to("gone.png")
    os.mkfifo(tmp_path / "b.png")
    os.mkfifo(tmp_path / "pipe")
    with (tmp_path / "c.png").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    reasons = ["No such file", "not a regular file", "limit of 256 MiB"]
    for item, reason in zip(scan([tmp_path]).items, reasons, strict=True):
        with pytest.raises(Unreadable, match=reason):
            item.read()


def test_sources_reopen_whatever_their_names(pets, tmp_path):
    names = ["cat/a::b.png", "cat/\\udce9.png", "cat/é.png"]
    items = scan([pets(names)]).items
    found = reopen([item.source for item in items])
    assert [item.read() for item in found] == [item.read() for item in items]
    gone = ["image 3", items[0].source + "x", f"{tmp_path}/no.zip::a.png", str(tmp_path)]
    assert reopen(gone) == [None] * 4


def test_an_undecodable_file_name_has_a_utf8_source_that_reopens(tmp_path):
    try:
        folder(tmp_path, ["caf\udce9.png"])
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    (item,) = scan([tmp_path]).items
    assert reopen([item.source.encode().decode()])[0].read() == png()


def test_the_grocery_archive_is_read_in_place(data):
    train, test = scan_split(data / "grocery.zip")
    assert (len(train.items), len(test.items), train.warnings + test.warnings) == (1337, 810, [])
    assert len({item.label for item in train.items[:81]}) == 81
    assert scan_labelled([data / "grocery.zip/train"]).items == train.items
