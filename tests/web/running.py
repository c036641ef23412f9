"""The real server on a thread, and requests for it."""

import contextlib
import io
import threading

import httpx

from tests.making import eventually, picture
from upland.web.app import create_server
from upland.web.guard import Access
from upland.web.listener import listen, url_of

TOKEN = "the-token"


@contextlib.contextmanager
def running(model, *, loopback=True, served=None):
    """Gives a client that has the token. Whatever `loopback` says, it listens on 127.0.0.1."""
    server = create_server(model, Access(TOKEN, loopback), served)
    with listen("127.0.0.1", 0) as listener:
        url, headers = url_of(listener), {"Authorization": f"Bearer {TOKEN}"}
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            eventually(lambda: server.started)
            with httpx.Client(
                base_url=url, headers=headers, timeout=60, trust_env=False, verify=False
            ) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def png(colour, seed=0):
    picture(colour, seed).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def form(files):
    return [("files", named) for named in files.items()]


def class_folders(**counts):
    return {f"{c}/{n}.png": png(c, n) for c, count in counts.items() for n in range(count)}


def teach(client, files, **parameters):
    return client.post("/batches", files=form(files), params={"wait": True, **parameters})


def classes(client):
    return client.get("/classes").json()["classes"]
