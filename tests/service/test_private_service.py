"""One real Ray and Redis, brought up once. The tests run in order, and the last takes it down."""

import ipaddress
import json
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from tests.making import eventually, grating, picture
from upland import Classifier, UplandError
from upland.service import processes, programs
from upland.service.folder import Folder

COLOURS = "red blue green yellow purple orange teal pink brown gray navy lime".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def service(services):
    return services().up()


def test_the_service_and_the_embedded_path_agree(service, tiny, photos, tmp_path, monkeypatch):
    monkeypatch.setenv("UPLAND_CACHE", str(tmp_path / "a cache that the service does not share"))
    embedded = Classifier(tmp_path / "m", **tiny)
    for version, folder in enumerate([photos("a", red=140, blue=140), photos("b", green=4)], 1):
        receipt = json.loads(
            service.upland("publish", folder, "--model", service.url, "--wait", "--json")
        )
        assert (receipt["version"], receipt["learned"]) == (version, embedded.learn(folder).learned)
    assert len(list(service.folder.path.glob("images/*/" + "?" * 32))) == 284
    probes = [picture(colour, 0) for colour in COLOURS]
    for ours, theirs in zip(
        Classifier(service.url).predict(probes), embedded.predict(probes), strict=True
    ):
        assert (ours.label, ours.probability) == (
            theirs.label,
            pytest.approx(theirs.probability, abs=1e-3),
        )


def test_everything_stays_on_loopback_and_needs_the_token(service):
    ends = [
        end.ip
        for process in processes.running(service.folder)
        for connection in process.net_connections("inet")
        for end in filter(None, (connection.laddr, connection.raddr))
    ]
    assert len(ends) > 10
    assert [
        ip for ip in ends if not ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback
    ] == []
    assert httpx.get(f"{service.printed['dashboard']}/api/jobs/").status_code == 401
    assert httpx.get(f"{service.printed['http']}/health").status_code == 200
    with Classifier(service.url).repository.store.client() as client:
        assert client.config_get("appendonly", "appendfsync", "port") == {
            "appendonly": "yes",
            "appendfsync": "always",
            "port": "0",
        }


def test_up_again_changes_nothing(service):
    (supervisor,), printed = processes.running(service.folder, "supervisor"), service.printed
    assert service.up().printed == printed
    assert processes.running(service.folder, "supervisor") == [supervisor]


def test_prometheus_scrapes_the_coordinators_figures(service, tmp_path):
    if not shutil.which("prometheus"):
        pytest.skip("prometheus is not installed")
    config = (
        (Path(__file__).parents[2] / "cluster/prometheus.yml")
        .read_text()
        .replace("/tmp/ray", f"{service.folder.sockets}/ray")
        .replace("/run/secrets/ray_token", service.printed["dashboard_token_file"])
        .replace("scrape_interval: 10s", "scrape_interval: 1s")
    )
    (tmp_path / "config.yml").write_text(config)
    address = f"127.0.0.1:{programs.free_port()}"
    command = ["prometheus", "--config.file=config.yml", f"--web.listen-address={address}"]

    def values(query):
        try:
            found = httpx.get(f"http://{address}/api/v1/query", params={"query": query}).json()
        except httpx.TransportError, ValueError:
            return []
        return [float(series["value"][1]) for series in found["data"]["result"]]

    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as prometheus:
        try:
            eventually(lambda: values('ray_upland_version{model="default"}') == [2])
            eventually(lambda: values("ray_upland_images_extracted_total") == [284])
            assert values("ray_upland_classes") == [3]
            assert len(values("ray_upland_step_seconds")) == 3
        finally:
            prometheus.kill()


def test_the_job_runs_as_submitted_and_leaves_the_users_model_alone(
    service, tiny_backbone, photos, tmp_path
):
    photos("data/train", **dict.fromkeys(COLOURS, 8))
    photos("data/test", **dict.fromkeys(COLOURS, 2))
    flags = f"--data {tmp_path}/data --out {tmp_path}/out --backbone {tiny_backbone} --size 32"
    said = service.shell(f"ray job submit -- jobs/cifar100.py {flags}")
    runs = json.loads((tmp_path / "out/results.json").read_text())["runs"]
    assert {name: len(run["steps"]) for name, run in runs.items()} == {
        "hiland-ias": 2,
        "hiland": 2,
        "analytic": 2,
    }
    assert min(run["final_accuracy"] for run in runs.values()) > 0.7
    assert "12 classes" in said
    assert (tmp_path / "out/accuracy.png").read_bytes().startswith(b"\x89PNG")
    with Classifier(service.url).repository.store.client() as client:
        assert client.keys("*job-*") == []
    assert Classifier(service.url).status().version == 2


def test_candidates_on_ray_match_local_ones_and_a_dead_one_loses(service, tmp_path):
    (tmp_path / "driver.py").write_text("""
import os, numpy as np, ray
from upland.actors.candidates import run_on_ray
from upland.learners import HilandIas, Ias

ray.init()
y = np.arange(120) % 3
X = np.random.default_rng(0).normal(size=(120, 8)) + np.eye(8)[y]
for kind in (HilandIas, Ias):
    here, there = kind().partial_fit(X, y), kind(run_candidates=run_on_ray).partial_fit(X, y)
    np.testing.assert_allclose(here.predict_proba(X), there.predict_proba(X), atol=1e-4)

def train(candidate, data):
    return 1 // candidate, data["X"].flags.writeable, os.getpid()

outcomes = run_on_ray(train, [1, 0, 1, 1, 1, 1], {"X": np.zeros(10**6)})
assert outcomes.pop(1) is None
assert not any(is_copy for _, is_copy, _ in outcomes)
assert len({worker for *_, worker in outcomes}) <= os.cpu_count()
print("agreed")
""")
    assert "agreed" in service.shell(f"python {tmp_path}/driver.py")


def test_improve_runs_its_candidates_as_ray_tasks(service, tiny_backbone, tmp_path):
    model = Classifier(tmp_path / "m", backbone=tiny_backbone, size=16, options={"width": 256})
    model.learn(
        [grating(period, n) for period in (2, 4) for n in range(20)], ["a"] * 20 + ["b"] * 20
    )
    (tmp_path / "driver.py").write_text(f"""
import time, ray, upland
from upland.actors.candidates import run_on_ray
from upland.backbones import contest, presets, reextraction
from upland.training.improve import improve

presets.PHOTOS["balanced"] = (presets.Recipe({tiny_backbone!r}, 128),)
presets.CANDIDATES, contest.MIN_ADAPTER_STEPS = (), 10**9
reextraction.Encoder.extract = None  # Only a worker can.
ray.init()
repository = upland.Classifier("{tmp_path}/m").repository
improve(repository, time.time() + 300, lambda _: None, print, run_on_ray)
""")
    service.shell(f"python {tmp_path}/driver.py")
    assert model.status().backbone.endswith("at 128 px")


def test_after_a_kill_and_after_down_it_goes_on_where_it_was(service, photos):
    processes.running(service.folder, "supervisor")[0].kill()
    eventually(lambda: not processes.running(service.folder, "supervisor"))
    processes.end(service.folder, "ray")
    batch = Classifier(service.url).publish(photos("c", yellow=3))
    service.up()
    assert Classifier(service.url).publisher.wait(batch).version == 3

    started = processes.running(service.folder)
    family = {
        *started,
        *(child for process in started for child in process.children(recursive=True)),
    }
    service.upland("down", "--dir", service.folder.path)
    assert [p for p in family if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []
    with pytest.raises(UplandError, match="upland up"):
        Classifier(service.url)
    assert Classifier(service.up().url).learn(photos("d", purple=3)).version == 4


def test_a_missing_redis_server_gets_the_install_line(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name, path=None: name if name == "brew" else None)
    with pytest.raises(UplandError, match="brew install redis"):
        programs.redis_server()


def test_a_plain_job_starts_its_own_service_and_resumes_after_a_kill(
    tiny_backbone, photos, tmp_path
):
    names = [f"#{red:x}{green:x}8" for red in range(0, 16, 3) for green in range(0, 16, 3)]
    photos("data/train", **dict.fromkeys(names, 4))
    photos("data/test", **dict.fromkeys(names, 1))
    flags = f"--data data --out out --learners analytic --backbone {tiny_backbone} --size 32"
    command = [sys.executable, Path(__file__).parents[2] / "jobs/cifar100.py", *flags.split()]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as first:
        next(line for line in first.stdout if "10 classes" in line)
        first.kill()
    said = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "10 classes" not in said
    assert "36 classes" in said
    assert not processes.running(Folder.at(tmp_path / "out/service"))
