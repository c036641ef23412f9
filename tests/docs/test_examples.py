"""Every example in the manual, as it is printed. Only the presets' weights and the port differ."""

import contextlib
import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.making import eventually, picture
from upland import Classifier
from upland.service import lifecycle, programs
from upland.service.folder import Folder
from upland.storage.redis_keys import Address

CHECKOUT = Path(__file__).parents[2]
PAGES = {page.stem: page for page in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]}

NOT_RUN = {
    "make ": "it is what runs this test, and tests/test_jobs.py runs the demo",
    "ray job submit": "tests/service runs these on a small data set",
    "python jobs/": "hours on whole data sets; tests/test_jobs.py runs the jobs on samples",
    "python -m benchmarks.": "they measure time",
}
NEEDS_A_CLOUD = "clusters"

TINY_PRESETS = """
from upland.backbones import presets

recipe = presets.Recipe({!r}, 32)
presets.PHOTOS.update(dict.fromkeys(presets.PHOTOS, (recipe,)))
presets.CANDIDATES = (presets.Recipe(recipe.backbone, 48),)
"""

SHELL = """
upland() {
    case $1 in
    serve)
        command upland "$@" --port $PORT >serve.log 2>&1 &
        until curl --silent localhost:$PORT/health; do kill -0 $! && sleep 0.2; done ;;
    retry)
        until command upland status | grep -q "^Failed: $2"; do :; done
        command upland "$@" ;;
    *) command upland "$@" ;;
    esac
}
curl() { command curl --fail --no-progress-meter "$@"; }
"""
"""`serve` does not return, and a retried batch takes a moment to fail again."""


def examples(page):
    found = re.findall(r"^```(sh|python)\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)
    return [(kind, code) for kind, code in found if not code.startswith(tuple(NOT_RUN))]


@pytest.fixture
def follow(tmp_path, tiny_backbone):
    """follow(page) runs its examples in order, among the files that they name."""
    classes = {"photos/mug": "red", "photos/bowl": "blue", "kettle": "green", "more": "green"}
    classes |= {"new": "red", "test/mug": "red", "pile/a": "red", "pile/b": "blue", ".": "yellow"}
    for split, shade in (("train", "c"), ("test", "d")):
        classes |= {f"data/{split}/{n}": f"#{n:x}{shade}{15 - n:x}" for n in range(0, 16, 4)}
    for folder, colour in classes.items():
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name in "123456" if folder != "." else ("1", "2", "a", "b", "new"):
            picture(colour, f"{folder}/{name}").save(tmp_path / folder / f"{name}.jpg")
    shutil.copy(tmp_path / "b.jpg", tmp_path / "b.heic")
    shutil.make_archive(tmp_path / "shop", "zip", tmp_path / "data")
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(TINY_PRESETS.format(tiny_backbone))
    port, shells = str(programs.free_port()), []
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(site),
        "PORT": port,
    }

    def run(page, **variables):
        for kind, code in examples(page):
            script = ["bash", "-ec", SHELL + code.replace("8400", port)]
            with (tmp_path / "said").open("a") as said:
                shell = subprocess.Popen(
                    script if kind == "sh" else [sys.executable, "-c", code],
                    cwd=tmp_path,
                    env=os.environ | environment | variables,
                    stdout=said,
                    stderr=said,
                    start_new_session=True,
                )
            shells.append(shell)
            assert shell.wait(300) == 0, code + (tmp_path / "said").read_text()
        return (tmp_path / "said").read_text()

    yield run
    for shell in shells:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    lifecycle.down(Folder.at(tmp_path / "service"))


def test_every_page_with_examples_has_a_test_here():
    tested = {name.removeprefix("test_").replace("_", "-") for name in globals()}
    assert {page.lower() for page in PAGES if examples(page)} - tested == {NEEDS_A_CLOUD}


def test_readme(follow, tmp_path):
    assert "learned 12 images" in follow("README").rpartition("To use it")[2]
    assert Classifier(tmp_path / "shop.upland").status().classes["kettle"] == 7


def test_guide(follow, tmp_path):
    for name in "123":  # So that the mugs are the first group.
        (tmp_path / f"pile/b/{name}.jpg").unlink()
    for (name, colour), number in itertools.product([("mug", "red"), ("bowl", "blue")], range(30)):
        picture(colour, number).save(tmp_path / f"photos/{name}/more {number}.jpg")
    assert "Accuracy 100.00%" in follow("guide")
    assert Classifier(tmp_path / "shop.upland").history()[-1].tags == ("live",)
    assert {"why.html", "fixes.csv", "shop.onnx"} <= {path.name for path in tmp_path.iterdir()}


def test_piles(follow, tmp_path, tiny):
    Classifier(tmp_path / "shop.upland", **tiny).learn(tmp_path / "photos")
    shutil.copy(tmp_path / "new.jpg", tmp_path / "pile")
    follow("piles")
    assert (tmp_path / "todo.csv").read_text().startswith("path,label,guess,group\n/")
    assert len(list(tmp_path.glob("sorted/*/*.jpg"))) == 13


def test_sync(follow, tmp_path):
    assert "Version 2: 0 added, 6 moved, 0 removed." in follow("sync")


def test_models(follow, tmp_path):
    (tmp_path / "fixes.csv").write_text("path,label\nphotos/mug/5.jpg,kettle\n")
    follow("models")
    assert Classifier(tmp_path / "backup.upland").status().classes == {
        "bowl": 6,
        "cup": 3,
        "kettle": 8,
    }


def test_evaluation(follow, tmp_path, tiny):
    Classifier(tmp_path / "shop.upland", **tiny).learn(tmp_path / "photos")
    follow("evaluation")
    assert {report.name for report in tmp_path.glob("*.html")} == {
        "report.html",
        "why.html",
        "bench.html",
    }


def test_history(follow, tmp_path, tiny):
    Classifier(tmp_path / "shop.upland", **tiny).learn(tmp_path / "photos")
    assert "erased forgotten images from monday" in follow("history")
    assert len(list(tmp_path.glob("pictures/bowl/*"))) == 6


def test_http(follow, tmp_path, tiny):
    (model := Classifier(tmp_path / "shop.upland", **tiny)).learn(tmp_path / "photos")
    follow("http", UPLAND_TOKEN="a-token")
    assert {"Green tea", "Lemon", "Key lime", "12"} <= set(model.classes)


def test_backbones(follow, tmp_path):
    assert "The backbone stays" in follow("backbones")
    assert Classifier(tmp_path / "shop.upland").status().backbone.endswith("at 192 px")


def test_operations(follow, redis_url, serve, tiny):
    model = Classifier(redis_url, **tiny)
    model.publisher.queue.add({"batch": "BATCH", "end": 1})
    serve(redis_url)
    assert "Discarded batch BATCH" in follow("operations", UPLAND_MODEL=redis_url)


def test_queue(follow, redis_server, serve, tiny):
    model = Classifier(redis_server, **tiny)
    serve(redis_server)
    follow("queue", SOCKET=Address.parse(redis_server).server.removeprefix("unix://"))
    assert eventually(lambda: model.classes) == ["boot", "sandal"]
    model.publisher.queue.delete_model()


def test_learners(follow):
    assert "['west']" in follow("learners")


def test_learners_papers(follow):
    assert "['owl']" in follow("learners-papers")
