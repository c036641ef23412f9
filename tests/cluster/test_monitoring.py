"""Prometheus's configuration and the dashboard's queries, through Prometheus's own tool."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

CLUSTER = Path(__file__).parents[2] / "cluster"

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")

SERIES = {
    'classes{model="shop"}': "81x10",
    'version{model="shop"}': "7x10",
    'failed_batches{model="shop"}': "2x10",
    'images_per_second{model="shop"}': "350x10",
    'backlog_entries{model="shop"}': "12x10",
    'backlog_entries{model="other"}': "99x10",
    'step_seconds{model="shop",stage="learn"}': "3x10",
    'images_extracted_total{model="shop"}': "0+600x10",
    'failures_total{model="shop"}': "0+1x10",
}
SHOWN = {
    "Classes": 81,
    "Version": 7,
    "Failed batches": 2,
    "Images per second": 350,
    "Backlog, in queue entries": 12,
    "Images extracted per second": 10,
    "Time in each stage of a step": 3,
    "Failures": 4,
}


def promtool(*arguments):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_prometheus_accepts_its_configuration():
    promtool("check", "config", "--syntax-only", CLUSTER / "prometheus.yml")


def test_each_panel_shows_its_metric_for_the_chosen_model(tmp_path):
    panels = json.loads((CLUSTER / "grafana/dashboard.json").read_text())["panels"]
    queries = {panel["title"]: panel["targets"][0]["expr"] for panel in panels}
    assert queries.keys() == SHOWN.keys()
    cases = [
        {
            "expr": f"sum({query})".replace("$model", "shop").replace("$__rate_interval", "4m"),
            "eval_time": "10m",
            "exp_samples": [{"labels": "{}", "value": SHOWN[title]}],
        }
        for title, query in queries.items()
    ]
    series = [{"series": f"ray_upland_{name}", "values": values} for name, values in SERIES.items()]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": cases}
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yml")
