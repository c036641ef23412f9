"""A Ray of several nodes and a Redis on TCP with a password, neither started by the service."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.faults import titled
from benchmarks.node import start_node
from tests.making import eventually, picture
from upland import Classifier
from upland.service import lifecycle, processes, programs
from upland.service.folder import Folder
from upland.service.supervisor import is_listening

PASSWORD = "correct-horse"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, port = Folder.at(tmp_path_factory.mktemp("cluster")), programs.free_port()
    folder.prepare()
    settings = f"bind 127.0.0.1\nport {port}\nrequirepass {PASSWORD}\nsave ''\n"
    (folder.path / "redis.conf").write_text(settings)
    with subprocess.Popen(
        [programs.redis_server(), folder.path / "redis.conf"], stdout=subprocess.DEVNULL
    ) as redis:
        try:
            eventually(lambda: is_listening(port))
            plan = lifecycle.up(
                folder, None, model=f"redis://:{PASSWORD}@127.0.0.1:{port}/0?model=shop"
            )
            with pytest.MonkeyPatch.context() as patch:
                for name, value in folder.client_environment(plan).items():
                    patch.setenv(name, value)
                yield folder, plan
        finally:
            lifecycle.down(folder)
            redis.kill()


def test_up_puts_the_actors_on_it_and_down_takes_only_them_off(cluster, services):
    folder, plan = cluster
    service = services("--ray", plan.ray, "--model", plan.model).up()
    assert PASSWORD not in json.dumps(service.printed)
    assert not processes.running(service.folder, "ray")
    model = Classifier(plan.model)
    assert model.learn([picture("red", 0)], "red").version == 1
    actors = service.shell("ray list actors --detail --format json")
    assert "coordinator-shop" in actors
    logs = b"".join(
        log.read_bytes()
        for log in folder.sockets.glob("ray/session_latest/logs/**/*.*")
        if log.is_file()
    )
    assert b"Version 1: batch" in logs
    assert PASSWORD not in actors
    assert PASSWORD.encode() not in logs
    service.upland("down", "--dir", service.folder.path)
    assert not model.status().queue.served
    assert is_listening(plan.dashboard_port)


def test_the_pool_grows_with_the_backlog_and_shrinks_without(cluster, services):
    folder, plan = cluster
    start_node(folder, plan)
    client = services()
    client.printed = {"env": folder.path / "env"}
    client.shell("python -m tests.service.follow_backlog")


def test_the_job_outlives_a_node(cluster, services, data, tiny_backbone, tmp_path):
    folder, plan = cluster
    if not processes.running(folder, "node"):
        start_node(folder, plan)
    client = services()
    client.printed = {"env": folder.path / "env"}
    flags = f"--data {data}/cifar100 --sample 100 --learners hiland "
    flags += f"--backbone {tiny_backbone} --size 64"
    line = f"ray job submit --working-dir . -- python jobs/cifar100.py {flags} --out {tmp_path}"
    with ThreadPoolExecutor() as thread:
        job = thread.submit(client.shell, line)
        results = tmp_path / "results.json"
        eventually(lambda: job.done() or (results.exists() and "steps" in results.read_text()), 200)
        eventually(lambda: job.done() or titled(folder, "node", "ray::Extractor.extract"))
        assert not job.done(), job.result()
        processes.end(folder, "node")
        job.result()
    (run,) = json.loads(results.read_text())["runs"].values()
    assert [step["evaluation"]["images"] for step in run["steps"]] == list(range(1000, 10001, 1000))
