import io
import shutil
import threading
import time
import zipfile

import pytest
from selenium.webdriver import Keys

from tests.web.running import classes
from upland.curation import similarity
from upland.curation.review import Review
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
        (pile,) = taught.get("/piles").json()["piles"]
        groups = taught.get(path := f"/piles/{pile['pile']}").json()["groups"]
        one = next(i["id"] for group in groups for i in group["images"] if "yellow" in i["path"])
        taught.post(f"{path}/labels", json={"images": [one], "label": "lemon"})
        page.lists(".group:has([title*=yellow]) h3", ["lemon 7"])
        assert "lemon" not in classes(taught)
    finally:
        go.set()
    page.until(lambda: classes(taught).get("lemon") == 1)


def test_groups_that_are_done_stay_away_however_slow_the_answers(reviewing, monkeypatch):
    page, label = reviewing, Review.label
    monkeypatch.setattr(Review, "label", lambda *given: time.sleep(0.6) or label(*given))
    counts = [len(page.all(".thumbnail"))]
    page.press("ss")
    for _ in range(25):
        counts.append(len(page.all(".thumbnail")))
        time.sleep(0.1)
        if len(counts) == 7:
            page.press("s")
    assert counts == sorted(counts, reverse=True) and counts[-1] < counts[1] < counts[0]


def test_a_button_keeps_the_focus_while_another_group_changes(reviewing, taught):
    page, (pile,) = reviewing, taught.get("/piles").json()["piles"]
    page.run("arguments[0].focus()", page.find(".group:has([title*=red]) [aria-label^=Skip]"))
    groups = taught.get(path := f"/piles/{pile['pile']}").json()["groups"]
    other = next(group["images"][0]["id"] for group in groups if group["label"] is None)
    taught.post(f"{path}/labels", json={"images": [other], "label": None})
    page.until(lambda: len(page.all(".thumbnail")) == 23)
    assert page.driver.switch_to.active_element.text == "Skip"


def test_a_photo_that_is_taken_out_is_not_taught_and_loses_its_guess(reviewing, taught):
    page, red = reviewing, ".group:has([title*=red])"
    page.click(f"{red} .thumbnail")
    time.sleep(0.5)
    page.press(Keys.ENTER)
    page.until(lambda: classes(taught)["red"] == 13)
    page.lists(f"{red} h3", ["What is this? 1"])
