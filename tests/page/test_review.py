import io
import shutil
import threading
import time
import zipfile

import pytest
from selenium.webdriver import Keys

from tests.web.running import classes
from upland.curation import similarity
from upland.training import embedded

CURRENT = ".group[aria-current=true]"


@pytest.fixture
def reviewing(visit, taught, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(similarity, "TWIN_SHARE", 0)  # Squares of one colour are all near twins.
    pile = shutil.make_archive(tmp_path / "pile", "zip", photos("pile", red=8, yellow=8, black=8))
    page = visit(taught, "review")
    page.choose("#pile-photos", pile)
    page.until(lambda: page.count_pictures(".group") == 24)
    return page


def colour_of(thumbnail):
    return thumbnail.get_attribute("title").split("::")[1].split("/")[0]


def test_a_pile_is_labelled_by_keyboard_outlasts_a_reload_and_comes_back_sorted(reviewing, taught):
    page, asked, keys = reviewing, reviewing.texts(".group h3"), set()
    page.reload()
    page.lists(".group h3", asked)
    while (before := page.text("#pile-counts").split()[0]) != "24":
        page.until(lambda: "learning" not in page.text("#pile-counts"))
        time.sleep(0.5)  # A guess that has just changed takes no Enter.
        (colour,) = set(map(colour_of, page.all(f"{CURRENT} .thumbnail")))
        keys.add(key := Keys.ENTER if page.text(f"{CURRENT} bdi") == colour else "c")
        page.press(key)
        if key == "c":
            page.answer("Class name", colour)
        page.until(lambda: page.text("#pile-counts").split()[0] != before)
    page.says("#pile-note", "Nothing is left")
    assert classes(taught) == {"red": 14, "green": 6, "blue": 6, "yellow": 8, "black": 8}
    assert len(keys) == 2
    page.click("#pile-download")
    names = zipfile.ZipFile(io.BytesIO(page.downloaded("sorted.zip"))).namelist()
    assert sorted(names) == [f"{c}/{n}.png" for c in ("black", "red", "yellow") for n in range(8)]
    page.click("#pile-discard")
    page.answer("Discard “pile.zip”")
    page.find("#pile-zone")
    assert taught.get("/piles").json() == {"piles": []}


def test_the_guesses_follow_a_label_before_the_model_has_learned_it(reviewing, taught, monkeypatch):
    page, go, learn = reviewing, threading.Event(), embedded.learn
    monkeypatch.setattr(embedded, "learn", lambda *given: go.wait(60) and learn(*given))
    try:
        group = page.find(".group:has([title*=yellow])")
        _, *others = group.find_elements("css selector", ".thumbnail")
        for thumbnail in others:
            thumbnail.click()
        page.press("c")
        page.answer("Class name", "lemon")
        page.lists(".group:has([title*=yellow]) h3", ["lemon 7"])
        assert "lemon" not in classes(taught)
    finally:
        go.set()
    page.until(lambda: classes(taught).get("lemon") == 1)
