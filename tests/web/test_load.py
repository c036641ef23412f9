"""Clients that are many, silent or gone, and disks that are full."""

import contextlib
import resource
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.making import eventually
from tests.web.running import TOKEN, class_folders, classes, form, png, teach
from upland.backbones import encoder
from upland.inference.predictor import Snapshot
from upland.web import limits


def begun(client, path, body=b"", length=None, kind="image/png"):
    """A connection on which a request has been sent, as far as `body` goes."""
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n"
    head += f"Content-Type: {kind}\r\nContent-Length: {length or len(body)}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def figure(client, name, **labels):
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def test_uploads_share_a_bounded_memory_and_predictions_a_bounded_disk(
    start, tmp_path, monkeypatch
):
    monkeypatch.setattr(limits, "ALL_MEMORY_BYTES", 25_000)
    monkeypatch.setattr(limits, "ALL_PREDICTION_BYTES", 55_000)
    teach(client := start(str(tmp_path / "model.upland")), class_folders(red=2))
    padded = png("red").ljust(10_000, b"\0")

    def held(place):
        return figure(client, "upland_http_upload_bytes", place=place)

    with contextlib.ExitStack() as open_ones:
        slow = [
            open_ones.enter_context(begun(client, "/predict", padded, 10_001)) for _ in range(5)
        ]
        eventually(lambda: held("predictions") == 50_000)
        assert held("memory") == 20_000
        refused = client.post("/predict", content=padded)
        assert refused.status_code == 503 and "retry-after" in refused.headers
        for connection in slow:
            connection.sendall(b"\0")
            assert b" 200 " in connection.recv(20)
    eventually(lambda: held("predictions") == held("memory") == 0)


def test_silent_uploads_hold_up_no_batch_and_are_ended(filed, monkeypatch):
    with contextlib.ExitStack() as open_ones:
        for _ in range(2 * limits.MAX_BACKLOG):
            open_ones.enter_context(begun(filed, "/batches?label=x", bytes(600), 9999))
        eventually(lambda: figure(filed, "upland_http_upload_bytes") == 1200 * limits.MAX_BACKLOG)
        assert teach(filed, class_folders(red=1)).status_code == 200
        monkeypatch.setattr(limits, "MAX_REQUESTS", 2 * limits.MAX_BACKLOG)
        assert filed.post("/token").status_code == 503
    eventually(lambda: filed.post("/token").status_code == 204)
    monkeypatch.setattr(limits, "SILENT_SECONDS", 0.2)
    with begun(filed, "/batches?label=x", bytes(600), 9999) as silent:
        assert b" 408 " in silent.makefile("rb").read()[:20]


@pytest.mark.parametrize("path", ["/predict", "/sort", "/batches?label=new"])
def test_work_ends_once_its_client_has_gone(path, taught, monkeypatch):
    eventually(lambda: taught.get("/health").json()["ready"])
    inside, go, passed, stack = threading.Event(), threading.Event(), [], encoder.stack

    def held(images, *rest):
        passed.extend(images)
        inside.set()
        return stack(images, *rest) if go.wait(60) else None

    monkeypatch.setattr(encoder, "stack", held)
    files = {f"{n}.png": png("yellow", f"{path}{n}") for n in range(200)}
    request = taught.build_request("POST", path, files=form(files))
    with begun(taught, path, request.read(), kind=request.headers["content-type"]):
        assert inside.wait(60)
    threading.Timer(0.5, go.set).start()
    eventually(lambda: figure(taught, "upland_http_requests_total", status="499"))
    assert len(passed) < len(files) and "new" not in classes(taught)
    assert taught.post("/predict", content=png("red")).is_success


def test_a_prediction_that_shares_a_pass_with_a_gone_one_is_answered(taught, monkeypatch):
    go, predict, passes = threading.Event(), Snapshot.predict, []
    eventually(lambda: taught.get("/health").json()["ready"])
    monkeypatch.setattr(
        Snapshot, "predict", lambda *a: passes.append(1) or (go.wait(60) and predict(*a))
    )
    with ThreadPoolExecutor() as threads:
        with begun(taught, "/predict", png("red")):
            eventually(lambda: passes)
            with begun(taught, "/predict", png("green")):
                answer = threads.submit(taught.post, "/predict", content=png("blue"))
                size = sum(len(png(colour)) for colour in ("red", "green", "blue"))
                eventually(lambda: figure(taught, "upland_http_upload_bytes") == 2 * size)
        eventually(lambda: figure(taught, "upland_http_requests_total", status="499"))
        go.set()
    assert answer.result().json()["predictions"][0]["label"] == "blue"


@pytest.mark.parametrize("length", [5000, 70_000, 3_000_000])
@pytest.mark.parametrize("header", ["X-Note: {}", 'Content-Type: a; b="{}"'])
def test_an_overlong_part_header_is_too_large(header, length, filed):
    head = f'--b\r\nContent-Disposition: form-data; name="f"; filename="a"\r\n{header}\r\n\r\n'
    body = head.format("x" * length).encode() + png("red") + b"\r\n--b--\r\n"
    kind = {"Content-Type": "multipart/form-data; boundary=b"}
    assert filed.post("/batches?label=red", content=body, headers=kind).status_code == 413


def test_a_model_file_that_cannot_grow_is_a_507(taught, tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    files = {f"yellow/{n}.png": png("yellow", n) for n in range(300)}
    resource.setrlimit(
        resource.RLIMIT_FSIZE, ((tmp_path / "model.upland").stat().st_size, before[1])
    )
    try:
        answer = teach(taught, files)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert answer.status_code == 507 and "yellow" not in classes(taught)
    assert teach(taught, files).status_code == 200


@pytest.mark.parametrize(
    ("error", "status"),
    [(MemoryError(), 503), (OSError(28, "full"), 507), (KeyError("secret"), 500)],
)
def test_an_unforeseen_error_is_json_too(error, status, taught, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(Snapshot, "predict", fail)
    answer = taught.post("/predict", content=png("red"))
    assert answer.status_code == status and "secret" not in answer.json()["detail"]


def test_predictions_leave_a_line_and_figures_but_no_names(taught, caplog):
    caplog.set_level("INFO", "upland.access")
    files = {"a.png": png("red", 1), "b.png": png("white"), "secret.png": b""}
    taught.post("/predict?name=secret", files=form(files))
    taught.get("/status")
    taught.get("/no%0Aline")
    eventually(lambda: "404" in caplog.text)
    first, second = [r.getMessage() for r in caplog.records if "/batches" not in r.getMessage()]
    assert first.startswith("127.0.0.1 POST /predict 200 ")
    assert first.endswith("ms version=1 known=1 unknown=1 skipped=1")
    assert second.startswith("127.0.0.1 GET /no%0Aline 404")
    assert figure(taught, "upland_predictions_total", outcome="unknown") == 1
    assert figure(taught, "upland_http_request_seconds_count", route="/predict") == 1
    assert "secret" not in caplog.text + taught.get("/metrics").text
