import json

import pytest

from tests.web.running import TOKEN, class_folders, classes, teach


@pytest.fixture
def closed(start, tmp_path):
    client = start(str(tmp_path / "model.upland"), loopback=False)
    teach(client, class_folders(red=6, blue=6))
    return client


def test_a_wrong_link_says_so_and_a_right_one_closes_the_question(visit, taught):
    page = visit(taught, token="wrong")
    page.says("#wrong-link", "not this server")
    page.click("nav a", "Classes")
    page.says("#dialog-title", "Token")
    page.run("location.hash = arguments[0]", f"token={TOKEN}")
    page.until(lambda: page.count_pictures("#class-grid") == 3)
    assert not page.all("dialog, #wrong-link, #unlock")
    assert page.driver.current_url.endswith("/#/classes")


def test_the_class_name_outlasts_the_question_which_takes_a_whole_link(visit, closed, photos):
    page, photo = visit(closed, token=None), photos("new", green=1) / "green" / "0.png"
    page.says("#trouble", "Enter the token")
    page.type("#label", "green")
    page.choose("#photos", photo)
    page.answer("Token", "wrong")
    page.says("#dialog-error", "not this server")
    page.click("#dialog-cancel")
    page.until(lambda: page.find("#label").get_property("value") == "green")
    page.choose("#photos", photo)
    page.answer("Token", f"{closed.base_url}/#token={TOKEN}")
    page.says("#taught", "Learned 1 image")
    assert classes(closed)["green"] == 1 and not page.all("#trouble, #taught .bad")


def test_off_loopback_trying_asks_for_the_token_and_the_api_link_works(visit, closed, photos):
    page = visit(closed, token=None)
    page.choose("#query", photos("new", red=1) / "red" / "0.png")
    page.answer("Token", TOKEN)
    page.says(".answer", "red")
    page.click("#openapi")
    assert "/predict" in json.loads(page.downloaded("openapi.json"))["paths"]
