import os
import re
import ssl
import subprocess
import sys

import httpx

from tests.web.running import png
from upland.classifier import Classifier
from upland.web import certificate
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


def test_with_tls_it_keeps_one_private_certificate_and_logs_requests(tmp_path, capfd):
    Classifier(path := tmp_path / "model.upland")
    process, shown = launch(f"--model={path}", "--tls")
    with process:
        try:
            trusting = ssl.create_default_context(cafile=(file := certificate.self_signed()))
            trusting.verify_flags &= ~ssl.VERIFY_X509_STRICT
            port = re.search(r"https://127.0.0.1:(\d+)", shown)[1]
            for _ in range(2):  # The first is in the log once the second is answered.
                answer = httpx.get(
                    f"https://localhost:{port}/health", verify=trusting, timeout=60, trust_env=False
                )
            assert answer.is_success and certificate.fingerprint(file) in process.stdout.readline()
        finally:
            process.kill()
    assert file.stat().st_mode & 0o077 == 0
    assert "GET /health 200" in capfd.readouterr().err


def test_a_certificate_without_its_key_is_one_line(upland, tmp_path):
    (file := tmp_path / "server.pem").write_text("no key")
    status, _, said = upland("serve", f"--model={tmp_path / 'm'}", f"--certificate={file}")
    assert status == 2 and "PEM file" in said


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
