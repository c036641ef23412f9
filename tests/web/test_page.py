import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.web.running import TOKEN, class_folders, classes, png, teach
from upland.classifier import Classifier

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
MARKUP = '<img src=x onerror="alert(1)">'

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser"])), None)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture
def visit(browser):
    """Fails on a script error, a breach of the policy, or a request to anywhere else."""
    page, problems = browser.new_page(), []

    def go(client, fragment=f"#token={TOKEN}"):
        home = str(client.base_url)
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Policy" in line.text and problems.append(line.text))
        page.on("request", lambda sent: home not in sent.url and problems.append(sent.url))
        page.goto(f"{home}/{fragment}")
        return page

    yield go
    page.close()
    assert problems == []


def drop(page, selector, *paths):
    """As from a file manager, so that folders arrive as folders."""
    box, session = page.locator(selector).bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        where = {"x": box["x"] + 9, "y": box["y"] + 9}
        session.send("Input.dispatchDragEvent", {"type": kind, "data": data, **where})


def test_dropped_folders_are_taught_and_dropped_photos_recognised(visit, filed, photos):
    page, folder = visit(filed), photos("first", red=6, blue=6)
    (folder / "red" / "broken.png").touch()
    (folder / "blue").rename(folder / 'a "blue" é')
    expect(page.locator("#classes")).to_contain_text("None yet")
    assert TOKEN not in page.url
    drop(page, "#teach-zone", *folder.iterdir())
    expect(page.locator("#activity")).to_contain_text("learned 12 images, 1 skipped")
    expect(page.locator("#activity")).to_contain_text("red/broken.png")
    assert classes(filed) == {"red": 6, 'a "blue" é': 6}
    drop(page, "#try-zone", folder / "red" / "0.png", photos("odd", white=1) / "white" / "0.png")
    expect(page.locator(".answer h3")).to_have_text(["red", "Unknown"])
    expect(page.locator(".answer li")).to_have_count(4)
    expect(page.locator(".answer img").first).to_have_js_property("naturalWidth", 24)


def test_classes_are_corrected_by_keyboard_and_their_names_stay_text(visit, taught):
    page, names = visit(taught), "#classes bdi"
    page.get_by_label("Rename red").press("Enter")
    expect(page.locator("#dialog-input")).to_be_focused()
    page.keyboard.type(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator(names)).to_have_text([MARKUP, "blue", "green"])
    page.get_by_label("Forget green").press("Enter")
    page.keyboard.press("Escape")
    page.get_by_label("Forget blue").press("Enter")
    page.locator("#dialog-ok").press("Enter")
    expect(page.locator(names)).to_have_text([MARKUP, "green"])
    page.locator("#undo").press("Enter")
    expect(page.locator(names)).to_have_text([MARKUP, "blue", "green"])
    expect(page.locator("#versions li").first).to_contain_text("v4")
    expect(page.locator("main img")).to_have_count(0)


def test_the_page_asks_for_the_token_and_for_the_class_of_loose_photos(visit, start, tmp_path):
    page = visit(start(str(tmp_path / "model.upland"), loopback=False), fragment="")
    expect(page.locator("#trouble")).to_contain_text("Enter the token")
    page.set_input_files("#photos", {"name": "1.png", "mimeType": "", "buffer": png("red")})
    for title, typed in [("Class name", "red"), ("Token", "wrong"), ("Token", TOKEN)]:
        expect(page.locator("#dialog-title")).to_have_text(title)
        if typed == TOKEN:
            expect(page.locator("#dialog-error")).to_be_visible()
        page.fill("#dialog-input", typed)
        page.keyboard.press("Enter")
    expect(page.locator("#classes bdi")).to_have_text(["red"])
    expect(page.locator("#trouble")).to_be_hidden()


def test_the_page_follows_the_queue_and_its_failures(visit, start, serve, redis_url, tiny):
    Classifier(redis_url, **tiny)
    client = start(redis_url)
    page = visit(client)
    teach(client, class_folders(red=1), wait=False)
    teach(client, {"bad/empty.png": b""}, wait=False)
    expect(page.locator("#queue")).to_have_text("2 batches waiting")
    expect(page.locator("#unserved")).to_be_visible()
    serve(redis_url)
    expect(page.locator("#failed")).to_contain_text("bad/empty.png")
    expect(page.locator("#queue")).to_have_text("Empty")
    page.get_by_text("Discard").click()
    expect(page.locator("#failed li")).to_have_count(0)
