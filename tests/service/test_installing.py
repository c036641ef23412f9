"""Installed copies, run from outside the checkout. They borrow this environment's dependencies."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_learns_and_serves(source, services, photos, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, CHECKOUT], check=True)
        (package,) = tmp_path.glob("*.whl")
    elif shutil.which("git") and (CHECKOUT / ".git").exists():
        package = f"git+{CHECKOUT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    python = tmp_path / "env/bin/python"
    subprocess.run([*pip, "--python", python, "install", "--no-deps", package], check=True)
    (installed,) = tmp_path.glob("env/lib/*/site-packages")
    assert {path.name for path in installed.iterdir() if "-" not in path.name} == {"upland"}
    (installed / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    service, folder = services(python=python, cwd=tmp_path), photos("a", red=2, blue=2)
    learn = [
        python.with_name("upland"),
        "learn",
        folder,
        "--model",
        "m",
        "--json",
        *map(str, service.flags),
    ]
    assert json.loads(subprocess.check_output(learn, cwd=tmp_path))["learned"] == 4
    service.up()
    assert "learned 4 images" in service.shell(f"upland publish {folder} --wait")
    service.upland("down", "--dir", service.folder.path)
