"""Corrections from a CSV list, and `predict`'s own CSV as a list."""

import pytest

from tests.making import picture
from upland import Classifier, UsageError


@pytest.fixture
def model(tmp_path, tiny, photos):
    (model := Classifier(tmp_path / "m", **tiny)).learn(photos("shop", red=6, blue=6))
    return model


def test_a_list_of_paths_and_ids_is_one_commit(upland, model, tmp_path):
    (tmp_path / "shop/red/1.png").unlink()
    rows = ["shop/red/0.png,blue", "shop/red/1.png,pink", "shop/red/2.png,red", "shop/red/3.png,"]
    rows += [f"{model.list('blue')[0].id},red"]
    (tmp_path / "fixes.csv").write_text("\n".join(["path,label", *rows]))
    status, out, err = upland("relabel", tmp_path / "fixes.csv", "-m", tmp_path / "m")
    assert (status, out) == (0, "Version 2: moved 3 images.\n") and "line 5" in err
    assert model.status().classes == {"red": 5, "blue": 6, "pink": 1}


@pytest.mark.parametrize(
    ("row", "cause"),
    [("shop/red/9.png,blue", "has not learned"), ("shop/red/0.png,pink", "both 'blue' and 'pink'")],
)
def test_one_bad_row_changes_nothing(model, tmp_path, row, cause):
    (tmp_path / "fixes.csv").write_text(f"path,label\nshop/red/0.png,blue\n{row}\n")
    with pytest.raises(UsageError, match=cause):
        model.relabel(tmp_path / "fixes.csv")
    assert model.status().version == 1


def test_python_gives_a_label_for_each_image(model, tmp_path):
    images = [tmp_path / "shop/red/0.png", tmp_path / "shop/blue/0.png"]
    assert model.relabel(images, ["a", "b"]).learned == 2
    assert [e.source for name in "ab" for e in model.list(name)] == list(map(str, images))
    with pytest.raises(UsageError, match="no new label"):
        model.relabel(images)


def test_learning_what_predict_wrote_leaves_out_the_unknown(upland, model, tmp_path, photos):
    new = photos("new", red=1, blue=1)
    picture("yellow", 0).save(new / "odd.png")
    table = upland("predict", new, "-m", tmp_path / "m", "--csv")[1]
    (tmp_path / "guesses.csv").write_text(table)
    _, out, err = upland("learn", tmp_path / "guesses.csv", "-m", tmp_path / "m")
    assert "learned 2 images" in out and "marked unknown are left out: line 3" in err
