"""The last release itself, taken from git, writes models for this one and is shown this one's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.making import picture
from upland import Classifier
from upland.backbones import presets
from upland.learners import LEARNERS

RELEASE = "6671a8a"
CHECKOUT = Path(__file__).parents[2]
CASES = [(learner, preset) for learner in LEARNERS for preset in presets.PHOTOS]
COLOURS = ["red", "blue", "green", "teal"]

WRITE = """
import dataclasses, json, sys, upland
from upland.backbones import presets

weights, places = sys.argv[1], json.loads(sys.argv[2])
for preset, recipe in presets.PHOTOS.items():  # Each with its own pooling and views.
    presets.THUMBNAILS[preset] = dataclasses.replace(recipe, backbone=weights, size=32)
quick = {"analytic": {"width": 128}, "ias": {"max_epochs": 2, "search": False}}
answers = {}
for learner, preset, file, url in places:
    options = quick.get(learner, {"iterations": 20})
    model = upland.Classifier(url, learner=learner, preset=preset, options=options)
    model.learn(["red", "blue"])
    model.learn("green")
    model.forget(images="red/0.png")
    model.copy(file)
    answers[file] = [p.model_dump() for p in model.predict("probes", top=3)]
print(json.dumps(answers))
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Runs a script under the release, in a folder of photos."""
    folder = tmp_path_factory.mktemp("release")
    packed = subprocess.run(
        ["git", "archive", RELEASE, "upland"], cwd=CHECKOUT, capture_output=True
    )
    if packed.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"git does not have {RELEASE}")
    subprocess.run(["tar", "-x"], input=packed.stdout, cwd=folder, check=True)
    for colour in COLOURS:
        for place, name in [*((colour, n) for n in range(7)), ("probes", colour)]:
            (folder / place).mkdir(exist_ok=True)
            picture(colour, name).save(folder / place / f"{name}.png")

    def run(*arguments):
        return subprocess.run(
            [sys.executable, *arguments], cwd=folder, capture_output=True, text=True
        )

    run.folder = folder
    return run


@pytest.fixture(scope="module")
def written(release, tiny_backbone, redis_server):
    names = {case: "-".join(case) for case in CASES}
    places = {c: (f"{release.folder}/{n}", f"{redis_server}?model={n}") for c, n in names.items()}
    done = release("-c", WRITE, tiny_backbone, json.dumps([[*c, *p] for c, p in places.items()]))
    assert done.returncode == 0, done.stderr
    return {case: (*pair, json.loads(done.stdout)[pair[0]]) for case, pair in places.items()}


@pytest.mark.parametrize("case", CASES, ids="-".join)
@pytest.mark.parametrize("store", [0, 1], ids=["sqlite", "redis"])
def test_its_model_answers_the_same_and_is_migrated_by_the_next_change(
    written, release, case, store
):
    model, theirs = Classifier(written[case][store]), written[case][2]
    head = model.repository.store.head()

    def assert_same_answers(**version):
        for ours, their in zip(
            model.predict(release.folder / "probes", 3, **version), theirs, strict=True
        ):
            assert (ours.label, ours.unknown) == (their["label"], their["unknown"])
            assert ours.probability == pytest.approx(their["probability"], abs=1e-5)

    assert_same_answers()
    assert [kept.version for kept in model.history()] == [0, 1, 2, 3]
    assert (json.loads(head)["format"], model.repository.store.head()) == (1, head)
    commits, commit = [], model.repository.store.commit
    model.repository.store.commit = lambda change: (commits.append(change), commit(change))
    assert model.learn(release.folder / "teal").version == 4
    assert [json.loads(change.head)["format"] for change in commits] == [2]
    model = Classifier(written[case][store])
    assert model.status().pictures is None, "until its owner asks"
    assert_same_answers(version=3)
    model.undo()
    assert_same_answers()
    model.undo()
    assert model.status().classes == {"blue": 7, "red": 7, "green": 7}


def test_it_asks_for_an_upgrade_when_it_meets_this_format(release, tiny, tmp_path):
    Classifier(tmp_path / "m", **tiny)
    assert "upgrade Upland" in release("-m", "upland", "status", "--model", tmp_path / "m").stderr
