"""The experiment scripts, on inputs small enough for a test."""

import itertools
import json
import runpy
import sys
from pathlib import Path

import pytest

JOBS = Path(__file__).parents[1] / "jobs"
COLOURS = [
    "red",
    "blue",
    "green",
    "yellow",
    "purple",
    "orange",
    "teal",
    "pink",
    "brown",
    "gray",
    "navy",
    "lime",
]


@pytest.fixture
def job(monkeypatch, tmp_path, tiny_backbone):
    def run(name, *flags):
        flags = *flags, "--out", tmp_path / "out", "--backbone", tiny_backbone, "--size", 32
        monkeypatch.setattr(sys, "argv", [name, *map(str, flags)])
        runpy.run_path(JOBS / name, run_name="__main__")
        return json.loads((tmp_path / "out/results.json").read_text())["runs"]

    return run


@pytest.fixture
def split(photos, tmp_path):
    photos("data/train", **dict.fromkeys(COLOURS, 6))
    photos("data/test", **dict.fromkeys(COLOURS, 2))
    return tmp_path / "data"


def test_the_cub_protocol_reads_the_official_layout(job, photos, tmp_path):
    root = photos("CUB_200_2011/images", **dict.fromkeys(COLOURS, 6)).parent
    for number, colour in enumerate(COLOURS, 1):
        (root / "images" / colour).rename(root / "images" / f"{number:03}.{colour}")
    files = sorted(root.glob("images/*/*"))
    columns = {
        "images": [file.relative_to(root / "images") for file in files],
        "image_class_labels": [int(file.parent.name[:3]) for file in files],
        "train_test_split": [int(file.stem != "0") for file in files],
        "classes": sorted({file.parent.name for file in files}),
    }
    for name, values in columns.items():
        (root / f"{name}.txt").write_text(
            "".join(f"{n} {value}\n" for n, value in enumerate(values, 1))
        )
    runs = job("cub200.py", "--data", root, "--epochs", 1, "--orders", 1)
    assert [len(step["classes"]) for step in runs["HILAND-II/0"]["steps"]] == [2] + [1] * 10
    assert runs["Upper bound"]["final_accuracy"] > 0.7


def test_table_1_has_its_rows_and_whole_networks_learn(job):
    runs = job(
        "fashion_mnist.py",
        "--paper",
        "--sample",
        30,
        "--test-sample",
        10,
        "--memory",
        100,
        "--whole-cnn",
        15,
    )
    assert len(runs) == 5
    for name, run in runs.items():
        known = itertools.accumulate(len(step["classes"]) for step in run["steps"])
        for classes, step in zip(known, run["steps"], strict=True):
            assert step["evaluation"]["accuracy"] > 1.3 / classes, (
                f"{name} is no better than chance"
            )
    assert runs["Algorithm 1, whole CNNs"]["steps"][0]["evaluation"]["accuracy"] >= 0.7


def test_a_finished_run_is_not_made_again_and_other_flags_are_refused(job, split, capsys):
    flags = "--data", split, "--paper", "--orders", 2
    assert job("cifar100.py", *flags) == job("cifar100.py", *flags), "the times are the same too"
    with pytest.raises(SystemExit, match="2"):
        job("cifar100.py", *flags, "--seed", 1)
    assert "another --out" in capsys.readouterr().err
