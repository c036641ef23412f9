import csv
import io
import json
import sqlite3
import subprocess
import sys

import pytest

from upland import Classifier, cli


@pytest.fixture
def upland(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, on a model in UPLAND_MODEL. Gives status, out and err."""
    monkeypatch.setenv("UPLAND_MODEL", str(tmp_path / "m.upland"))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["upland", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return ended.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def folder(upland, photos, tiny_backbone):
    folder = photos("a", red=4, blue=4)
    (folder / "red/broken.jpg").touch()
    flags = "--backbone", tiny_backbone, "--size", 32, "--option", "width=256"
    status, out, err = upland("learn", folder, "--json", *flags)
    receipt = json.loads(out)
    assert (status, receipt["version"], receipt["learned"], receipt["duplicates"]) == (0, 1, 8, 0)
    assert receipt["skipped"][0]["path"] == f"{folder}/red/broken.jpg"
    assert "broken.jpg" in err
    return folder


def test_predict_prints_a_line_an_image_and_goes_past_broken_ones(upland, folder):
    status, out, err = upland("predict", folder / "red", "--json", "--top", 5)
    lines = [json.loads(line) for line in out.splitlines()]
    assert (status, [line["label"] for line in lines]) == (0, ["red"] * 4)
    assert lines[0].keys() == {"path", "label", "probability", "unknown", "novelty", "top"}
    assert len(lines[0]["top"]) == 2
    assert "broken.jpg" in err


def test_the_unknown_rate_is_a_share(upland, folder, photos):
    assert upland("predict", folder / "red", "--unknown-rate", 0.999999)[1].count("\tunknown") == 4
    found = upland("evaluate", photos("test", red=2), "--unknown-rate", 0.999999, "--json")[1]
    assert json.loads(found)["unknown_rate"] == 1
    status, _, err = upland("predict", folder / "red", "--unknown-rate", 5)
    assert (status, "such as 0.05" in err) == (2, True)


def test_names_stay_text_in_csv(upland, folder):
    upland("rename", "red", "=1+1")
    upland("rename", "blue", 'a,"b"')
    header, row = csv.reader(
        io.StringIO(upland("predict", folder / "red/0.png", "--csv", "--top", 2)[1])
    )
    assert header == [
        "path",
        "label",
        "probability",
        "unknown",
        "label_2",
        "probability_2",
        "novelty",
    ]
    assert (row[1], row[4]) == ("'=1+1", 'a,"b"')


def test_corrections_each_make_a_version(upland, folder, tmp_path):
    corrections = [
        ("relabel", folder / "red/0.png", "--label", "blue"),
        ("forget", "--image", folder / "red/1.png"),
        ("forget", "blue"),
        ("undo",),
        ("rebuild", "--size", 48),
    ]
    assert [json.loads(upland(*c, "--json")[1])["version"] for c in corrections] == [2, 3, 4, 5, 6]
    assert upland("copy", tmp_path / "m.upland", tmp_path / "copy")[0] == 0
    assert json.loads(upland("status", "--json", "--model", tmp_path / "copy")[1])["classes"] == {
        "blue": 5,
        "red": 2,
    }


def test_mistakes_get_one_line_and_status_2(upland, folder, tmp_path):
    new = "--model", tmp_path / "new"
    for arguments, cause in [
        (["learn", "nowhere", *new], "nowhere does not exist"),
        (["learn", folder / "red/0.png"], "--label"),
        (["learn", folder / "red/broken.jpg", "--label", "x"], "readable"),
        (["learn", folder, "--backbone", "resnet18"], "upland rebuild"),
        (["learn", folder, "--preset", "quick", *new], "'quick'"),
        (["learn", folder, "--learner", "svm", *new], "analytic, hiland"),
        (["learn", folder, "--learner", "hiland", "--memory", 0, *new], "memory=0"),
        (["learn", folder, "--backbone", "resnet19", *new], "not a timm model"),
        (["learn", folder, "--size", 64, *new], "name a backbone too"),
        (["learn", folder, "--option", "depth=3", *new], "depth"),
        (["predict", folder, *new], "there is no model"),
        (["predict", folder, "--top", 0], "--top"),
        (["status", "--model", folder], "cannot use"),
        (["publish", folder], "has no queue"),
        (["export", tmp_path / "m.upland"], "the model itself"),
        (["up", "--ray", "127.0.0.1:1", "--dir", tmp_path / "service"], "needs Redis"),
        (["frobnicate"], "frobnicate"),
    ]:
        status, out, err = upland(*arguments)
        assert (status, out, err.count("\n")) == (2, "", 1), (arguments, err)
        assert cause in err
    assert not (tmp_path / "new").exists()
    assert json.loads(upland("status", "--json")[1])["version"] == 1


def test_help_status_and_publish_start_without_torch(redis_url, tiny, photos):
    Classifier(redis_url, **tiny)
    for arguments in (
        ["--help"],
        ["status", "-m", redis_url],
        ["publish", photos("a", red=1), "-m", redis_url],
    ):
        command = [sys.executable, "-X", "importtime", "-m", "upland", *arguments]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        imported = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
        assert "upland.cli" in imported
        assert not imported & {"torch", "ray", "fastapi"}


def test_a_command_that_succeeds_ends_without_a_word_on_stderr(folder, photos):
    command = [sys.executable, "-m", "upland", "predict", photos("uncached", blue=1)]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""


def test_history_is_listed_tagged_restored_and_used(upland, folder, photos, tmp_path):
    assert json.loads(upland("tag", "good", "--json")[1])["version"] == 1
    assert "history still holds" in upland("forget", "red")[2]
    assert (
        json.loads(upland("predict", folder / "red/0.png", "--version", "good", "--json")[1])[
            "label"
        ]
        == "red"
    )
    test = photos("test", red=4, blue=4)
    assert json.loads(upland("evaluate", test, "--version", 1, "--json")[1])["images"] == 8
    assert upland("undo", "--expect", 1)[0] == 2
    assert "took back `forgot red`; `upland restore 2`" in upland("undo", "--expect", 2)[1]
    assert json.loads(upland("restore", 2, "--json")[1])["version"] == 4
    assert "erased forgotten images from good" in upland("prune")[1]
    good, last = json.loads(upland("history", "--json")[1])["versions"]
    assert (good["tags"], last["change"], last["time"][-1]) == (["good"], "restored version 2", "Z")
    lines = [json.loads(line) for line in upland("list", "blue", "--json")[1].splitlines()]
    assert [(line.keys(), line["label"]) for line in lines] == [
        ({"id", "label", "source"}, "blue")
    ] * 4
    upland("list", "--into", tmp_path / "out")
    assert {file.stem for file in tmp_path.glob("out/blue/*")} == {line["id"] for line in lines}
    assert upland("rebuild", "--memory", 2)[0] == upland("rebuild", "--memory", "all")[0] == 0
    assert json.loads(upland("status", "--json")[1])["exemplars"] == 4


def test_trouble_that_is_not_the_users_mistake_gets_one_line_and_status_1(upland, folder, tmp_path):
    with sqlite3.connect(tmp_path / "m.upland") as database:
        database.execute("DELETE FROM blobs")
    for model in (tmp_path / "m.upland", f"unix://{tmp_path}/gone.sock"):
        status, out, err = upland("status", "--model", model)
        assert (status, out, err.count("\n")) == (1, "", 1)
