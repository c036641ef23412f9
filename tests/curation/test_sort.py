import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.making import picture
from upland import Classifier, UsageError
from upland.curation.filing import Filing
from upland.curation.pile import Answers
from upland.curation.sorting import decide
from upland.images import Item, class_name, scan_labelled
from upland.learners import Analytic


@pytest.fixture
def model(tmp_path, tiny, photos):
    (model := Classifier(tmp_path / "m", **tiny)).learn(photos("first", red=30, blue=30))
    return model


@pytest.fixture
def pile(photos):
    return photos("pile", red=10, blue=10, yellow=9, white=8, black=1)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_pile_is_sorted_tidied_and_learned(upland, model, pile, tmp_path):
    (pile / "broken.png").write_bytes(b"\x89PNG")
    before, into = contents(pile), tmp_path / "sorted"
    flags = "--min-accuracy", 0.7, "--json"  # Where half is new, it is wary of the other half too.
    status, out, err = upland("sort", pile, "--into", into, "-m", tmp_path / "m", *flags)
    found = json.loads(out)
    assert status == 0 and "broken.png" in err and contents(pile) == before
    assert (found["sorted"], found["unsure"]) == (20, 1)
    assert found["groups"] == [{"name": "new-1", "images": 9}, {"name": "new-2", "images": 8}]
    places = {(Path(i["path"]).parent.name, Path(i["file"]).parent.name) for i in found["images"]}
    expected = {"yellow": "new-1", "white": "new-2", "black": "unsure"}
    assert places == {("red", "red"), ("blue", "blue"), *expected.items()}
    assert all(Path(i["file"]).read_bytes() == before[Path(i["path"])] for i in found["images"])
    (into / "new-1").rename(into / "lemon")
    assert "new-2, unsure" in model.learn(into).warnings[0]
    assert model.status().classes == {"red": 40, "blue": 40, "lemon": 9}


def test_one_stranger_is_not_sorted_however_sure_the_rest_is(model, photos):
    found = model.sort(photos("pile", red=20, white=1), min_accuracy=0.5)
    assert (found.images[-1].label, found.images[0].label) == (None, "red")


def test_a_pile_may_be_one_image(model):
    assert model.sort(picture("red", 1)).images[0].label == "red"
    stranger = model.sort(picture("white", 1))
    assert stranger.unsure == 1 and "to be 95% right" in stranger.warnings[0]
    assert len(model.suggest(picture("white", 1)).images) == 1


def test_a_class_of_the_users_may_be_called_unsure(model, pile, tmp_path):
    model.rename("red", "unsure")
    model.rename("blue", "new-1")
    model.sort(pile, tmp_path / "sorted", min_accuracy=0.7)
    model.learn(shutil.make_archive(tmp_path / "sorted", "zip", tmp_path / "sorted"))
    assert model.status().classes == {"unsure": 40, "new-1": 40}


def test_sorting_again_respects_what_the_user_did(model, pile):
    first = model.sort(pile, into := pile / "sorted")
    (into / "red/0.png").rename(into / "blue/put here.png")
    picture("red", "mine").save(into / "red/0.png")
    before = contents(into)
    again = model.sort(pile, into)
    assert contents(into) == before and len(again.images) == len(first.images)
    assert "had 38 images already" in again.warnings[0]


def test_links_lead_to_the_files_and_an_archives_images_are_copied(model, photos, tmp_path):
    archive = shutil.make_archive(tmp_path / "more", "zip", photos("more", red=1))
    found = model.sort([photos("pile", red=1), archive], tmp_path / "to", link=True, min_accuracy=0)
    link, copy = (Path(image.file) for image in found.images)
    assert link.readlink() == tmp_path / "pile/red/0.png"
    assert not copy.is_symlink() and copy.name == "0 (2).png"


@pytest.mark.parametrize(
    ("into", "accuracy", "cause"), [("m", 0.9, "cannot make"), ("to", 95, "is no share")]
)
def test_mistakes_are_refused(model, pile, tmp_path, into, accuracy, cause):
    with pytest.raises(UsageError, match=cause):
        model.sort(pile, tmp_path / into, min_accuracy=accuracy)


ODD = [
    "..",
    ".",
    "a/b",
    "a_b",
    "A_B",
    "/etc",
    "CON",
    ".hidden",
    "train",
    "test",
    "unsure",
    "x" * 200,
]
NAMES = st.sampled_from([*ODD, "é" * 200, "__MACOSX", "new-1", "a.", " a", "b.zip"]) | st.text(
    st.characters(categories=["L", "P", "S"]), min_size=1, max_size=4
)


@given(st.lists(st.tuples(NAMES | st.none() | st.integers(0, 1), NAMES), min_size=1, max_size=8))
def test_any_class_and_file_names_are_read_back_as_they_were(images):
    kinds = ["plain", *(class_name(k) if isinstance(k, str) else k for k, _ in images)]
    names = ["plain", *(name for _, name in images)]
    data = [b"\x89PNG\r\n\x1a\n%d" % number for number in range(len(kinds))]
    items = [Item(name, None, own.__bytes__) for name, own in zip(names, data, strict=True)]
    with tempfile.TemporaryDirectory() as root:
        Filing(into := Path(root, "into")).file(items, kinds)
        assert [*Path(root).iterdir()] == [into]
        found = {item.read(): item.label for item in scan_labelled([into]).items}
    assert found == {d: k for d, k in zip(data, kinds, strict=True) if isinstance(k, str)}


def sorted_by(shuffled, taught, piled, accuracy=0.95):
    features, labels = shuffled
    learned = np.concatenate([np.flatnonzero(labels[:20_000] == name)[:15] for name in taught])
    rows = 20_000 + np.flatnonzero(np.isin(labels[20_000:30_000], piled))
    learner = Analytic(width=2048).fit(features[learned], labels[learned])
    answers = Answers.of(features[rows], learner.calibrated_scorer())
    right = learner.classes_[answers.columns] == labels[rows]
    return decide(features[rows], answers, accuracy), answers, right, labels[rows]


@pytest.mark.parametrize("accuracy", [0.9, 0.95])
def test_on_real_features_it_dares_about_as_much_as_hindsight_would(shuffled, accuracy):
    found, answers, right, _ = sorted_by(shuffled, range(40), range(40), accuracy)
    means = right[answers.probabilities.argsort(descending=True)].cumsum() / np.arange(
        1, len(right) + 1
    )
    assert right[found.trusted].mean() == pytest.approx(accuracy, abs=0.03)
    assert len(found.trusted) >= 0.8 * np.flatnonzero(means >= accuracy).max()


def test_on_real_features_untaught_kinds_get_groups_and_not_classes(shuffled):
    found, _, right, labels = sorted_by(shuffled, range(0, 30, 10), range(0, 60, 10))
    counts = [np.bincount(labels[rows]) for rows in found.groups]
    assert {own.argmax() for own in counts if own.max() > own.sum() / 2} >= {30, 40, 50}
    assert right[found.trusted].mean() > 0.9
