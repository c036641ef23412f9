import json
import shlex
import shutil

import numpy as np
import pytest
import torch

from tests.making import picture
from upland import Classifier
from upland.backbones.extracted import Extracted
from upland.curation import diagnosis
from upland.errors import UplandError
from upland.evaluation.scoring import interval
from upland.inference.predictor import scorer_of
from upland.learners import LEARNERS
from upland.training.batches import Batch
from upland.training.writer import Writer


@pytest.fixture
def muddled(photos):
    """A blue picture lies among the red ones. Names need quoting, and one looks like a flag."""
    folder = photos("it's $mine", red=12, blue=12, green=12)
    (folder / "blue/0.png").rename(folder / "red/a b.png")
    (folder / "blue").rename(folder / "-deep blue")
    return folder


@pytest.mark.parametrize("zipped", [False, True])
def test_the_printed_line_mends_a_wrong_label(upland, muddled, tiny, tmp_path, zipped):
    source = shutil.make_archive(tmp_path / "all", "zip", muddled) if zipped else muddled
    (model := Classifier(path := tmp_path / "my model", **tiny)).learn(source)
    status, out, _ = upland("diagnose", "--model", path)
    assert status == 0
    assert "97.2%" in out and "36 images" in out and "one sitting" in out
    assert "red taken for -deep blue: 1 of 13" in out
    (line,) = [line for line in out.splitlines() if "upland relabel" in line]
    assert upland(*shlex.split(line)[1:])[0] == 0
    after = model.diagnose()
    assert (after.accuracy, after.suspects, after.classes["-deep blue"].images) == (1, [], 12)


def test_json_names_the_suspect_and_leaves_a_redis_url_out(upland, muddled, tiny, redis_url):
    Classifier(redis_url, **tiny).learn(muddled)
    _, out, err = upland("diagnose", "--model", redis_url, "--json")
    (suspect,) = json.loads(out)["suspects"]
    path = str(muddled / "red/a b.png")
    assert (suspect["path"], suspect["label"], suspect["suggested"]) == (path, "red", "-deep blue")
    assert shlex.split(suspect["fix"]) == ["upland", "relabel", path, "--label", "-deep blue"]
    assert "set UPLAND_MODEL" in err


def test_two_classes_suffice_and_an_image_from_memory_is_named_by_id(upland, tiny, tmp_path):
    images = [picture(colour, seed) for colour in ("red", "blue") for seed in range(12)]
    Classifier(tmp_path / "m", **tiny).learn(images, ["red"] * 11 + ["blue"] * 13)
    (suspect,) = json.loads(upland("diagnose", "-m", tmp_path / "m", "--json")[1])["suspects"]
    assert shlex.split(suspect["fix"])[2:5] == [suspect["id"], "--label", "red"]


def test_blocks_change_nothing_and_a_class_beyond_one_is_named(muddled, tiny, monkeypatch):
    (model := Classifier(muddled.with_name("m"), **tiny)).learn(muddled)
    monkeypatch.setattr("upland.sittings.RIVAL_SHARE", 1e-6)  # Twins are judged within a block.
    whole = model.diagnose()
    monkeypatch.setattr("upland.curation.labels.BLOCK_ROWS", 13)
    in_blocks = model.diagnose()
    assert (in_blocks.classes, in_blocks.warnings) == (whole.classes, [])
    assert [s.path for s in in_blocks.suspects] == [s.path for s in whole.suspects]
    monkeypatch.setattr("upland.curation.labels.BLOCK_ROWS", 12)
    assert model.diagnose().images == 35
    assert model.diagnose().warnings[0].endswith("looked at: red")


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_is_diagnosed_once_it_can_hold_images_out(
    learner, tiny, photos, tmp_path, monkeypatch
):
    monkeypatch.setattr("upland.sittings.RIVAL_SHARE", 1e-6)  # Chance twins would decide which.
    own = {"width": 256}.items() if "width" in LEARNERS[learner].Options.model_fields else ()
    model = Classifier(tmp_path / "m", **tiny | {"learner": learner, "options": dict(own)})
    model.learn(photos("first", red=1, blue=1, white=1))
    with pytest.raises(UplandError, match="enough images to hold one out"):
        model.diagnose()
    model.learn(photos("second", red=11, blue=11))
    found = model.diagnose()
    assert (found.accuracy, list(found.classes), found.suspects) == (1, ["blue", "red"], [])
    assert found.warnings[0].endswith("hold one out: white")


@pytest.mark.parametrize(
    ("memory", "counts", "cause"),
    [(0, {"red": 3, "blue": 3}, "keeps no exemplars"), (None, {"red": 3}, "fewer than two")],
)
def test_a_model_with_nothing_to_go_on_is_told_why(memory, counts, cause, tiny, photos, tmp_path):
    (model := Classifier(tmp_path / "m", memory=memory, **tiny)).learn(photos("first", **counts))
    with pytest.raises(UplandError, match=cause):
        model.diagnose()


def test_a_bounded_memory_says_how_little_was_checked(muddled, tiny):
    (model := Classifier(muddled.with_name("m"), memory=12, **tiny)).learn(muddled)
    assert "only 12 of the 36 images" in model.diagnose().warnings[0]


def learned_features(path, features, labels):
    """A model, from rows that are each their own source."""
    repository = Classifier(path, options={"width": 1024}).repository
    digests = np.random.default_rng(0).integers(256, size=(len(labels), 16), dtype=np.uint8)
    sources = [str(row) for row in range(len(labels))]
    part = Extracted("", features, digests, labels.astype(str).tolist(), sources, [])
    Writer(repository).learn([Batch("all", [part])])
    return repository, scorer_of(repository.read().current)


@pytest.fixture(scope="module")
def cifar(data):
    """Twenty classes: 100 training images of each, and the 400 others."""
    with np.load(data / "features/cifar100-dinov2s-112.npz") as arrays:
        features, labels = arrays["train_features"], arrays["train_labels"]
    rows = np.stack([np.flatnonzero(labels == name) for name in range(20)])
    # Shuffled, since the file's order keeps a class's varieties together.
    rows = np.random.default_rng(0).permuted(rows, axis=1)
    return [(features[part.ravel()], labels[part.ravel()]) for part in np.hsplit(rows, [100])]


def test_on_real_features_the_estimate_foretells_accuracy_on_new_images(cifar, tmp_path):
    learned, (features, labels) = cifar
    repository, scorer = learned_features(tmp_path / "m", *learned)
    names = np.array([int(name) for name in repository.read().current.classes])
    actual = (names[scorer(torch.tensor(features).float())[0].argmax(1)] == labels).mean()
    found = diagnosis.diagnose(repository)
    noise = actual - interval(actual, len(labels))[0]  # The other images are a sample too.
    assert abs(found.accuracy - actual) < found.margin + noise < 0.025


def test_on_real_features_planted_labels_are_found_and_few_clean_ones(cifar, tmp_path):
    (features, right), random = cifar[0], np.random.default_rng(0)
    planted, labels = random.choice(len(right), 100, replace=False), right.copy()
    labels[planted] = (right[planted] + random.integers(1, 20, 100)) % 20
    suspects = diagnosis.diagnose(learned_features(tmp_path / "m", features, labels)[0]).suspects
    suggested = {int(suspect.path): int(suspect.suggested) for suspect in suspects}
    assert sum(suggested.get(row) == right[row] for row in planted) >= 80
    assert len(suggested.keys() - set(planted)) <= 0.2 * len(suggested)


@pytest.mark.parametrize("seed", range(3))
def test_on_real_features_a_batch_that_outnumbers_its_class_is_found(cifar, tmp_path, seed):
    (features, right), random = cifar[0], np.random.default_rng(seed)
    names = random.choice(20, 6, replace=False)
    good = [np.flatnonzero(right == name)[:12] for name in names]
    rows = np.concatenate([*good, np.flatnonzero(right == names[0])[12:27]])
    labels = np.concatenate([right[rows[:-15]], [names[1]] * 15])
    order = random.permutation(len(rows))  # So that their sources do not give them away.
    repository, _ = learned_features(tmp_path / "m", features[rows][order], labels[order])
    suspects = diagnosis.diagnose(repository).suspects
    found = [s for s in suspects if order[int(s.path)] >= 72 and s.suggested == str(names[0])]
    assert len(found) >= max(12, 0.8 * len(suspects))


def test_the_saved_fixes_are_one_relabel(upland, muddled, tiny, tmp_path):
    (muddled / "green/0.png").rename(muddled / "red/green.png")
    (muddled / "green").rename(muddled / "=grün")
    (model := Classifier(path := tmp_path / "m", **tiny)).learn(muddled)
    assert upland("diagnose", "-m", path, "--fixes", fixes := tmp_path / "fixes.csv")[0] == 0
    assert ",'=grün," in fixes.read_text() and ",=" not in fixes.read_text()
    assert upland("relabel", fixes, "-m", path)[1] == "Version 2: moved 2 images.\n"
    assert model.status().classes == {"red": 12, "-deep blue": 12, "=grün": 12}
    assert "ends in .csv" in upland("diagnose", "-m", path, "--fixes", tmp_path / "fixes.txt")[2]


def test_on_real_features_near_duplicates_in_two_classes_are_listed(cifar, tmp_path):
    features, labels = (array[::5].copy() for array in cifar[0])
    noise = np.random.default_rng(0).normal(0, 0.2 * features.std(dtype=float), features.shape[1])
    features[300], features[399], features[21] = features[7] + noise, features[40], features[20]
    found = diagnosis.diagnose(learned_features(tmp_path / "m", features, labels)[0]).duplicates
    assert [{image.source for image in pair.images} for pair in found] == [
        {"40", "399"},
        {"7", "300"},
    ]
