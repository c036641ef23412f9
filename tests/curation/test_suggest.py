import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from upland import Classifier
from upland.curation.suggesting import pick
from upland.learners import Analytic


def colours(found):
    return [Path(image.path).parent.name for image in found.images]


def test_before_a_model_exists_each_kind_is_asked_for(upland, tiny_presets, photos, tmp_path):
    pile = photos("pile", red=20, blue=8, white=4)
    (pile / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    for model in ((), ("-m", tmp_path / "m")):
        status, out, err = upland("suggest", pile, "--count", 3, "--json", *model)
        lines = [json.loads(line) for line in out.splitlines()]
        assert [Path(line["path"]).parent.name for line in lines] == ["red", "blue", "white"]
        assert [(line["label"], line["group"]) for line in lines[:2]] == [(None, 1), (None, 2)]
        assert status == 0 and "broken.jpg" in err and not (tmp_path / "m").exists()


def test_what_has_no_label_yet_comes_before_more_of_what_has(tiny, photos, tmp_path):
    (model := Classifier(tmp_path / "m", **tiny)).learn(photos("first", red=6, blue=6))
    found = model.suggest(photos("pile", red=20, blue=20, yellow=4), 1)
    assert (colours(found), found.images[0].label) == (["yellow"], None)


def test_learned_images_are_never_suggested_even_with_no_memory(tiny, photos, tmp_path):
    (model := Classifier(tmp_path / "m", memory=0, **tiny)).learn(photos("first", red=3, blue=3))
    found = model.suggest(tmp_path / "first", 5)
    assert found.images == [] and "only 0 images" in found.warnings[0]


def test_the_list_and_the_folder_go_back_into_learn(upland, tiny, photos, tmp_path):
    model, pile = Classifier(tmp_path / "m", **tiny), photos("pile", red=5, blue=3)
    table = upland("suggest", pile, "-m", tmp_path / "m", "--count", 2, "--csv")[1]
    header, first, second = csv.reader(io.StringIO(table))
    with (tmp_path / "todo.csv").open("w") as file:
        csv.writer(file).writerows([header, [first[0], "cherry", *first[2:]], second])
    assert model.learn(tmp_path / "todo.csv").learned == 1
    (image,) = model.suggest(pile, 1, into=tmp_path / "todo").images
    shutil.move(Path(image.file).parent, tmp_path / "todo/plum")
    model.learn(tmp_path / "todo")
    assert model.status().classes == {"cherry": 1, "plum": 1}


def test_on_real_features_no_twin_of_a_pick_or_of_a_learned_image_is_picked(shuffled):
    originals = shuffled[0][:60].float()
    noise = torch.randn(4, *originals.shape, generator=torch.Generator().manual_seed(0))
    copies = (originals + 0.1 * originals.std() * noise).flatten(0, 1)
    rows = pick(copies, 100, learned=[originals[:20]]).rows
    assert sorted(row % 60 for row in rows) == list(range(20, 60))


@pytest.mark.filterwarnings("ignore:The number of unique classes")
@pytest.mark.parametrize("each", [1, 2, 3])
def test_on_real_features_suggestions_are_worth_twice_as_many_random_labels(shuffled, each):
    features, labels = shuffled

    def accuracy(rows):
        learner = Analytic(width=2048).fit(features[rows], labels[rows])
        return learner.score(features[-5000:], labels[-5000:])

    at_random = [accuracy(rows[: 200 * each]) for rows in np.arange(3000).reshape(3, -1)]
    assert accuracy(pick(features[:8000], 100 * each)[0]) >= np.mean(at_random)


@pytest.mark.parametrize("count", [0, 5001])
def test_a_count_out_of_range_is_refused(upland, photos, count):
    status, _, err = upland("suggest", photos("pile", red=1), "--count", count)
    assert status == 2 and "give 1 to 5000" in err
