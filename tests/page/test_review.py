import io
import shutil
import time
import zipfile

from selenium.webdriver import Keys

from tests.web.running import classes

CURRENT = ".group[aria-current=true]"


def colours(page, selector):
    return [
        name.get_attribute("title").split("::")[1].split("/")[0]
        for name in page.all(f"{selector} .thumbnail")
    ]


def test_a_pile_is_labelled_by_keyboard_outlasts_a_reload_and_comes_back_sorted(
    visit, taught, photos, tmp_path
):
    pile = shutil.make_archive(tmp_path / "pile", "zip", photos("pile", red=9, yellow=9, black=9))
    page = visit(taught, "review")
    page.choose("#pile-photos", pile)
    page.until(lambda: page.count_pictures(".group") == len(page.all(".thumbnail")) > 2)
    asked = page.texts(".group h3")
    page.reload()
    page.lists(".group h3", asked)
    while (
        page.until(lambda: page.all(CURRENT) or "Nothing is left" in page.text("#pile")) is not True
    ):
        time.sleep(0.5)  # A guess that has just changed takes no Enter.
        (colour,), before = set(colours(page, CURRENT)), page.text("#pile-counts").split()[0]
        if page.text(f"{CURRENT} bdi") == colour:
            page.press(Keys.ENTER)
        else:
            page.press("c")
            page.answer("Class name", colour)
        page.until(lambda: page.text("#pile-counts").split()[0] != before)  # noqa: B023
    assert classes(taught).keys() == {"red", "green", "blue", "yellow", "black"}
    page.click("#pile-download")
    names = zipfile.ZipFile(io.BytesIO(page.downloaded("sorted.zip"))).namelist()
    assert len([name for name in names if name.endswith(".png")]) == 27
    assert {"red", "yellow", "black"} <= {name.split("/")[0] for name in names}
    page.click("#pile-discard")
    page.answer("Discard “pile.zip”")
    page.find("#pile-zone")
    assert taught.get("/piles").json() == {"piles": []}
