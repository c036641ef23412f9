import subprocess

import pytest

from tests.making import eventually
from upland.errors import UplandError
from upland.service import programs
from upland.service.supervisor import is_listening
from upland.storage import open_store
from upland.storage.store import Commit


def test_tls_and_a_password_work_in_the_url(tmp_path):
    port = programs.free_port()
    certify = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test"
    subprocess.run(
        [*certify.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True
    )
    flags = f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-cert-file cert --tls-key-file key"
    command = [
        programs.redis_server(),
        *flags.split(),
        "--tls-auth-clients",
        "no",
        "--requirepass",
        "p@ss",
    ]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: is_listening(port))
            place, trust = f"127.0.0.1:{port}/0?model=shop", f"&ssl_ca_certs={tmp_path}/cert"
            store = open_store(f"rediss://:p%40ss@{place}{trust}")
            store.commit(Commit(None, b"1"))
            assert store.head() == b"1"
            for url, cause in [
                (f"rediss://:wrong@{place}{trust}", "password"),
                (f"rediss://:p%40ss@{place}", "certificate"),
            ]:
                with pytest.raises(UplandError, match=cause):
                    open_store(url).head()
        finally:
            server.kill()
