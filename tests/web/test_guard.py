import socket

import pytest

from tests.web.running import TOKEN, classes, png
from upland.web import limits


def operations(client):
    paths = client.get("/openapi.json").json()["paths"]
    return [(method, path, about) for path in paths for method, about in paths[path].items()]


def status_of_unfinished(client, head, body=b""):
    """The answer to a request whose body never ends."""
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=20) as connection:
        connection.sendall(f"{head}\r\nHost: localhost\r\n\r\n".encode() + body)
        return int(connection.makefile("rb").readline().split()[1])


@pytest.mark.parametrize("loopback", [True, False])
def test_changes_need_the_token_and_off_loopback_so_does_all_but_the_page(
    loopback, start, tmp_path
):
    client = start(str(tmp_path / "model.upland"), loopback=loopback)
    found = operations(client)
    assert len(found) >= 12
    del client.headers["Authorization"]
    for method, path, about in [*found, ("get", "/openapi.json", {})]:
        is_private = path.startswith(("/images", "/improve", "/diagnose", "/piles", "/export"))
        is_guarded = is_private or (method != "get" and path != "/predict")
        assert ("security" in about) == is_guarded
        for sent in ({}, {"Authorization": f"Bearer {TOKEN}x"}, {"Authorization": b"Bearer \xff"}):
            status = client.request(method, path, headers=sent).status_code
            assert (status == 401) == (is_guarded or not loopback), (method, path)
    assert client.get("/").status_code == client.get("/static/page.js").status_code == 200
    assert client.get("/static/%2e%2e/app.py").status_code == 404


def test_the_token_and_the_size_are_checked_before_the_body_ends(filed, monkeypatch):
    assert status_of_unfinished(filed, "POST /batches HTTP/1.1\r\nContent-Length: 9") == 401
    assert status_of_unfinished(filed, f"POST /predict HTTP/1.1\r\nContent-Length: {2**40}") == 413
    monkeypatch.setitem(limits.MAX_BODY_BYTES, "/predict", 8)
    chunked = "POST /predict HTTP/1.1\r\nTransfer-Encoding: chunked"
    assert status_of_unfinished(filed, chunked, b"9\r\n123456789\r\n") == 413


def test_another_site_is_refused_even_with_the_token(filed):
    port = filed.base_url.port
    rebound = f"localhost.shop.example:{port}"
    for headers in [
        {"Origin": "https://shop.example"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": rebound, "Origin": f"http://{rebound}", "Sec-Fetch-Site": "same-origin"},
        {"Host": "["},
    ]:
        assert filed.get("/classes", headers=headers).status_code == 403
        answer = filed.post("/batches?label=red", content=png("red"), headers=headers)
        assert answer.status_code == 403 and "access-control-allow-origin" not in answer.headers
    assert classes(filed) == {}
    for host in (f"localhost:{port}", f"[::1]:{port}"):
        assert filed.get("/classes", headers={"Host": host, "Origin": f"http://{host}"}).is_success
    assert filed.get("/", headers={"Sec-Fetch-Site": "cross-site"}).is_success


def test_off_loopback_the_server_may_have_any_name(start, tmp_path):
    client = start(str(tmp_path / "model.upland"), loopback=False)
    assert client.get("/health", headers={"Host": "upland.example"}).is_success
    assert client.get("/health", headers={"Origin": "http://shop.example"}).status_code == 403


def test_every_answer_has_the_policy_and_no_viewer_is_served(filed):
    for path, status in {"/": 200, "/status": 200, "/docs": 404, "/redoc": 404}.items():
        answer = filed.get(path)
        policy = answer.headers["content-security-policy"]
        assert answer.status_code == status
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
