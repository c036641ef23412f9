"""The real command on an address that is not loopback, in a network namespace with no way out."""

import os
import re
import subprocess
import sys

import pytest

from tests.page.browsing import program
from tests.web.test_command import launch

ADDRESS, INSIDE = "192.0.2.1", "UPLAND_TEST_IN_NAMESPACE"


def test_the_page_works_from_another_address():
    """Runs the test below."""
    prepare = f'ip link set lo up && ip address add {ADDRESS}/32 dev lo && exec "$@"'
    isolated = [program("unshare"), "--net", *["--map-root-user"] * (os.geteuid() != 0)]
    if subprocess.run([*isolated, program("ip"), "link"], capture_output=True).returncode:
        pytest.skip("this machine allows no network namespaces")
    tests = [sys.executable, "-m", "pytest", __file__, "-k", "only_with_tls and chromium"]
    done = subprocess.run(
        [*isolated, "sh", "-c", prepare, "sh", *tests],
        env=os.environ | {INSIDE: "1"},
        capture_output=True,
        text=True,
    )
    assert "1 passed" in done.stdout, done.stdout


if INSIDE in os.environ:

    def test_all_needs_the_token_and_the_camera_is_live_only_with_tls(
        browser, tiny_backbone, photos, tmp_path
    ):
        flags = [f"--model={tmp_path / 'm'}", f"--backbone={tiny_backbone}", "--size=32"]
        for tls in ([], ["--tls"]):
            process, shown = launch(*flags, f"--host={ADDRESS}", *tls)
            with process:
                try:
                    link = re.search(r"http\S+", shown)[0]
                    page = browser.open(link.replace("#token=", "#/camera/"))
                    page.says("#trouble", "Enter the token")
                    page.click("#unlock")
                    page.answer("Token", link)
                    page.lists("#trouble", [])
                    page.type("#camera-label", "red")
                    if tls:
                        page.click("#camera-start")
                        page.says("#live", "red")
                    else:
                        page.says("#camera-insecure", "HTTPS")
                        page.choose("#camera-photo", photos("a", red=1) / "red" / "0.png")
                        page.says("#filmed", "Learned 1 image")
                    page.close()
                finally:
                    process.kill()
