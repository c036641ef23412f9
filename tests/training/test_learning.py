import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.torch

from tests.making import picture
from upland import Classifier, UplandError
from upland.backbones.backbone import Backbone
from upland.learners import LEARNERS
from upland.settings import Settings
from upland.storage.store import Commit


def labels(model, *colours):
    return [p.label for p in model.predict([picture(colour, "probe") for colour in colours])]


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_learns_in_steps_across_reopenings(location, tiny, photos, learner):
    settings = tiny if learner == "analytic" else tiny | {"options": {}}
    Classifier(location, learner=learner, **settings).learn(photos("a", red=6, blue=6))
    receipt = Classifier(location).learn(photos("b", green=6, red=2))
    model = Classifier.open(location)
    assert (receipt.version, receipt.learned) == (2, 8)
    assert model.status().classes == {"blue": 6, "red": 8, "green": 6}
    assert labels(model, "green", "red", "blue") == ["green", "red", "blue"]


def test_images_in_memory_are_learned_under_their_labels(tmp_path, tiny):
    model = Classifier(tmp_path / "m", **tiny)
    model.learn([picture("red", 0), np.array(picture("blue", 0))], ["007", "café"])
    assert labels(model, "red", "blue") == ["007", "café"]
    assert model.predict([]) == []


def test_the_same_batch_again_is_duplicates_and_no_new_version(location, tiny, photos):
    model, folder = Classifier(location, **tiny), photos("a", red=3, blue=2)
    model.learn(folder)
    head = model.repository.store.head()
    assert (model.learn(folder).duplicates, model.repository.store.head()) == (5, head)
    receipt = model.learn(shutil.copytree(folder, folder.with_name("copy")))
    assert (receipt.version, receipt.learned, receipt.duplicates) == (1, 0, 5)


def test_one_image_under_two_labels_is_learned_twice_with_both_paths(tmp_path, tiny, photos):
    model, first, second = (
        Classifier(tmp_path / "m", **tiny),
        photos("a", red=2),
        photos("b", blue=1),
    )
    model.learn(first)
    shutil.copy(first / "red/0.png", second / "blue/same.png")
    (warning,) = model.learn(second).warnings
    assert str(first / "red/0.png") in warning
    assert str(second / "blue/same.png") in warning
    assert model.status().classes == {"red": 2, "blue": 2}


def test_broken_files_are_named_and_the_rest_is_learned(tmp_path, tiny, photos):
    folder = photos("a", red=2, blue=2)
    (folder / "red/empty.jpg").touch()
    (folder / "blue/cut.png").write_bytes((folder / "blue/0.png").read_bytes()[:200])
    receipt = Classifier(tmp_path / "m", **tiny).learn(folder)
    assert receipt.learned == 4
    assert {image.path for image in receipt.skipped} == {
        f"{folder}/red/empty.jpg",
        f"{folder}/blue/cut.png",
    }


def test_bad_batches_are_refused_and_the_model_stays(location, tiny, photos, tmp_path):
    model = Classifier(location, **tiny)
    model.learn(photos("a", red=2, blue=2))
    head = model.repository.store.head()
    for batch, label, cause in [
        ([b"not an image"], "green", "none of the 1 images is readable"),
        (tmp_path / "nowhere", None, "does not exist"),
        ([picture("red", 9)], "Red", "'Red' differs from 'red'"),
    ]:
        with pytest.raises(UplandError, match=cause):
            model.learn(batch, label)
    assert model.repository.store.head() == head


def test_a_failed_first_learn_leaves_no_file(tmp_path, tiny):
    with pytest.raises(UplandError, match="readable"):
        Classifier.open(tmp_path / "m", Settings(**tiny)).learn([b"junk"], "red")
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize(
    "other",
    [{"backbone": "resnet18.a1_in1k"}, {"preset": "fast"}, {"learner": "hiland"}, {"memory": 5}],
)
def test_settings_that_contradict_the_model_are_refused(tmp_path, tiny, photos, other):
    Classifier(tmp_path / "m", **tiny).learn(photos("a", red=1))
    assert Classifier(tmp_path / "m", **tiny).classes == ["red"]
    with pytest.raises(UplandError, match=f"created with {next(iter(other))}"):
        Classifier(tmp_path / "m", **other)


def test_other_weights_under_the_same_name_are_refused(tmp_path, tiny, photos):
    weights = shutil.copy(tiny["backbone"], tmp_path)
    Classifier(tmp_path / "m", **tiny | {"backbone": weights}).learn(photos("a", red=1))
    changed = {name: tensor + 1 for name, tensor in safetensors.torch.load_file(weights).items()}
    safetensors.torch.save_file(changed, weights)
    with pytest.raises(UplandError, match="is not the test_vit"):
        Classifier(tmp_path / "m").learn(photos("never seen", blue=1))


def test_the_cache_spares_a_second_extraction(tmp_path, tiny, photos, monkeypatch):
    folder = photos("a", red=3, blue=3)
    Classifier(tmp_path / "first", **tiny).learn(folder)
    monkeypatch.delattr(Backbone, "extract")
    assert Classifier(tmp_path / "second", **tiny).learn(folder).learned == 6


@pytest.mark.parametrize("selection", ["random", "herding"])
def test_a_bounded_memory_shares_its_room_among_the_classes(location, tiny, photos, selection):
    model = Classifier(location, memory=6, selection=selection, **tiny)
    model.learn(photos("a", red=8, blue=8))
    model.learn(photos("b", green=8, red=2))
    assert [members.kept for members in model.repository.read().current.classes.values()] == [
        2,
        2,
        2,
    ]
    assert model.learn(photos("a", red=8)).duplicates == 16


def test_rival_writers_each_get_a_version_of_their_own(location, tiny, photos):
    colours = ["red", "blue", "green", "yellow"]
    folders = [photos(colour, **{colour: 3}) for colour in colours]
    with ThreadPoolExecutor(4) as threads:
        receipts = list(threads.map(lambda f: Classifier(location, **tiny).learn(f), folders))
    assert sorted(receipt.version for receipt in receipts) == [1, 2, 3, 4]
    assert labels(Classifier(location), *colours) == colours


@pytest.mark.parametrize(
    ("head", "cause"), [(b'{"format": 3}', "upgrade Upland"), (b"[", "damaged")]
)
def test_a_newer_or_damaged_model_gets_a_clear_error(location, tiny, head, cause):
    store = Classifier(location, **tiny).repository.store
    store.commit(Commit(store.head(), head))
    with pytest.raises(UplandError, match=cause):
        Classifier(location)


def test_a_full_disk_leaves_the_last_version_whole(tmp_path, tiny, photos):
    model = Classifier(tmp_path / "m", **tiny)
    model.learn(photos("a", red=2, blue=2))
    limit = (tmp_path / "m").stat().st_size
    script = f"""
import resource, sys, upland
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
try:
    upland.Classifier(sys.argv[1]).learn(sys.argv[2])
except upland.UplandError as error:
    print(error, "ray" in sys.modules or "upland.storage.redis_store" in sys.modules)
"""
    command = [sys.executable, "-c", script, tmp_path / "m", photos("b", green=600)]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "free space" in said
    assert said.split()[-1] == "False", "the embedded path imports neither Ray nor the Redis store"
    assert model.status().classes == {"blue": 2, "red": 2}
    assert labels(model, "red", "blue") == ["red", "blue"]
