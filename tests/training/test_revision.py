"""`learn` revises a preset's backbone, and nothing is lost by it."""

import shutil

import pytest

from tests.making import picture
from upland import Classifier
from upland.backbones import presets
from upland.backbones.spec import BackboneSpec
from upland.images import chunks
from upland.training import embedded, revision
from upland.training.writer import set_backbone

PROBES = [picture(colour, 0) for colour in ("red", "blue", "teal", "olive")]


def backbone(model):
    return model.repository.read().current.backbone


def answers(model, **version):
    found = model.predict(PROBES, top=9, **version)
    return {(n, c.label): c.probability for n, each in enumerate(found) for c in each.top}


def pictures(**counts):
    """Images that have no file, and their labels."""
    labels = [colour for colour, count in counts.items() for _ in range(count)]
    return [picture(colour, n) for n, colour in enumerate(labels)], labels


@pytest.fixture
def forgetful(monkeypatch):
    monkeypatch.setenv("UPLAND_CACHE_MB", "0")


@pytest.mark.parametrize("served", [False, True])
def test_one_class_at_first_ends_as_all_at_once_and_one_undo_takes_back_both(
    tiny_presets, photos, tmp_path, redis_url, serve, served
):
    folder, whole = photos("p", red=8, blue=8, green=8), Classifier(tmp_path / "w", **tiny_presets)
    whole.learn(folder)
    model = Classifier(redis_url, **tiny_presets, image_store=tmp_path / "pictures")
    if served:
        serve(redis_url)
    assert not model.learn(folder / "red").revised
    assert model.learn(folder / "green").revised
    before, fitted = answers(model), backbone(model)
    receipt = model.learn(folder / "blue")
    assert (receipt.version, receipt.learned, receipt.revised) == (3, 8, True)
    assert model.classes == ["red", "green", "blue"]
    assert answers(model) == pytest.approx(answers(whole), abs=0.01)
    model.undo()
    assert (backbone(model), answers(model)) == (fitted, pytest.approx(before, abs=1e-3))


def test_a_first_batch_of_large_files_is_fitted_on_more_than_its_start(
    tiny_presets, tmp_path, monkeypatch
):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1)
    (model := Classifier(tmp_path / "m", **tiny_presets)).learn(*pictures(red=20, blue=20))
    assert len(model.predictor.snapshot().backbone.fit.seen) == 40


def test_many_thumbnails_give_way_to_more_photos(tiny_presets, tmp_path, monkeypatch):
    monkeypatch.setattr(presets, "MIN_IMAGES_TO_DISTIL", 20)
    model, (images, labels) = (
        Classifier(tmp_path / "m", **tiny_presets),
        pictures(teal=25, olive=25),
    )
    model.learn(*pictures(red=10, blue=10))
    assert not model.learn(*pictures(green=20)).revised
    assert not backbone(model).is_weighted
    assert model.learn([image.resize((200, 150)) for image in images], labels).revised
    assert backbone(model).is_weighted
    assert [answer.label for answer in model.predict(PROBES)] == ["red", "blue", "teal", "olive"]


@pytest.mark.parametrize("images", [True, False])
def test_it_needs_every_example_again(tiny_presets, tmp_path, forgetful, images):
    model = Classifier(tmp_path / "m", **tiny_presets, images=images)
    model.learn(*pictures(red=5, blue=5))
    assert model.learn(*pictures(teal=5)).revised == images
    assert model.status().classes == {"blue": 5, "red": 5, "teal": 5}


@pytest.mark.parametrize("reason", ["named", "format 1", "bounded", "large", "little", "uncached"])
def test_what_is_not_revised(tiny_presets, tiny, tmp_path, monkeypatch, reason):
    settings = {"named": tiny | {"pooling": "layers"}, "bounded": tiny_presets | {"memory": 60}}
    model = Classifier(tmp_path / "m", **settings.get(reason, tiny_presets))
    if reason == "format 1":
        (other := Classifier(tmp_path / "other", **tiny)).learn(*pictures(red=1))
        version = other.repository.read().current
        set_backbone(
            model.repository, BackboneSpec(networks=version.backbone.networks), dict(version.parts)
        )
    model.learn(*pictures(red=30, blue=30))
    if reason == "large":
        monkeypatch.setattr(revision, "SMALL_MODEL_IMAGES", 50)
    if reason == "uncached":
        monkeypatch.setenv("UPLAND_CACHE", str(tmp_path / "empty"))
    before = backbone(model)
    model.learn(*pictures(teal={"little": 3, "format 1": 40}.get(reason, 10)))
    assert backbone(model) == before


def test_a_batch_that_meets_another_s_revision_is_still_learned(
    tiny_presets, tmp_path, monkeypatch
):
    model, extracted = Classifier(tmp_path / "m", **tiny_presets), embedded.extracted
    model.learn(*pictures(red=5))

    def overtaken(*arguments):
        monkeypatch.setattr(embedded, "extracted", extracted)
        assert Classifier(tmp_path / "m").learn(*pictures(blue=5)).revised
        return extracted(*arguments)

    monkeypatch.setattr(embedded, "extracted", overtaken)
    assert model.learn(*pictures(teal=5)).version == 3


def test_queued_batches_follow_a_revision(tiny_presets, redis_url, serve, tmp_path, forgetful):
    model = Classifier(redis_url, **tiny_presets, image_store=tmp_path / "kept", learner="analytic")
    model.learn(*pictures(red=5))
    serve(redis_url)
    colours = ("blue", "teal", "olive", "gray")
    batches = [model.publish(*pictures(**{colour: 5})) for colour in colours]
    assert any([model.publisher.wait(batch).revised for batch in batches])  # noqa: C419
    assert [answer.label for answer in model.predict(PROBES)] == ["red", "blue", "teal", "olive"]


def test_corrections_are_exact_and_name_the_trace_in_the_backbone(tiny_presets, photos, tmp_path):
    model, folder = Classifier(tmp_path / "m", **tiny_presets), photos("p", red=20, blue=20)
    model.learn(folder)
    before = answers(model)
    model.learn(*pictures(teal=2))
    receipt = model.forget("teal")
    assert answers(model) == pytest.approx(before, abs=1e-3)
    assert receipt.exact
    assert not any("fitted" in warning for warning in receipt.warnings)
    assert "fitted on 1 image " in model.forget(images=folder / "red" / "0.png").warnings[0]
    shutil.rmtree(folder)
    model.rebuild()
    assert len(model.predictor.snapshot().backbone.fit.seen) == 39


def test_bench_takes_the_steps_that_learn_takes(tiny_presets, in_float32, photos, tmp_path):
    from upland.evaluation.bench import bench
    from upland.settings import Settings

    colours = ("#a00", "#a10", "#a01", "#b00")
    train = photos("data/train", **dict.fromkeys(colours, 6))
    test = photos("data/test", **dict.fromkeys(colours, 10))
    (run,) = bench(tmp_path / "data", Settings(**tiny_presets), 2).runs
    model = Classifier(tmp_path / "m", **tiny_presets)
    for step in run.steps:
        model.learn([train / name for name in step.classes])
    ours, theirs = model.evaluate(test), run.steps[-1].evaluation
    assert (ours.accuracy, ours.calibration_error) == pytest.approx(
        (theirs.accuracy, theirs.calibration_error), abs=1e-3
    )
