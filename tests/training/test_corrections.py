import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from tests.making import picture
from upland import Classifier, UplandError
from upland.backbones import preparation
from upland.backbones.weights import describe
from upland.learners import LEARNERS, novelty
from upland.learners.analytic import sums
from upland.settings import Settings
from upland.storage import is_redis
from upland.training import rebuild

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


def weights(model):
    version = model.repository.read().current
    return dict(zip(version.classes, version.learner["method/weights"].T.tolist(), strict=True))


@pytest.fixture
def assert_as_if_learned_afresh(tmp_path, tiny, folder):
    def check(model):
        fresh = Classifier(tmp_path / "fresh", **tiny)
        fresh.learn(folder)
        assert model.status().classes == fresh.status().classes
        assert probabilities(model) == [pytest.approx(p, abs=0.02) for p in probabilities(fresh)]
        # Probabilities near 0 or 1 would hide a learner that has not let go of an image.
        assert weights(model) == {k: pytest.approx(w, abs=5e-3) for k, w in weights(fresh).items()}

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
    assert probabilities(model) == [pytest.approx(p, abs=1e-3) for p in before]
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
    if learner == "analytic":  # With all views, as a candidate of `improve` has.
        monkeypatch.setattr(
            preparation, "describe", lambda c: describe(c).model_copy(update={"views": 3})
        )
        monkeypatch.setattr(novelty, "ROWS_PER_COLUMN", 0)  # And judged as a large model is.
        tiny = tiny | {"pooling": "centre"}
    else:
        tiny = tiny | {"pooling": "layers"}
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


def test_history_counts_the_images_that_really_moved(model, folder):
    receipt = model.relabel([folder / "blue", folder / "red/0.png"], "blue")
    assert (receipt.learned, model.history()[-1].change) == (1, "relabelled 1 image as blue")


@pytest.mark.parametrize("how", ["gone", "emptied", "archive"])
def test_a_folder_that_is_gone_or_emptied_is_forgotten_by_its_path(location, tiny, photos, how):
    model, folder = Classifier(location, **tiny), photos("a", red=3, blue=2)
    model.learn(photos("a-b", blue=1))
    if how == "archive":
        model.learn(archive := Path(shutil.make_archive(folder, "zip", folder)))
        archive.unlink()
    else:
        model.learn(folder)
        for file in folder.glob("*/*"):
            file.unlink()
    if how == "gone":
        shutil.rmtree(folder)
    assert model.forget(images=archive if how == "archive" else folder).change == "forgot 5 images"
    assert model.status().classes == {"blue": 1}


def test_a_folder_that_is_used_again_stands_only_for_what_it_holds_now(model, folder):
    (folder / "red/0.png").unlink()
    assert model.forget(images=folder / "red").forgotten == 4


def test_an_id_stands_for_its_image(model):
    first, second = model.list("red")[:2]
    model.relabel(first.id, "blue")
    model.forget(images=[second.id])
    assert model.status().classes == {"blue": 6, "green": 5, "red": 3}
    assert first.source in [example.source for example in model.list("blue")]


@pytest.mark.parametrize("selection", ["random", "herding"])
def test_new_images_of_a_known_class_enter_a_full_memory(tmp_path, tiny, photos, selection):
    model = Classifier(tmp_path / "m", memory=8, selection=selection, **tiny)

    def exemplars_from(name):
        red = model.repository.read().current.classes["red"]
        return sum(f"/{name}/" in source for source, *_ in red.sources[: red.kept])

    model.learn(photos("first", red=30, blue=30))
    model.learn(photos("second", red=30))
    assert (exemplars_from("first"), exemplars_from("second")) == (2, 2)
    model.learn(photos("third", red=1))
    assert exemplars_from("third") == 1


def test_relabelling_under_a_bounded_memory_is_one_version(location, tiny, folder, serve):
    model = Classifier(location, memory=3, **tiny)
    if is_redis(location):
        serve(location)
    model.learn(folder)
    receipt = model.relabel(folder / "red", "crimson")
    assert (receipt.version, receipt.learned, model.status().classes["crimson"]) == (2, 5, 5)
    assert model.predict(PROBES[0])[0].label == "crimson"
    with pytest.raises(UplandError, match="dropped the features"):
        model.relabel([example.id for example in model.list("blue")], "navy")


def test_rebuilding_keeps_what_is_not_mentioned_and_can_lift_a_bound(tmp_path, tiny, folder):
    model = Classifier(tmp_path / "m", memory=3, **tiny)
    model.learn(folder)
    model.rebuild(options={"penalty": 0.5})
    model.rebuild(learner="analytic", backbone=tiny["backbone"], memory=None)
    found = model.status()
    assert (found.settings.options, found.settings.size) == ({"width": 256, "penalty": 0.5}, 32)
    assert (found.settings.memory, found.exemplars) == (None, 15)
    assert all(example.file for example in model.list(into=tmp_path / "out"))


def test_another_preset_brings_its_own_defaults_but_keeps_the_users_options():
    fast = Settings(preset="fast", options={"penalty": 2}).pinned()
    assert fast.with_changes(Settings(preset="best")).pinned().options == {
        "width": 8192,
        "penalty": 2,
    }


def test_images_that_arrive_during_a_rebuild_are_in_its_result(
    model, location, photos, monkeypatch
):
    prepare = rebuild.prepare_on

    def late(*given):
        Classifier.open(location).learn(photos("late", teal=2))
        return prepare(*given)

    monkeypatch.setattr(rebuild, "prepare_on", late)
    assert model.rebuild(size=48).learned == 17
    assert model.predict(PROBES[4])[0].label == "teal"
