"""The deployment files, as far as they can be checked with no cloud, Docker or Kubernetes."""

import json
import re
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import jsonschema
import pytest
import yaml

ROOT = Path(__file__).parents[2]
LAUNCHER = yaml.safe_load((ROOT / "ray_cluster.yaml").read_text())
COMPOSE = yaml.safe_load((ROOT / "cluster/compose.yaml").read_text())["services"]
KUBERNETES = list(yaml.safe_load_all((ROOT / "cluster/kuberay.yaml").read_text()))
DOCKERFILE = (ROOT / "cluster/Dockerfile").read_text()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SECRET = re.compile("PASSWORD|TOKEN|_AUTH$")


def values_of(key, tree):
    """Every value under that key, at any depth."""
    if isinstance(tree, dict):
        yield from ([tree[key]] if key in tree else [])
        tree = list(tree.values())
    for branch in tree if isinstance(tree, list) else ():
        yield from values_of(key, branch)


def test_the_launcher_file_meets_rays_schema():
    schema = distribution("ray").locate_file("ray/autoscaler/ray-schema.json")
    jsonschema.validate(LAUNCHER, json.loads(schema.read_text()))


def test_launched_nodes_need_a_token_and_are_closed_to_the_internet():
    assert LAUNCHER["auth_mode"] == "token"
    assert LAUNCHER["provider"]["use_internal_ips"]
    assert "--dashboard-host=127.0.0.1" in LAUNCHER["head_start_ray_commands"][-1]
    for node in LAUNCHER["available_node_types"].values():
        assert node["node_config"]["SecurityGroupIds"], "Ray's own group opens SSH to everyone"


def test_gpu_workers_scale_from_none():
    worker = LAUNCHER["available_node_types"]["gpu"]
    assert worker["resources"]["GPU"] and worker["min_workers"] == 0
    assert 0 < worker["max_workers"] <= LAUNCHER["max_workers"]


@pytest.mark.parametrize(
    "setting",
    ["RAY_AUTH_MODE=token", "RAY_USAGE_STATS_ENABLED=0", "RAY_USAGE_STATS_REPORT_URL=disabled"],
)
def test_every_container_runs_a_quiet_ray_with_a_token(setting):
    assert setting in DOCKERFILE
    assert f"--env {setting}" in LAUNCHER["docker"]["run_options"]


def test_nodes_and_images_get_all_that_the_package_is_built_from():
    needed = {"upland", "pyproject.toml", PROJECT["readme"], *PROJECT["license-files"]}
    copied = " ".join(re.findall(r"^COPY (.+) \S+$", DOCKERFILE, re.MULTILINE)).split()
    admitted = re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    mounted = [Path(source).name for source in LAUNCHER["file_mounts"].values()]
    assert set(copied) == set(admitted) == set(mounted) == needed


def test_compose_publishes_ports_on_loopback_only():
    ports = [port for listed in values_of("ports", COMPOSE) for port in listed]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)


def test_compose_mounts_files_that_exist():
    mounts = [mount for listed in values_of("volumes", COMPOSE) for mount in listed]
    files = [ROOT / "cluster" / mount.split(":")[0] for mount in mounts if mount.startswith(".")]
    assert files and all(file.is_file() for file in files)


def test_compose_demands_its_secrets_and_keeps_them_off_command_lines():
    secrets = [
        value
        for environment in values_of("environment", COMPOSE)
        for name, value in environment.items()
        if SECRET.search(name)
    ]
    assert secrets and all(re.fullmatch(r"\$\{\w+:\?.*\}", value) for value in secrets)
    commands = str([*values_of("command", COMPOSE), *values_of("test", COMPOSE)])
    assert not any(map(SECRET.search, re.findall(r"(?<!\$)\$\{?(\w+)", commands)))


def test_kubernetes_exposes_nothing_outside_and_takes_secrets_by_reference():
    assert list(values_of("authOptions", KUBERNETES)) == [{"mode": "token"}]
    assert {*values_of("type", KUBERNETES), *values_of("serviceType", KUBERNETES)} == {"ClusterIP"}
    variables = [variable for listed in values_of("env", KUBERNETES) for variable in listed]
    secrets = [variable for variable in variables if SECRET.search(variable["name"])]
    assert secrets and all("secretKeyRef" in secret["valueFrom"] for secret in secrets)
    assert "$(" not in str(list(values_of("command", KUBERNETES)))
