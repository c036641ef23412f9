import io
import json

import numpy as np
import onnx
from selenium.webdriver import Keys

from tests.making import picture
from tests.web.running import class_folders, classes, png, teach
from upland.classifier import Classifier

MARKUP = '<img src=x onerror="alert(1)"> #/+%'


def test_pictures_are_chosen_moved_and_removed_by_keyboard(visit, taught):
    page = visit(taught, "classes")
    page.until(lambda: page.count_pictures("#class-grid") == 3)
    page.find("#class-grid").send_keys(Keys.END, Keys.ENTER)
    page.until(lambda: page.count_pictures("#gallery") == 6)
    page.press(Keys.SPACE, Keys.RIGHT, Keys.RIGHT)
    page.actions().key_down(Keys.SHIFT).send_keys(Keys.SPACE).key_up(Keys.SHIFT).perform()
    page.press("m")
    page.answer("Move 3 images", MARKUP)
    page.lists("#gallery .tile", ["3.png", "4.png", "5.png"])
    page.press(Keys.HOME, Keys.SPACE, Keys.DELETE)
    page.answer("Remove 1 image")
    page.lists("#gallery .tile", ["4.png", "5.png"])
    assert classes(taught) == {"red": 2, "green": 6, "blue": 6, MARKUP: 3}
    page.click("nav a", "Classes")
    page.click("#class-grid bdi", MARKUP)
    page.lists("#class-name", [MARKUP])
    page.lists("#gallery .tile", ["0.png", "1.png", "2.png"])


def test_a_merge_is_asked_for_and_told_as_one(visit, taught):
    page = visit(taught, "class/red")
    page.click("#rename")
    page.answer("Rename", "blue")
    page.answer("Merge “red” into “blue”")
    page.says("#activity", "Merged red into blue")
    page.says("#class-size", "12 images")
    page.click("#forget")
    page.answer("Forget “blue”")
    page.lists("#class-grid bdi", ["green"])
    assert "upland" not in page.run("return activity.textContent")


def test_a_wrong_label_is_marked_and_quality_leads_to_it(visit, filed):
    teach(filed, class_folders(red=20, blue=20, green=2) | {"red/wrong.png": png("blue", "odd")})
    page = visit(filed, "quality")
    page.says("#confusions", "red taken for blue")
    assert page.text("#accuracy") == f"{filed.get('/diagnose').json()['accuracy']:.0%}"
    page.says("#advice", "Add photos of green")
    page.says("#advice li:first-child", "Check 1 label in red")
    page.click("#advice a")
    page.click("#only-suspects")
    page.lists("#gallery .tile", ["blue?\nwrong.png"])
    page.click("#choose-all")
    page.click("#move")
    page.answer("Move 1 image")
    page.until(lambda: classes(filed)["blue"] == 21)


def test_a_large_gallery_draws_and_fetches_only_what_is_in_sight(visit, start, tiny, tmp_path):
    dots = np.random.default_rng(0).integers(0, 255, (1000, 4, 4, 3), np.uint8)
    Classifier(path := tmp_path / "large.upland", **tiny).learn([*dots], "dots")
    page = visit(start(str(path)), "class/dots")
    page.until(lambda: page.count_pictures("#gallery") > 10)
    assert len(page.all("#gallery .tile")) < 100
    page.find("#gallery").send_keys(Keys.END)
    page.until(lambda: page.count_pictures("#gallery-999") == 1)
    assert page.run("return performance.getEntriesByType('resource').length") < 200


def test_undo_takes_back_only_the_change_that_it_named_and_can_be_redone(visit, taught):
    teach(taught, class_folders(yellow=2))
    teach(taught, class_folders(red=2))  # Only duplicates
    page = visit(taught, "history")
    page.says("#versions", "yellow: new, with 2 images")
    page.click("#undo")
    page.says("#dialog-text", "Learned 2 images of 1 class.\nyellow: new, with 2 images")
    taught.post("/rename", json={"old": "red", "new": "rose"})
    page.answer("Undo")
    page.says("#activity", "is at version 3 (renamed red to rose)")
    page.says("#version", "Version 3")
    for version in (4, 5):
        page.double_click("#undo")
        page.answer("Undo")
        page.says("#version", f"Version {version}")
    assert set(classes(taught)) == {"red", "green", "blue"} and not page.all("dialog")
    page.says("#versions li:first-child", "Took back “learned 2 images of 1 class”")
    assert "version 3 (" not in page.text("#activity")
    for version in (6, 7):
        page.click("#redo")
        page.says("#version", f"Version {version}")
    page.lists("#redo", [])
    assert set(classes(taught)) == {"rose", "green", "blue", "yellow"}


def test_a_version_is_tagged_restored_and_the_rest_erased(visit, taught):
    taught.post("/forget", json={"label": "red"})
    page = visit(taught, "history")
    page.says("#versions", "red: gone, with its 6 images")
    page.click("[aria-label='Tag version 1']")
    page.answer("Tag version 1", "good")
    page.says("#versions .pill", "good")
    page.click("[aria-label='Restore version 1']")
    page.answer("Restore version 1")
    page.says("#version", "Version 3")
    page.click("#prune")
    page.answer("Erase")
    page.lists("#versions .number", ["v3", "v1"])
    assert classes(taught)["red"] == 6


def test_improve_is_followed_and_the_model_exported(visit, start, tiny_presets, tmp_path):
    model, colours = Classifier(tmp_path / "preset.upland", **tiny_presets), ["red", "blue"] * 8
    model.learn([picture(colour, n) for n, colour in enumerate(colours)], colours)
    page = visit(start(str(tmp_path / "preset.upland"), tiny_presets), "quality")
    page.click("#improve")
    page.says("#improve-state", "the model stayed as it was")
    page.says("#improve-log", "What it tried")
    page.click("#export")
    exported = onnx.load(io.BytesIO(page.downloaded("model.onnx")))
    assert {p.key: p.value for p in exported.metadata_props}["classes"] == json.dumps(model.classes)
