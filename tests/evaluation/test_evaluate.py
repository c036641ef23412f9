import json
import shutil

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


def test_learned_images_are_left_out_and_that_is_said(upland, model, photos):
    status, _, err = upland("evaluate", model.with_name("first"), "-m", model)
    assert status == 2 and "has learned all these images (12)" in err
    shutil.copy(model.with_name("first") / "blue/0.png", photos("test", red=2) / "red/copy.png")
    _, out, err = upland("evaluate", model.with_name("test"), "-m", model, "--json")
    assert [json.loads(out)[key] for key in ("images", "learned", "accuracy")] == [2, 1, 1]
    assert "left out 1 image that the model has learned" in err


@pytest.mark.parametrize(("least", "status"), [(0.75, 0), (0.76, 3), (75, 2)])
def test_the_gate_of_a_least_accuracy(upland, model, photos, least, status):
    test = photos("test", red=3, blue=1)
    (test / "blue/0.png").rename(test / "red/blue.png")
    assert upland("evaluate", test, "-m", model, "--min-accuracy", least)[0] == status


@pytest.mark.parametrize(("lost", "status"), [(4, 0), (5, 3)])
def test_only_a_loss_beyond_noise_fails_and_new_classes_do_not_hide_it(
    upland, model, photos, lost, status
):
    (classifier := Classifier(model)).tag("live")
    classifier.forget("green")
    classifier.learn(photos("second", white=4))
    test, report = photos("test", red=3, green=lost, white=20), model.with_name("report.html")
    gate = ("evaluate", test, "-m", model, "--against", "live")
    code, out, err = upland(*gate, "--json", "--report", report)
    found = json.loads(out)["against"]
    assert (code, found["lost"], found["gained"]) == (status, lost, 0)
    assert found["p_value"] == pytest.approx(0.5**lost)
    assert [(c["label"], c["accuracy"]) for c in found["worse_classes"]] == [("green", 0)]
    assert ("most of all on green" in err) == bool(status)
    assert "Against version 1" in report.read_text() and "green: 100% to 0%" in upland(*gate)[1]


def test_a_version_is_no_worse_than_itself(model, photos):
    found = Classifier(model).evaluate(photos("test", red=2), against=1)
    assert found.passed and (found.against.p_value, found.against.worse_classes) == (1, [])
