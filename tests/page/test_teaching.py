import shutil
import threading

import pytest
from selenium.webdriver import Keys

from tests.making import picture
from tests.web.running import class_folders, classes, png, teach
from upland.errors import DiskFull, TransientError
from upland.inference.predictor import Snapshot
from upland.web.changes import InFile

PHONE = (360, 640)
HURRY = """const wait = window.setTimeout.bind(window);
window.setTimeout = (then, time) => wait(then, time > 40000 ? 300 : time);"""


def test_dropped_folders_are_taught_and_the_result_names_all_that_was_left_out(
    visit, filed, photos, browser
):
    if browser.driver.name == "firefox":
        pytest.skip("its driver cannot drop files")
    page, folder = visit(filed), photos("first", red=6, blue=6)
    (folder / "red" / "broken.png").touch()
    for number in range(250):
        (folder / "red" / f"{number}.txt").write_text("notes")
    (folder / "blue").rename(folder / 'a "blue" é')
    page.drop("#teach-zone", *folder.iterdir())
    page.says("#taught", 'Learned 12 images. 2 new classes: “a "blue" é”, “red”. 251 files were')
    page.click("#taught summary")
    lines = page.text("#taught .notes").splitlines()
    assert len(lines) == 251 and "red/249.txt: not an image" in lines
    assert classes(filed) == {"red": 6, 'a "blue" é': 6}
    assert "token" not in page.driver.current_url


@pytest.mark.parametrize("is_learned", [True, False])
def test_a_teach_whose_request_fails_is_shown_as_what_became_of_it(
    is_learned, visit, filed, photos, monkeypatch
):
    async def cut_off(*given, submit=InFile.submit):
        if is_learned:
            await submit(*given)
        raise TransientError("the line broke; run `upland up`")

    page = visit(filed)
    with monkeypatch.context() as patch:
        patch.setattr(InFile, "submit", cut_off)
        page.type("#label", "red")
        page.choose("#photos", photos("a", red=1) / "red" / "0.png")
        page.says("#taught", "Learned 1 image" if is_learned else "Nothing was learned")
    if not is_learned:
        assert "upland" not in page.text("#taught")
        page.click("#taught button", "Try again")
        page.lists("#taught .grow", ["Learned 1 image as “red”. New class: “red”."])
    assert classes(filed) == {"red": 1}


def test_failed_teaches_keep_their_files_however_many_there_are(visit, taught, photos, monkeypatch):
    async def full(*_):
        raise DiskFull("the disk is full")

    page, photo = visit(taught), photos("a", red=1) / "red" / "0.png"
    monkeypatch.setattr(InFile, "submit", full)
    for number in range(1, 6):
        page.type("#label", f"class {number}")
        page.choose("#photos", photo)
        page.until(lambda: len(page.all("#taught .holds")) == number)  # noqa: B023


def test_each_answer_has_its_own_picture_whatever_the_name_or_format(
    visit, taught, photos, tmp_path
):
    folder = photos("new", red=1, blue=1, white=1)
    picture("green", "new").save(tiff := tmp_path / "scan.tiff")
    packed = shutil.make_archive(tmp_path / "packed", "zip", folder / "blue")
    (cut := tmp_path / "cut.zip").write_bytes(b"PK\3\4")
    (text := tmp_path / "notes.txt").write_text("notes")
    page = visit(taught)
    page.choose(
        "#query", *(folder / c / "0.png" for c in ("red", "blue", "white")), cut, tiff, text, packed
    )
    page.says("#try-summary", "5 answers from version 1")
    page.until(lambda: page.count_pictures(".answer") == 5)
    shown = page.run("""return [...document.querySelectorAll(".answer")].map((card) => {
      const pixel = new OffscreenCanvas(1, 1).getContext("2d");
      pixel.drawImage(card.querySelector("img"), 0, 0, 1, 1);
      const lit = [...pixel.getImageData(0, 0, 1, 1).data].slice(0, 3).map((v) => +(v > 80));
      return [card.querySelector("h3").textContent, lit.join(""), card.textContent.includes("%")];
    })""")
    assert shown == [
        *(["red", "100", True], ["blue", "001", True], ["Unknown", "111", False]),
        *(["green", "010", True], ["blue", "001", True]),
    ]
    assert {"cut.zip", "notes.txt:"} <= set(page.text("#try-notes").split())


def test_all_files_are_tried_and_no_answer_outlives_its_class(visit, taught, photos):
    page, folder = visit(taught), photos("new", red=15, blue=15)
    page.choose("#query", *folder.glob("*/*"))
    page.lists("#try-summary", ["30 answers from version 1."])
    taught.post("/forget", json={"label": "red"})
    page.says("#try-summary", "The model has changed")
    assert "red" not in page.run("return answers.textContent")
    assert page.run("return answers.querySelectorAll('.answer').length") == 15
    page.choose("#query", folder / "blue" / "0.png")
    page.says("#try-summary", "1 answer from version 2")
    taught.post("/rename", json={"old": "blue", "new": "navy"})
    page.says(".answer", "navy")


def test_an_error_goes_with_its_cause(visit, filed, photos):
    page = visit(filed)
    page.choose("#query", photos("new", red=1) / "red" / "0.png")
    page.says("#try-error", "knows no classes")
    teach(filed, class_folders(red=6, blue=6))
    page.says("#try-summary", "1 answer")
    assert not page.all("#try-error")


def test_a_hung_server_is_given_up(visit, taught, photos, monkeypatch):
    go, predict = threading.Event(), Snapshot.predict
    page = visit(taught)
    monkeypatch.setattr(Snapshot, "predict", lambda *given: go.wait(60) and predict(*given))
    page.run(HURRY)
    page.choose("#query", photos("new", red=1) / "red" / "0.png")
    try:
        page.says("#try-error", "does not answer")
        assert "Looking" not in page.text("#try")
    finally:
        go.set()


def test_why_shows_neighbours_and_evidence_and_corrects_on_the_spot(
    visit, taught, photos, tmp_path
):
    (learned := tmp_path / "learned.png").write_bytes(png("red", 0))
    page = visit(taught)
    picture("red", "new").save(photos("new", red=0) / "red" / "0.jpg")
    packed = shutil.make_archive(tmp_path / "packed", "zip", tmp_path / "new")
    for file, label in [(packed, "rsoe"), (packed, "rose"), (learned, "BLUE")]:
        page.choose("#query", file)
        page.says("#try-summary", "1 answer")
        page.click(".answer button")
        page.until(lambda: page.all(".heat") and page.count_pictures("#why-nearest") >= 9)
        assert "red" in page.texts("#why-nearest a")
        page.type("#why-label", label, Keys.ENTER)
        page.says("#activity li:first-child:not(.busy)", label.lower())
        page.says("#try-summary", f"from version {taught.get('/health').json()['version']}")
    assert classes(taught) == {"red": 5, "green": 6, "blue": 7, "rose": 1}


def test_on_a_phone_the_header_is_short_the_answer_in_sight_and_no_view_too_wide(
    visit, taught, photos
):
    taught.post("/rename", json={"old": "green", "new": "g" * 200})
    page = visit(taught, size=PHONE)
    page.choose("#query", photos("new", red=1) / "red" / "0.png")
    page.until(lambda: page.all(".answer h3") and page.is_in_sight(".answer h3"))
    assert page.find("header").rect["height"] < 60
    for view, sign in {
        **{"teach": ".answer", "review": "#pile-zone", "camera": "#camera-start"},
        **{"classes": ".tile", f"class/{'g' * 200}": "#gallery .tile"},
        **{"quality": "#by-class li", "history": "#versions li"},
    }.items():
        page.go(view)
        page.find(sign)
        assert page.run("const e = document.documentElement; return e.scrollWidth <= e.clientWidth")


def test_the_camera_teaches_while_a_key_or_the_button_is_held_and_then_answers(visit, filed):
    page = visit(filed, "camera", size=PHONE)
    page.click("#camera-start")
    page.click("#hold")
    page.says("#camera-error", "Name the class")
    page.type("#camera-label", "by key", Keys.TAB)
    page.actions().key_down(Keys.SPACE).perform()
    page.until(lambda: page.text("#hold")[0] in "3456789")
    assert classes(filed) == {}
    page.actions().key_up(Keys.SPACE).perform()
    page.says("#filmed", "New class: “by key”")
    page.says("#live", "by key")
    assert page.is_in_sight("#video") and page.is_in_sight("#live h3")
    page.type("#camera-label", "by mouse")
    page.actions().click_and_hold(page.find("#hold")).pause(0.6).release().perform()
    page.says("#filmed", "New class: “by mouse”")
    page.run("window.film = video.srcObject.getTracks()[0]")
    page.click("nav a", "Teach")
    page.until(lambda: page.run("return film.readyState") == "ended")
