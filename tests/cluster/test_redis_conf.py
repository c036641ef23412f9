"""A real Redis, started from cluster/redis.conf by the Compose file's own command."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import redis
import yaml

from tests.making import eventually
from upland import Classifier
from upland.service.programs import free_port

CLUSTER = Path(__file__).parents[2] / "cluster"
PASSWORD = "made-for-this-test"

pytestmark = pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")


@contextlib.contextmanager
def running(folder):
    """Gives the URL, and ends with SIGKILL."""
    port = free_port()
    services = yaml.safe_load((CLUSTER / "compose.yaml").read_text())["services"]
    script = services["redis"]["command"][-1].replace("$$", "$")
    script = script.replace("/etc/upland/redis.conf", '"$CONF"')
    script = script.replace("bind 0.0.0.0", f"port {port}")
    assert "bind" not in script, "a test listens on loopback only"
    variables = {"REDISCLI_AUTH": PASSWORD, "CONF": str(CLUSTER / "redis.conf")}
    server = subprocess.Popen(["sh", "-c", script], cwd=folder, env=os.environ | variables)
    url = f"redis://:{PASSWORD}@127.0.0.1:{port}/0"

    def answers():
        assert server.poll() is None, "Redis refused its configuration"
        with contextlib.suppress(redis.ConnectionError), redis.from_url(url) as client:
            return client.ping()

    try:
        eventually(answers)
        yield url
    finally:
        server.kill()
        server.wait()


def test_it_needs_the_password_syncs_every_write_and_never_evicts(tmp_path):
    with running(tmp_path) as url:
        with pytest.raises(redis.AuthenticationError):
            redis.from_url(url.replace(f":{PASSWORD}@", "")).ping()
        settings = redis.from_url(url, decode_responses=True).config_get()
    assert settings["bind"] == "127.0.0.1"
    assert (settings["appendonly"], settings["appendfsync"]) == ("yes", "always")
    assert settings["maxmemory-policy"] == "noeviction"


def test_a_model_outlives_a_killed_redis(tmp_path, tiny, photos):
    with running(tmp_path) as url:
        Classifier(url, **tiny).learn(photos("first", red=2, blue=2))
    with running(tmp_path) as url:
        assert sorted(Classifier.open(url).classes) == ["blue", "red"]
