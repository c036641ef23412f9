"""`improve`, on stripes that are too fine for the preset's network but not for a candidate."""

import json
import shutil
import time

import numpy as np
import onnxruntime
import pytest
import torch

from tests.making import eventually, grating, picture
from upland import Classifier, UsageError
from upland.backbones import adapters, contest, presets
from upland.backbones.network import Network, stack
from upland.backbones.preparation import network_of
from upland.streaming import improving

PERIODS = (2, 4)


def stripes(seeds, periods=PERIODS):
    pairs = [(period, seed) for period in periods for seed in seeds]
    return [grating(*pair) for pair in pairs], [f"period {period}" for period, _ in pairs]


@pytest.fixture
def contenders(tiny_presets, tiny_backbone, monkeypatch):
    monkeypatch.setitem(presets.PHOTOS, "balanced", (presets.Recipe(tiny_backbone, 16),))
    monkeypatch.setattr(presets, "CANDIDATES", (presets.Recipe(tiny_backbone, 128),))
    monkeypatch.setattr(contest, "MIN_ADAPTER_STEPS", 2)
    monkeypatch.setattr(contest, "MAX_ADAPTER_STEPS", 2)
    return tiny_presets


@pytest.fixture
def model(contenders, tmp_path):
    made = Classifier(tmp_path / "m", **contenders)
    made.receipt = made.learn(*stripes(range(20)))
    return made


def accuracy(model):
    return model.evaluate(*stripes(range(100, 115))).accuracy


def test_a_winner_takes_over_in_one_commit_and_is_exported(model, tmp_path):
    assert "upland improve" in model.receipt.advice == model.status().advice
    before, lines = accuracy(model), []
    found = model.improve(1, lines.append)
    assert (found.switched, found.version, found.backbone) == (True, 2, model.status().backbone)
    assert found.accuracy_before < 0.8 < found.accuracy
    assert min(found.seconds, found.seconds_before) > 0
    assert all(any(each.name in line for line in lines) for each in found.candidates)
    assert before < 0.8 < accuracy(model)
    assert model.status().advice is None
    model.export(tmp_path / "m.onnx")
    images = np.stack(stripes(range(100, 103))[0])
    exported, _ = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"images": images})
    assert exported.max(1) == pytest.approx(
        [p.probability for p in model.predict(images)], abs=0.02
    )
    model.rebuild(seed=1)
    assert model.status().backbone == found.backbone
    model.undo()
    model.undo()
    assert accuracy(model) == before


def test_without_a_clear_gain_the_backbone_stays_and_missing_weights_are_named(
    contenders, tmp_path, monkeypatch, photos
):
    absent = presets.Recipe("test_vit2.r160_in1k", 32)
    monkeypatch.setattr(presets, "CANDIDATES", (absent, *presets.CANDIDATES))
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda *_, **__: (tmp_path / "no").stat()
    )
    model = Classifier(tmp_path / "m", **contenders)
    model.learn(photos("p", red=10, blue=10))
    found = model.improve(1)
    assert (found.switched, found.version, len(found.candidates) > 1) == (False, 1, True)
    assert found.left_out[0].name == str(absent)
    assert "cannot download" in found.left_out[0].reason


def test_what_arrives_and_is_corrected_meanwhile_is_in_the_result(model, tmp_path):
    def meanwhile(line):
        if line.startswith("Trying"):
            other = Classifier(tmp_path / "m")
            other.learn([picture("red", n) for n in range(5)], "red")
            other.rename("period 2", "fine")
        if line.startswith("Switching"):
            Classifier(tmp_path / "m").learn([picture("blue", 0)], "blue")

    assert model.improve(1, meanwhile).switched
    assert model.status().classes == {"fine": 20, "period 4": 20, "red": 5, "blue": 1}
    probes = [grating(2, 99), picture("red", 99), picture("blue", 99)]
    assert [answer.label for answer in model.predict(probes)] == ["fine", "red", "blue"]


def test_nothing_is_written_until_the_end(model):
    head = model.repository.store.head()

    def interrupt(line):
        assert model.repository.store.head() == head
        if line.startswith("Switching"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.improve(1, interrupt)
    assert model.repository.store.head() == head


def test_it_starts_nothing_once_its_time_is_up(model, monkeypatch):
    now = time.time

    def late(line):
        if line.startswith("Trying"):
            monkeypatch.setattr(time, "time", lambda: now() + 60)

    found = model.improve(1, late)
    assert not found.switched
    assert {each.reason for each in found.left_out} == {contest.TOO_SLOW}


def test_it_refuses_what_it_cannot_do(contenders, tmp_path, photos):
    model, folder = (
        Classifier(tmp_path / "m", **contenders, images=False),
        photos("p", red=4, blue=4),
    )
    for minutes in (0, float("nan"), float("inf")):
        with pytest.raises(UsageError, match="out of range"):
            model.improve(minutes)
    model.learn(folder / "red")
    with pytest.raises(UsageError, match="fewer than two classes"):
        model.improve()
    model.learn(folder / "blue")
    shutil.rmtree(folder / "red")
    with pytest.raises(UsageError, match="no picture of 4 learned images"):
        model.improve()


@pytest.mark.parametrize("learner", ["hiland", "ias", "hiland-ias"])
def test_a_named_backbone_gives_way_under_any_learner(contenders, tiny_backbone, tmp_path, learner):
    options = {"max_epochs": 30, "search": False} if learner == "ias" else {"iterations": 60}
    model = Classifier(
        tmp_path / "m", backbone=tiny_backbone, size=16, learner=learner, options=options
    )
    model.learn(*stripes(range(20)))
    assert model.improve(1).switched
    assert (model.status().settings.backbone, accuracy(model) > 0.8) == (None, True)


def test_adapters_that_win_are_kept_and_their_images_are_never_scored(model, monkeypatch):
    monkeypatch.setattr(contest.Score, "beats", lambda *_: True)
    assert "adapted" in model.improve(1).backbone
    assert 10 <= (held_out := model.diagnose().images) <= 20
    assert model.learn(*stripes(range(20, 25))).revised
    assert model.diagnose().images <= held_out + 10
    model.forget("period 2")
    model.rebuild()
    assert "adapted" not in model.status().backbone


def test_adapters_set_the_classes_apart(tiny_backbone, monkeypatch):
    monkeypatch.setattr(adapters, "LEARNING_RATE", 0.02)
    spec, labels = network_of(presets.Recipe(tiny_backbone, 32)), torch.arange(48) % 2
    images = [np.array(picture(("#a05050", "#a05058")[n % 2], n)) for n in range(48)]
    factors = adapters.train_adapters(spec, images[:32], labels[:32], 40, time.time() + 60)

    def separation(network):
        last = network(stack(images[32:], spec, torch.device("cpu"))).chunk(5, 1)[-1]
        return float((last[::2].mean(0) - last[1::2].mean(0)).norm())

    assert separation(Network(spec, factors)) > 1.5 * separation(Network(spec))
    assert adapters.train_adapters(spec, images, labels, 40, time.time()) == {}


@pytest.fixture
def served(contenders, redis_url, serve, tmp_path):
    made = Classifier(redis_url, **contenders, image_store=tmp_path / "pictures")
    serve(redis_url)
    made.learn(*stripes(range(20)))
    return made


def test_a_served_model_learns_meanwhile_and_takes_one_request_at_a_time(served):
    def meanwhile(line):
        if line.startswith("Trying"):
            served.learn([picture("red", n) for n in range(5)], "red")
            with pytest.raises(UsageError, match="running"):
                served.improve(1)

    assert served.improve(1, meanwhile).switched
    assert (served.status().classes["red"], accuracy(served) > 0.8) == (5, True)


def test_a_run_ends_with_an_asker_that_is_killed(served, monkeypatch, caplog):
    monkeypatch.setattr(improving, "LAPSE_SECONDS", 5)
    monkeypatch.setattr(improving, "CLOSE", "return 0")  # A killed process tidies nothing.

    def killed(line):
        if line.startswith("Extracting"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        served.improve(1, killed)
    eventually(lambda: "has gone" in caplog.text)
    assert served.status().version == 1


def test_the_command_and_the_endpoint_report_it(model, tmp_path):
    from typer.testing import CliRunner

    from tests.web.running import running
    from upland.cli import app

    with running(model.copy(tmp_path / "copy")) as client:
        assert client.post("/improve", json={"minutes": -1}).status_code == 422
        assert client.post("/improve", json={"minutes": 1}).status_code == 202
        assert client.post("/improve").status_code == 409
        run = eventually(lambda: (found := client.get("/improve").json())["result"] and found)
        assert (run["state"], run["result"]["switched"]) == ("done", True)
        assert run["progress"][-1] == "Switching."
    command = ["improve", "--model", str(tmp_path / "m"), "--minutes", "1"]
    assert "A prediction now takes" in CliRunner().invoke(app, command).stdout
    found = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert (found["switched"], found["candidates"][0]["accuracy"] > 0.8) == (False, True)
