import json
import os
import pty
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.making import picture
from upland import Classifier, UsageError
from upland.backbones.encoder import Encoder
from upland.storage import is_redis
from upland.training import following, survey


@pytest.fixture
def folder(photos):
    return photos("shop", red=4, blue=4, green=4)


@pytest.fixture
def model(tmp_path, tiny, folder):
    (model := Classifier(tmp_path / "m", **tiny)).sync(folder)
    return model


def counts(synced):
    return synced.added, synced.moved, synced.removed


def weights(model):
    version = model.repository.read().current
    return dict(zip(version.classes, version.learner["method/weights"].T.tolist(), strict=True))


def assert_as_if_learned_afresh(model, folder, tiny):
    with tempfile.TemporaryDirectory() as other:
        (fresh := Classifier(Path(other, "m"), **tiny)).learn(folder)
        assert {(e.id, e.label) for e in model.list()} == {(e.id, e.label) for e in fresh.list()}
        assert weights(model) == {k: pytest.approx(w, abs=0.01) for k, w in weights(fresh).items()}


def test_all_kinds_of_change_are_one_commit(location, tiny, folder, serve):
    model = Classifier(location, **tiny)
    if is_redis(location):
        serve(location)
    assert counts(model.sync(folder)) == (12, 0, 0)
    picture("red", "new").save(folder / "red/new.png")
    picture("blue", "over").save(folder / "blue/0.png")
    (folder / "red/1.png").rename(folder / "blue/was red.png")
    (folder / "red/2.png").unlink()
    (folder / "green").rename(folder / "Key-Lime")
    dry = model.sync(folder, dry_run=True)
    assert (dry.version, counts(dry), model.status().version) == (1, (2, 5, 2), 1)
    done = model.sync(folder)
    assert (done.version, counts(done)) == (2, (2, 5, 2))
    assert_as_if_learned_afresh(model, folder, tiny)
    again = model.sync(folder)
    assert (again.version, counts(again)) == (2, (0, 0, 0))
    model.undo()
    assert model.status().classes == {"red": 4, "blue": 4, "green": 4}
    assert counts(model.sync(folder)) == (2, 5, 2)
    assert_as_if_learned_afresh(model, folder, tiny)


@pytest.mark.parametrize("undone", [False, True])
def test_a_correction_after_a_move_stands(model, folder, undone):
    (folder / "red/1.png").rename(moved := folder / "blue/was red.png")
    if undone:
        model.sync(folder)
        model.undo()
    model.relabel(moved, "green")
    assert counts(model.sync(folder)) == (0, 0, 0)


FILES = st.dictionaries(
    st.tuples(st.sampled_from("abc"), st.sampled_from("123")), st.integers(0, 6), min_size=1
)


@settings(max_examples=12)
@given(states=st.lists(FILES, min_size=2, max_size=3))
def test_whatever_happens_to_a_folder_the_model_equals_a_fresh_one(tiny, states):
    """Pictures come and go, swap places and have copies, in one class or in several."""
    with tempfile.TemporaryDirectory() as root:
        model, folder = Classifier(Path(root, "m"), **tiny), Path(root, "shop")
        for files in states:
            shutil.rmtree(folder, ignore_errors=True)
            for (label, name), number in files.items():
                (folder / label).mkdir(parents=True, exist_ok=True)
                picture(f"hsl({50 * number},90%,50%)", 0).save(folder / label / f"{name}.png")
            model.sync(folder, confirm=True)
        assert_as_if_learned_afresh(model, folder, tiny)


def test_only_new_pictures_are_extracted_and_unchanged_files_not_read(model, folder, monkeypatch):
    monkeypatch.setenv("UPLAND_CACHE", str(folder.with_name("empty cache")))
    monkeypatch.setattr(survey, "CLOCK_TICK_SECONDS", 0)
    extracted, hashed, outputs, digest = [], [], Encoder.outputs, survey.image_digest
    monkeypatch.setattr(Encoder, "outputs", lambda *a: extracted.extend(a[1]) or outputs(*a))
    (folder / "red/1.png").rename(folder / "blue/moved.png")
    picture("red", "new").save(folder / "red/new.png")
    model.sync(folder)
    assert len(extracted) == 1
    monkeypatch.setattr(survey, "image_digest", lambda data: hashed.append(data) or digest(data))
    model.sync(folder)
    assert not [data for data in hashed if data.startswith(b"\x89PNG")]


def test_a_tree_that_moved_is_followed_with_its_changes(model, folder, tiny):
    moved = folder.rename(folder.with_name("another machine"))
    (moved / "red/0.png").unlink()
    assert counts(model.sync(moved)) == (0, 0, 1)
    assert all(example.source.startswith(f"{moved}/") for example in model.list())
    copy = Path(shutil.copytree(moved, folder.with_name("copy")))
    (copy / "blue/0.png").unlink()
    assert counts(model.sync(copy, dry_run=True)) == (0, 0, 0)
    assert counts(model.sync(copy, moved_from=moved)) == (0, 0, 1)
    assert_as_if_learned_afresh(model, copy, tiny)


def test_an_image_stays_while_any_folder_supplies_it(model, folder, photos):
    other = photos("shop 2", black=2)
    shutil.copytree(folder / "red", other / "red")
    model.sync(other)
    model.learn([picture("white", 0)], "white")
    shutil.rmtree(folder / "red")
    assert counts(model.sync(folder)) == (0, 0, 0)
    shutil.rmtree(other / "red")
    assert counts(model.sync(other)) == (0, 0, 4)
    assert model.status().classes == {"blue": 4, "green": 4, "black": 2, "white": 1}


def test_a_correction_stands_until_its_file_moves(model, folder):
    model.relabel(folder / "red/0.png", "blue")
    model.forget(images=folder / "red/1.png")
    model.rename("green", "lime")
    assert counts(model.sync(folder)) == (0, 0, 0)
    assert model.status().classes == {"red": 2, "blue": 5, "lime": 4}
    (folder / "pink").mkdir()
    for name in ("0.png", "1.png"):
        (folder / "red" / name).rename(folder / "pink" / name)
    assert counts(model.sync(folder)) == (1, 1, 0)
    assert model.status().classes == {"red": 2, "blue": 4, "lime": 4, "pink": 2}


def test_unreadable_never_means_deleted(model, folder):
    (folder / "red/0.png").write_bytes((folder / "red/0.png").read_bytes()[:100])
    (folder / "red/1.png").write_bytes(b"")
    shutil.rmtree(folder / "blue")
    (folder / "blue").symlink_to(folder.with_name("unmounted"))
    for dry_run in (True, False):
        found = model.sync(folder, dry_run=dry_run)
        assert counts(found) == (0, 0, 0)
        assert {Path(image.path).name for image in found.skipped} >= {"0.png", "1.png"}
    assert sum(model.status().classes.values()) == 12


@pytest.mark.parametrize("left", [None, "", "red"])
def test_what_an_unmounted_share_looks_like_is_refused(model, folder, left):
    shutil.rmtree(folder)
    if left is not None:
        (folder / left).mkdir(parents=True)
    with pytest.raises(UsageError, match="mount that first"):
        model.sync(folder, confirm=True)


def test_removing_most_of_a_model_needs_a_yes(upland, model, folder, tmp_path):
    for name in ("red", "blue"):
        shutil.rmtree(folder / name)
    status, _, err = upland("sync", folder, "-m", tmp_path / "m")
    assert status == 2 and "remove 8 of the model's 12 images" in err
    controller, terminal = pty.openpty()
    os.write(controller, b"n\n")
    command = [sys.executable, "-m", "upland", "sync", folder, "-m", tmp_path / "m"]
    assert subprocess.run(command, stdin=terminal, stderr=terminal).returncode == 2
    assert b"Go on?" in os.read(controller, 10_000) and model.status().version == 1
    found = json.loads(upland("sync", folder, "-m", tmp_path / "m", "--yes", "--json")[1])
    assert [found[key] for key in ("version", "added", "moved", "removed")] == [2, 0, 0, 8]


def test_a_dry_run_creates_no_model(upland, folder, tmp_path):
    assert "12 added" in upland("sync", folder, "-m", tmp_path / "new", "--dry-run")[1]
    assert not (tmp_path / "new").exists()


def test_watching_waits_for_a_file_that_is_still_being_copied(model, folder, monkeypatch):
    picture("red", "slow").save(whole := folder.with_name("whole.png"))
    data, seen, slow = whole.read_bytes(), [], folder / "red/slow.png"
    pieces = [data[:size] for size in (100, 500, 900, len(data))]

    def between_looks(_):
        seen.append(model.status().version)
        if pieces:
            slow.write_bytes(pieces.pop(0))
        if len(seen) == 2:
            picture("blue", "quick").save(folder / "blue/quick.png")

    monkeypatch.setattr(following, "sleep", between_looks)
    watch = model.watch(folder)
    found = [next(watch) for _ in range(3)]
    assert [(counts(each), each.skipped) for each in found] == [
        ((0, 0, 0), ()),
        ((1, 0, 0), ()),
        ((1, 0, 0), ()),
    ]
    assert seen == [1, 1, 1, 2, 2]


def test_watching_outlasts_a_share_that_is_away(model, folder, monkeypatch, caplog):
    away = folder.with_name("away")
    events = [
        lambda: None,
        lambda: folder.rename(away),
        lambda: (away / "red/0.png").unlink() or away.rename(folder),
    ]
    monkeypatch.setattr(following, "sleep", lambda _: events and events.pop(0)())
    watch = model.watch(folder)
    assert [counts(next(watch)) for _ in range(2)] == [(0, 0, 0), (0, 0, 1)]
    assert "Still watching" in caplog.text
