import threading
import time
from pathlib import Path

import numpy as np
import pytest

from tests.generated import batch, digest, refs
from tests.making import eventually, picture
from upland import Classifier, UsageError
from upland.examples import as_bytes
from upland.learners.analytic import sums
from upland.storage import history
from upland.training import writer
from upland.training.batches import Batch
from upland.training.commands import Forget
from upland.training.writer import Writer

PROBES = [picture(colour, "probe") for colour in ("red", "blue", "green", "teal")]


@pytest.fixture
def model(location, keeping, photos):
    """Version 1 knows red, version 2 blue as well, and version 3 green."""
    model = Classifier(location, **keeping)
    for colour in ("red", "blue", "green"):
        model.learn(photos(colour, **{colour: 4}))
    return model


def answers(model, **version):
    found = model.predict(PROBES, top=9, **version)
    return [{c.label: pytest.approx(c.probability, abs=1e-3) for c in p.top} for p in found]


def test_undo_says_what_it_took_back_and_restore_redoes_it(model):
    before, receipt = answers(model), model.undo()
    assert (receipt.change, receipt.undone) == ("took back `learned 4 images of 1 class`", 3)
    assert model.classes == ["red", "blue"]
    assert model.restore(receipt.undone).version == 5
    assert answers(model) == before
    assert [kept.change for kept in model.history()[4:]] == [receipt.change, "restored version 3"]
    model.undo()
    assert model.classes == ["red", "blue"]


def test_undo_refuses_a_version_that_the_caller_has_not_seen(model):
    with pytest.raises(UsageError, match=r"at version 3 \(learned 4 images.*not 2"):
        model.undo(expect=2)
    assert model.undo(expect=3).version == 4


def test_an_earlier_version_answers_as_it_did(model, photos, location):
    model.tag("shipped")
    before = answers(model)
    model.forget("red")
    model.learn(photos("more", blue=3, teal=5))
    assert answers(Classifier.open(location), version="shipped") == before != answers(model)
    assert answers(model, version=3) == before
    assert list(model.evaluate(photos("test", red=2, teal=1), version=2).classes) == ["red"]
    with pytest.raises(UsageError, match="no tag 'shiped'"):
        model.predict(PROBES, version="shiped")


def test_a_class_that_comes_back_takes_its_old_column(model):
    before = answers(model)
    model.forget("red")
    assert answers(model, version=3) == before
    model.undo()
    assert (model.classes, answers(model)) == (["red", "blue", "green"], before)


def test_a_tag_keeps_its_version_and_its_pictures_until_it_is_removed(model, monkeypatch):
    monkeypatch.setattr(history, "KEPT_VERSIONS", 2)
    store, place = model.repository.store, model.status().pictures
    model.tag("good")
    model.forget("red")
    for name in "abc":
        model.rename(model.classes[0], name)
    assert [(kept.version, kept.tags) for kept in model.history()] == [
        (3, ("good",)),
        (6, ()),
        (7, ()),
    ]
    assert len(store.picture_keys(place)) == 12
    for name, cause in [
        ("good", "is on version 3"),
        ("12", "cannot be a tag"),
        ("a b", "cannot be"),
    ]:
        with pytest.raises(UsageError, match=cause):
            model.tag(name)
    model.tag("good", remove=True)
    assert [kept.version for kept in model.history()] == [6, 7]
    assert len(store.picture_keys(place)) == 8
    assert set(store.keys("blobs")) == model.repository.read().needed_blobs()


def test_the_only_class_can_be_forgotten_brought_back_and_added_to(location, tiny, photos):
    model = Classifier(location, **tiny)
    model.learn(photos("a", red=4))
    model.forget("red")
    model.undo()
    model.learn(photos("b", blue=4))
    assert [p.label for p in Classifier.open(location).predict(PROBES[:2])] == ["red", "blue"]


@pytest.mark.parametrize("memory", [None, 1000])
def test_small_changes_take_little_room(tmp_path, memory, monkeypatch):
    monkeypatch.setattr(sums, "WAITING_ROWS", 16)
    model = Classifier(path := tmp_path / "m", memory=memory, options={"width": 1024})
    teach = Writer(model.repository).learn
    teach([batch([(n, f"class {n % 200}") for n in range(2000)], width=256)])
    first = Path(path).stat().st_size
    for n in range(20):
        teach([batch([(5000 + n, f"class {n}")], width=256)])
    assert [kept.version for kept in model.history()] == list(range(22))
    # Each whole state is 5 MB. Bounded, a version also holds the pages of the sums that it changed.
    assert (Path(path).stat().st_size - first) / 20 < (30_000 if memory is None else 1_000_000)


def test_the_last_hundred_versions_are_kept(tmp_path):
    model = Classifier(tmp_path / "m", options={"width": 16})
    Writer(model.repository).learn([batch([(n, "a")]) for n in range(105)])
    assert [kept.version for kept in model.history()] == list(range(6, 106))
    model.restore(6)
    assert model.status().classes == {"a": 6}


def test_forgetting_one_image_of_a_large_class_stores_only_its_pages(tmp_path):
    model = Classifier(tmp_path / "m", options={"width": 16})
    Writer(model.repository).learn([batch([(n, "large") for n in range(4000)], width=512)])
    before = model.repository.read().current.classes["large"]
    first = next(n for n in range(4000) if digest(n) == as_bytes(before.digests)[0])
    Writer(model.repository).apply(Forget(images=refs([first])), Batch("forget"))
    after = model.repository.read().current.classes["large"]
    assert len(before.record.features) > 20
    assert len(set(after.record.features) - set(before.record.features)) <= 1
    np.testing.assert_array_equal(after.exemplars(700), before.exemplars(701)[1:])


def test_a_slow_writer_does_not_starve_behind_a_quick_one(location, monkeypatch):
    Classifier(location, options={"width": 16})
    step, attempts, done = writer.step, [], threading.Event()

    def slowly(version, change, *more, **flags):
        if change.parts[0].labels == ["slow"]:
            attempts.append(version)
            time.sleep(0.3)
            assert len(attempts) < 4, "it starves"
        return step(version, change, *more, **flags)

    def hurry():
        quick = Writer(Classifier.open(location).repository)
        for image in range(1, 10_000):
            quick.learn([batch([(image, "quick")])])
            if done.is_set():
                return

    monkeypatch.setattr(writer, "step", slowly)
    (rival := threading.Thread(target=hurry)).start()
    try:
        eventually(lambda: Classifier.open(location).classes)
        Writer(Classifier.open(location).repository).learn([batch([(0, "slow")])])
    finally:
        done.set()
        rival.join()
    assert len(attempts) == 1


def test_a_model_with_no_classes_keeps_its_settings(location, tiny):
    Classifier(location, memory=50, **tiny)
    with pytest.raises(UsageError, match="created with seed 0, not 3"):
        Classifier(location, seed=3)
    Classifier(location).rebuild(seed=3)
    found = Classifier(location, seed=3).status().settings
    assert (found.memory, found.options["width"]) == (50, 256)
