import json

import pytest

from upland import Classifier


@pytest.fixture
def model(tmp_path, tiny, photos):
    Classifier(tmp_path / "m.upland", **tiny).learn(photos("first", blue=4, green=4, red=4))
    return tmp_path / "m.upland"


def test_classes_match_by_name_and_the_unmatched_are_named(upland, model, photos):
    test = photos("test", red=3, green=1, black=2)
    photos("other", blue=1).joinpath("blue/0.png").rename(test / "red/blue.png")
    status, out, err = upland("evaluate", test, "--model", model, "--json")
    found = json.loads(out)
    assert (status, found["images"], found["accuracy"]) == (0, 5, 4 / 5)
    assert found["mean_class_accuracy"] == (3 / 4 + 1) / 2
    assert "does not know them: black" in err
    assert "no test images of blue" in err


def test_a_folder_of_only_other_classes_is_refused(upland, model, photos):
    status, _, err = upland("evaluate", photos("test", black=1), "--model", model)
    assert status == 2 and "knows none of the classes black" in err


def test_an_unreadable_image_is_named_and_not_counted(upland, model, photos):
    (photos("test", red=2) / "red/0.png").write_bytes(b"")
    _, out, err = upland("evaluate", model.with_name("test"), "--model", model, "--json")
    assert json.loads(out)["images"] == 1 and "red/0.png" in err


def test_a_report_never_replaces_the_model(upland, model, photos):
    status, _, err = upland("evaluate", photos("test", red=1), "-m", model, "--report", model)
    assert status == 2 and "the model itself" in err
