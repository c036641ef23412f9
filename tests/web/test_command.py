import os
import re
import subprocess
import sys

import httpx

from tests.web.running import png
from upland.classifier import Classifier
from upland.web.listener import listen

SERVE = [sys.executable, "-m", "upland", "serve"]


def launch(*flags, token=""):
    environment = os.environ | {"UPLAND_TOKEN": token}
    process = subprocess.Popen(
        [*SERVE, "--port=0", *flags], env=environment, stdout=subprocess.PIPE, text=True
    )
    return process, "".join(process.stdout.readline() for _ in range(3))


def test_serve_shows_a_link_whose_token_teaches_a_new_model(tmp_path, tiny_backbone):
    path = tmp_path / "new.upland"
    process, shown = launch(f"--model={path}", f"--backbone={tiny_backbone}", "--size=32")
    with process:
        try:
            url, token = re.search(r"(http://127.0.0.1:\d+)/#token=(\S+)", shown).groups()
            assert len(token) >= 32
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                assert client.post("/token").status_code == 401
                client.headers["Authorization"] = f"Bearer {token}"
                assert client.post("/batches?label=red", content=png("red")).status_code == 202
        finally:
            process.kill()
    status = Classifier.open(path).status()
    assert (status.classes, status.settings.size) == ({"red": 1}, 32)


def test_a_given_token_is_not_shown(tmp_path):
    Classifier(path := tmp_path / "model.upland")
    process, shown = launch(f"--model={path}", token="hunter2")
    with process:
        process.kill()
    assert "from UPLAND_TOKEN" in shown and "hunter2" not in shown


def test_a_taken_port_is_one_line(tmp_path):
    with listen("127.0.0.1", 0) as taken:
        port = taken.getsockname()[1]
        command = [*SERVE, f"--model={tmp_path / 'new.upland'}", f"--port={port}"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and f"port {port}" in line


def test_the_command_line_loads_no_fastapi_and_the_server_no_torch():
    script = (
        "import sys, upland.cli; assert 'fastapi' not in sys.modules; "
        "import upland.web.app; assert not {'torch', 'redis'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
