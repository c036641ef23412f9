"""The page of `upland up`, while things go wrong behind it."""

import os
import signal

import httpx
import pytest

from tests.page.browsing import launched
from tests.web.running import png
from upland.service import processes
from upland.storage.redis_store import RedisStore
from upland.streaming.queue import MAX_ENTRIES, Queue


@pytest.fixture(scope="module")
def service(services):
    return services("--port", 0).up()


@pytest.fixture(scope="module")
def page(service, tmp_path_factory):
    token = (service.folder.path / "http-token").read_text()
    with launched("chromium", tmp_path_factory.mktemp("downloads")) as browser:
        yield browser.open(f"{service.folder.plan().http}/#token={token}")
        browser.close()


@pytest.fixture
def teach(page, photos):
    def choose(colour, label=None):
        page.type("#label", label or colour)
        page.choose("#photos", *(photos(f"for {label}", **{colour: 3}) / colour).iterdir())

    return choose


def send(service, path, **request):
    token = (service.folder.path / "http-token").read_text()
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.post(
        service.folder.plan().http + path, headers=headers, trust_env=False, timeout=60, **request
    )


def test_a_failed_batch_is_retried_with_its_result_or_discarded_once(service, page, teach):
    teach("red")
    page.until(lambda: "New class: “red”" in page.text("#taught"), seconds=120)
    send(service, "/batches?label=Red", content=png("red", "other"))
    page.says("#failed", "only in case")
    send(service, "/rename", json={"old": "red", "new": "rose"})
    page.click("#failed button", "Retry")
    page.says("#activity", "New class: “Red”")
    send(service, "/batches?label=bad&name=empty.png", content=b"not a picture")
    page.says("#failed", "empty.png")
    page.double_click("#failed [aria-label^=Discard]")
    page.says("#activity", "Discarded")
    assert not page.all("#failed li, #activity .bad")


def test_a_full_queue_and_a_redis_outage_are_told_and_lose_nothing(service, page, teach):
    (supervisor,) = (
        p
        for p in processes.running(service.folder, "supervisor")
        if p.pid == os.getsid(p.pid) and "supervisor" in " ".join(p.cmdline())
    )
    queue = Queue(RedisStore(service.url))
    supervisor.send_signal(signal.SIGSTOP)  # Or it would mend each fault at once.
    try:
        processes.end(service.folder, "ray")
        queue.mark_served(False)
        page.find("#unserved")
        teach("green")
        page.says("#taught", "waiting for the service")
        for number in range(MAX_ENTRIES):
            send(service, "/batches?label=black", content=png("black", number))
        teach("blue")
        page.says("#taught .bad", "its queue has no room")
        processes.end(service.folder, "redis")
        page.says("#trouble", "out of reach")
        page.says("#taught .busy", "waiting for the server")
        assert "upland up" not in page.text("body")
    finally:
        supervisor.send_signal(signal.SIGCONT)
    page.until(lambda: "New class: “green”" in page.text("#taught"), seconds=180)
    assert not page.all("#trouble")
    page.click("#taught button", "Try again")
    page.says("#taught", "New class: “blue”")
