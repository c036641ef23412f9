"""`upland serve` as another program sees it."""

import contextlib
import http.client
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from upland.images import Item
from upland.service.folder import TOKEN_VARIABLE

BOUNDARY = os.urandom(16).hex()


@dataclass(frozen=True)
class Client:
    """Makes a new connection for each request, as curl would."""

    url: str
    token: str
    pid: int = 0

    def send(
        self, path: str, body: bytes | None = None, kind: str = "image/jpeg", method: str = ""
    ) -> tuple[int, bytes]:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        address = self.url.removeprefix("http://")
        with contextlib.closing(http.client.HTTPConnection(address)) as server:
            server.request(method or ("GET" if body is None else "POST"), path, body, headers)
            response = server.getresponse()
            return response.status, response.read()

    def request(
        self, path: str, body: bytes | None = None, kind: str = "image/jpeg", method: str = ""
    ) -> Any:
        status, answer = self.send(path, body, kind, method)
        assert status in (200, 202), answer
        return json.loads(answer)

    def post(self, path: str, **values: object) -> Any:
        return self.request(path, json.dumps(values).encode(), "application/json")

    def upload(self, path: str, items: Iterable[Item], method: str = "") -> Any:
        """Each image goes in the folder of its label."""
        parts = []
        for number, item in enumerate(items):
            disposition = f'form-data; name="files"; filename="{item.label}/{number}.jpg"'
            head = f"--{BOUNDARY}\r\nContent-Disposition: {disposition}\r\n\r\n"
            parts += [head.encode(), item.read(), b"\r\n"]
        body = b"".join([*parts, f"--{BOUNDARY}--\r\n".encode()])
        return self.request(path, body, f"multipart/form-data; boundary={BOUNDARY}", method)


@contextlib.contextmanager
def served(model: Path | str, *flags: str, checkout: Path | None = None) -> Iterator[Client]:
    """By this release, or by the one in `checkout`."""
    command = [sys.executable, "-m", "upland", "serve", f"--model={model}", "--port=0", *flags]
    command += [] if checkout else ["--no-access-log"]
    environment = os.environ | {TOKEN_VARIABLE: ""}
    with subprocess.Popen(
        command, cwd=checkout, env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout
            link = next(line for line in server.stdout if line.startswith("Page")).split()[1]
            url, token = link.split("/#token=")
            yield Client(url, token, server.pid)
        finally:
            server.terminate()
