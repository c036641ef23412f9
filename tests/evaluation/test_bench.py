import json
import shutil
import statistics

import numpy as np
import pytest

from upland import Classifier
from upland.evaluation import bench as benchmark
from upland.evaluation.bench import with_usual_memory
from upland.settings import Settings

NARROW = ("--option", "width=64")


@pytest.fixture
def bench(upland):
    def run(*words):
        status, out, err = upland("bench", *words, *NARROW, "--json")
        assert status == 0, err
        return json.loads(out)

    return run


def groups(run):
    return [step["classes"] for step in run["steps"]]


def test_each_step_is_tested_on_all_classes_so_far(bench, npz, tmp_path):
    (order := tmp_path / "order.txt").write_text("a\nb\nc\nd\n")
    # One of c's two test rows lies on a.
    data = npz("abcd", test_features=np.eye(4)[[0, 0, 1, 1, 2, 0, 3, 3]])
    found = bench(data, "--base", 2, "--step", 1, "--order", order)
    assert groups(found["runs"][0]) == [["a", "b"], ["c"], ["d"]]
    assert found["final_accuracy"] == 7 / 8
    assert found["average_incremental_accuracy"] == pytest.approx((1 + 5 / 6 + 7 / 8) / 3)
    assert found["learn_seconds"] > 0


def test_orders_follow_from_the_seed_and_are_averaged(bench, npz):
    data = npz("abcd", test_features=np.eye(4)[[0, 0, 1, 1, 2, 0, 3, 3]])
    found = bench(data, "--step", 1, "--orders", 3, "--seed", 5)
    assert len({str(groups(run)) for run in found["runs"]}) == 3
    assert groups(found["runs"][1]) == groups(bench(data, "--step", 1, "--seed", 6)["runs"][0])
    averages = [run["average_incremental_accuracy"] for run in found["runs"]]
    assert len(set(averages)) > 1
    assert found["average_incremental_accuracy"] == pytest.approx(statistics.fmean(averages))


def test_an_order_file_may_come_from_windows_and_name_only_some_classes(bench, npz, tmp_path):
    (order := tmp_path / "order.txt").write_bytes("\ufeffcafe\u0301 \r\n\r\n007\r\na,b".encode())
    found = bench(npz(["007", "7", "a,b", "café"]), "--step", 2, "--order", order)
    assert groups(found["runs"][0]) == [["café", "007"], ["a,b"]]


def test_a_folder_is_extracted_and_its_bad_files_are_named(bench, photos, tiny_backbone):
    photos("set/train", red=4, blue=4, green=4)
    test = photos("set/test", red=2, blue=2, green=2)
    (test / "red/broken.png").write_bytes(b"")
    found = bench(test.parent, "--step", 2, "--backbone", tiny_backbone, "--size", 32)
    assert [step["evaluation"]["images"] for step in found["runs"][0]["steps"]] == [4, 6]
    assert found["final_accuracy"] == 1
    assert [image["path"] for image in found["skipped"]] == [str(test / "red/broken.png")]
    assert found["learn_seconds"] > found["extract_seconds"] > 0


@pytest.mark.parametrize(
    ("learner", "asked", "given"),
    [
        ("hiland", None, 2000),
        ("ias", None, 2000),
        ("hiland", 50, 50),
        ("hiland", "all", None),
        ("analytic", None, None),
    ],
)
def test_learners_that_replay_get_2000_exemplars_unless_told_otherwise(learner, asked, given):
    assert with_usual_memory(Settings.of(learner=learner, memory=asked)).memory == given


def test_the_command_applies_the_usual_memory(upland, npz):
    _, out, _ = upland("bench", npz("ab"), "--learner", "hiland", "--json")
    assert json.loads(out)["settings"]["memory"] == 2000


def assert_refused(answer, naming):
    status, out, err = answer
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert naming in err


@pytest.mark.parametrize(
    ("content", "naming"),
    [
        (b"\n", "is empty"),
        (b"a\nb\nb\n", "repeats b"),
        (b"a\nzebra\n", "names zebra"),
        ("a\nb\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_order_file_is_refused_with_its_cause(upland, npz, tmp_path, content, naming):
    (order := tmp_path / "order.txt").write_bytes(content)
    assert_refused(upland("bench", npz("ab"), "--order", order, *NARROW), naming)


@pytest.mark.parametrize(
    ("changes", "naming"),
    [
        ({"test_labels": None}, "test_labels is not a file"),
        ({"train_labels": np.zeros(3, int)}, "one label a row"),
        ({"test_features": np.full((4, 2), np.nan)}, "finite"),
        ({"test_features": np.ones((4, 3))}, "differ in width"),
        ({"class_names": np.array([{}, {}])}, "allow_pickle"),
    ],
)
def test_bad_features_are_refused_with_their_cause(upland, npz, changes, naming):
    assert_refused(upland("bench", npz("ab", **changes), *NARROW), naming)


def test_other_mistakes_are_refused_in_one_line(upland, npz, photos, tmp_path):
    data = npz("ab")
    assert_refused(upland("bench", tmp_path / "absent.npz"), "absent.npz")
    assert_refused(upland("bench", photos("flat", red=1)), "train")
    assert_refused(upland("bench", data, "--step", 0), "--step")
    assert_refused(upland("bench", data, "--learner", "oracle"), "oracle")
    assert_refused(upland("bench", data, "--report", tmp_path / "no/report.html"), "cannot write")
    assert_refused(upland("bench", data, "--report", data), "is an input")


@pytest.mark.parametrize(
    "chosen", [{"options": {"width": 64}}, {"learner": "hiland", "memory": 12}]
)
def test_it_measures_what_learn_does(photos, in_float32, tiny_backbone, tmp_path, chosen):
    shades = [f"#{n:x}{n:x}8" for n in range(4, 10)]
    train, test = (photos(f"set/{part}", **dict.fromkeys(shades, 9)) for part in ("train", "test"))
    shutil.copy(train / shades[0] / "0.png", train / shades[0] / "again.png")
    chosen = chosen | {"backbone": tiny_backbone, "size": 32}
    (run,) = benchmark.bench(train.parent, Settings(**chosen), step=2).runs
    model = Classifier(tmp_path / "m", **chosen)
    for step in run.steps:
        model.learn([train / name for name in sorted(step.classes)])
        found = model.evaluate(test)
        assert found.classes == step.evaluation.classes
        assert found.calibration_error == pytest.approx(
            step.evaluation.calibration_error, abs=0.005
        )
