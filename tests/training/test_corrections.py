import json
import shutil

import numpy as np
import onnxruntime
import pytest

from tests.making import picture
from upland import Classifier, UplandError
from upland.backbones import preparation
from upland.backbones.weights import describe
from upland.learners import LEARNERS, novelty
from upland.learners.analytic import sums

PROBES = [picture(colour, "probe") for colour in ("red", "blue", "green", "purple", "teal")]


@pytest.fixture(autouse=True)
def few_rows_wait(monkeypatch):
    monkeypatch.setattr(sums, "WAITING_ROWS", 2)


@pytest.fixture
def folder(photos):
    return photos("photos", red=5, blue=5, green=5)


@pytest.fixture
def model(location, tiny, folder):
    model = Classifier(location, **tiny)
    model.learn(folder)
    return model


def probabilities(model):
    return [{c.label: c.probability for c in p.top} for p in model.predict(PROBES, top=9)]


@pytest.fixture
def assert_as_if_learned_afresh(tmp_path, tiny, folder):
    def check(model):
        fresh = Classifier(tmp_path / "fresh", **tiny)
        fresh.learn(folder)
        assert model.status().classes == fresh.status().classes
        assert probabilities(model) == [pytest.approx(p, abs=0.02) for p in probabilities(fresh)]

    return check


def test_forgetting_equals_never_having_seen(model, folder, assert_as_if_learned_afresh):
    assert model.forget("green").forgotten == 5
    receipt = model.forget(images=folder / "red/1.png")
    assert (receipt.version, receipt.forgotten, receipt.exact) == (3, 1, True)
    shutil.rmtree(folder / "green")
    (folder / "red/1.png").unlink()
    assert_as_if_learned_afresh(model)


def test_an_image_whose_file_is_gone_is_forgotten_by_its_path(model, folder):
    (folder / "red/1.png").unlink()
    model.forget("red", [folder / "red/1.png"])
    assert model.status().classes["red"] == 4


def test_a_model_that_forgot_everything_learns_again(model, folder):
    for name in model.classes:
        model.forget(name)
    with pytest.raises(UplandError, match="knows no classes"):
        model.predict(PROBES)
    model.learn(folder / "blue")
    assert model.predict(PROBES[1])[0].label == "blue"


def test_renaming_onto_a_class_merges_the_two(model, folder, assert_as_if_learned_afresh):
    model.learn(folder / "green/0.png", "blue")
    assert model.rename("green", "blue").exact
    model.rename("red", "Red")
    (folder / "green").rename(folder / "blue/more")
    (folder / "red").rename(folder / "Red")
    assert_as_if_learned_afresh(model)


def test_relabelling_moves_an_image(model, folder, assert_as_if_learned_afresh):
    receipt = model.relabel([folder / "red/0.png", folder / "blue/0.png"], "odd")
    assert (receipt.version, receipt.learned) == (2, 2)
    (folder / "odd").mkdir()
    for colour in ("red", "blue"):
        (folder / colour / "0.png").rename(folder / f"odd/{colour}.png")
    assert_as_if_learned_afresh(model)


def test_without_exemplars_corrections_say_that_they_are_approximate(tmp_path, tiny, folder):
    model = Classifier(tmp_path / "m", memory=0, **tiny)
    model.learn(folder)
    for receipt in (model.relabel(folder / "red/0.png", "blue"), model.forget("green")):
        assert not receipt.exact
        assert "rebuild" in receipt.warnings[0]
    assert model.status().classes == {"blue": 6, "red": 4}


def test_undo_walks_back_one_change_at_a_time(model):
    before = probabilities(model)
    model.forget("red")
    model.rename("blue", "navy")
    assert model.undo().version == 4
    assert model.classes == ["blue", "green"]
    model.undo()
    assert probabilities(model) == [pytest.approx(p, abs=1e-5) for p in before]
    model.undo()
    with pytest.raises(UplandError, match="nothing to undo"):
        model.undo()


def test_mistaken_corrections_change_nothing(model, photos):
    head = model.repository.store.head()
    for attempt, cause in [
        (lambda: model.forget("gren"), "did you mean 'green'"),
        (lambda: model.forget(), "nothing to forget"),
        (lambda: model.forget("red", images=[]), "empty"),
        (lambda: model.forget(images=photos("other", red=1)), "has not learned"),
        (lambda: model.forget(images=[picture("red", "other")]), "has not learned"),
        (lambda: model.rename("red", "Blue"), "differs from 'blue'"),
    ]:
        with pytest.raises(UplandError, match=cause):
            attempt()
    assert model.repository.store.head() == head


def test_rebuilding_changes_the_learner_and_keeps_the_corrections(model, folder):
    model.rename("red", "crimson")
    model.forget(images=folder / "blue/0.png")
    assert model.rebuild(learner="hiland", size=48).version == 4
    status = model.status()
    assert (status.settings.learner, status.backbone) == ("hiland", "test_vit.r160_in1k at 48 px")
    assert status.classes == {"blue": 4, "crimson": 5, "green": 5}
    assert model.predict(PROBES[0])[0].label == "crimson"


def test_rebuilding_names_lost_files_before_it_changes_anything(location, tiny, folder):
    (model := Classifier(location, images=False, **tiny)).learn(folder)
    (folder / "red/0.png").unlink()
    picture("red", "edited").save(folder / "red/1.png")
    with pytest.raises(UplandError, match=r"2 learned images.*red/[01].png.*red/[01].png"):
        model.rebuild(size=48)
    assert model.status().version == 1
    assert len(model.rebuild(size=48, drop_missing=True).skipped) == 2


def test_a_copy_holds_the_same_keys_and_bytes(model, redis_url, tmp_path):
    model.forget("red")
    copy = model.copy(redis_url + "-copy").copy(tmp_path / "copy")
    ours, theirs = model.repository.store, copy.repository.store
    for table in ("blobs", "receipts"):
        keys = sorted(ours.keys(table))
        assert (keys, ours.get(table, keys)) == (
            sorted(theirs.keys(table)),
            theirs.get(table, keys),
        )
    copy.undo()
    assert "red" in copy.classes
    with pytest.raises(UplandError, match="already holds"):
        model.copy(tmp_path / "copy")


@pytest.mark.parametrize(
    ("learner", "options"), [*((name, {}) for name in LEARNERS), ("hiland", {"variant": "I"})]
)
def test_an_exported_network_answers_as_the_model_does(
    tmp_path, tiny, folder, learner, options, monkeypatch
):
    monkeypatch.setenv("UPLAND_FLOAT32", "1")
    if learner == "analytic":  # With two views, as the preset `best` has for photos.
        monkeypatch.setattr(
            preparation, "describe", lambda c: describe(c).model_copy(update={"views": 2})
        )
        monkeypatch.setattr(novelty, "ROWS_PER_COLUMN", 0)  # And judged as a large model is.
        tiny = tiny | {"pooling": "centre"}
    model = Classifier(tmp_path / "m", **tiny | {"learner": learner, "options": options})
    model.learn([folder / "red", folder / "blue"])
    model.learn(folder / "green")
    model.export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    names = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    for size in [(24, 24), (57, 40), (33, 90)]:
        images = np.stack([probe.resize(size) for probe in PROBES])
        exported, unknown = session.run(None, {"images": images})
        for ours, row, is_unknown in zip(model.predict(images), exported, unknown, strict=True):
            assert (ours.label, ours.unknown) == (names[row.argmax()], is_unknown)
            assert ours.probability == pytest.approx(row.max(), abs=0.01)
