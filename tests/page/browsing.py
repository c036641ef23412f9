"""Real browsers, and a page as its user handles it."""

import contextlib
import os
import shutil
import time

import pytest
from selenium import webdriver
from selenium.common import exceptions
from selenium.webdriver import ActionChains

BROWSERS = ("chromium", "firefox")
CHROMIUM_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--disable-dev-shm-usage", "--no-first-run"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE 192.0.2.1",
    *("--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream", "--no-proxy-server"),
]
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "media.navigator.streams.fake": True,
    "media.navigator.permission.disabled": True,
    "browser.download.folderList": 2,
    "browser.download.alwaysOpenPanel": False,
}
WATCH = """() => {
  window.problems = [];
  for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"]) {
    addEventListener(kind, (e) => problems.push(`${e.message ?? e.reason?.stack ?? e.blockedURI}`));
  }
}"""
SHOWN = "return [...document.querySelectorAll(arguments[0])].filter((e) => e.checkVisibility())"
NOT_YET = (
    exceptions.StaleElementReferenceException,
    exceptions.ElementNotInteractableException,
    exceptions.ElementClickInterceptedException,
)


def program(*names):
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not on PATH")
    return path


@contextlib.contextmanager
def launched(name, downloads):
    """With a fake camera. Given the drivers' paths, Selenium downloads nothing."""
    if name == "chromium":
        options = webdriver.ChromeOptions()
        options.binary_location = program("chromium", "chromium-browser", "google-chrome")
        for flag in CHROMIUM_FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(flag)
        saving = {
            "download.default_directory": str(downloads),
            "profile.default_content_setting_values.automatic_downloads": 1,
        }
        options.add_experimental_option("prefs", saving)
        kind, service = webdriver.Chrome, webdriver.ChromeService(program("chromedriver"))
    else:
        options = webdriver.FirefoxOptions()
        options.binary_location = program("firefox-esr", "firefox")
        options.add_argument("--headless")
        for setting in (FIREFOX_PREFERENCES | {"browser.download.dir": str(downloads)}).items():
            options.set_preference(*setting)
        kind, service = webdriver.Firefox, webdriver.FirefoxService(program("geckodriver"))
    options.enable_bidi = options.accept_insecure_certs = True
    with kind(options, service) as driver:
        driver.script.add_preload_script(WATCH)
        yield Page(driver, downloads)


class Page:
    """What is hidden does not count. Every look waits for what it expects."""

    def __init__(self, driver, downloads):
        self.driver, self.downloads, self.run = driver, downloads, driver.execute_script

    def open(self, url, size=(1200, 850)):
        self.close()
        self.driver.browsing_context.set_viewport(
            self.driver.current_window_handle, dict(zip(("width", "height"), size, strict=True))
        )
        self.driver.get(url)
        return self

    def close(self):
        """Fails after a script error, or a breach of the policy such as a request elsewhere."""
        problems = self.run("return window.problems ?? []")
        self.run("location.protocol.startsWith('http') && sessionStorage.clear()")
        self.driver.get("about:blank")
        assert problems == []

    def go(self, view):
        self.run("location.hash = arguments[0]", f"/{view}")

    def reload(self):
        assert self.run("return problems") == []
        self.driver.refresh()

    def until(self, look, seconds=25):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with contextlib.suppress(*NOT_YET):
                if found := look():
                    return found
            time.sleep(0.05)
        pytest.fail(f"It never happened. The page says:\n{self.text('body')}")

    def all(self, selector):
        return self.run(SHOWN, selector)

    def texts(self, selector):
        return self.run(f"{SHOWN}.map((e) => e.innerText.trim())", selector)

    def text(self, selector):
        return "\n".join(self.texts(selector))

    def says(self, selector, words):
        self.until(lambda: words in self.text(selector))

    def lists(self, selector, texts):
        self.until(lambda: self.texts(selector) == texts)

    def count_pictures(self, selector):
        loaded = f"{SHOWN}.filter((e) => e.naturalWidth).length"
        return self.run(loaded, f"{selector} img")

    def is_in_sight(self, selector):
        box = self.run("return arguments[0].getBoundingClientRect()", self.all(selector)[0])
        return box["top"] >= 0 and box["bottom"] <= self.run("return innerHeight")

    def find(self, selector, text=None):
        def look():
            return [e for e in self.all(selector) if e.is_enabled() and text in (None, e.text)]

        return self.until(look)[0]

    def click(self, selector, text=None):
        self.until(lambda: self.find(selector, text).click() is None)

    def double_click(self, selector):
        self.actions().double_click(self.find(selector)).perform()

    def actions(self):
        return ActionChains(self.driver, duration=0)

    def press(self, *keys):
        self.actions().send_keys(*keys).perform()

    def type(self, selector, *keys):
        (field := self.find(selector)).clear()
        field.send_keys(*keys)

    def answer(self, title, text=""):
        """In the dialog, by keyboard."""
        self.says("#dialog-title", title)
        self.press(text + webdriver.Keys.ENTER)

    def choose(self, selector, *paths):
        self.driver.find_element("css selector", selector).send_keys("\n".join(map(str, paths)))

    def drop(self, selector, *paths):
        """As from a file manager, so that folders arrive as folders. Only Chromium can."""
        box, data = self.find(selector).rect, {"files": list(map(str, paths)), "items": []}
        where = {"x": box["x"] + 9, "y": box["y"] + 9, "data": data | {"dragOperationsMask": 1}}
        for kind in ("dragEnter", "dragOver", "drop"):
            self.driver.execute_cdp_cmd("Input.dispatchDragEvent", {"type": kind, **where})

    def downloaded(self, name):
        file = self.downloads / name
        self.until(lambda: [*self.downloads.iterdir()] == [file] and file.stat().st_size)
        data = file.read_bytes()
        file.unlink()
        return data
