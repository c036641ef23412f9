import csv
import io
import json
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
    assert lines[0].keys() == {"path", "label", "probability", "unknown", "top"}
    assert len(lines[0]["top"]) == 2
    assert "broken.jpg" in err


def test_names_stay_text_in_csv(upland, folder):
    upland("rename", "red", "=1+1")
    upland("rename", "blue", 'a,"b"')
    header, row = csv.reader(
        io.StringIO(upland("predict", folder / "red/0.png", "--csv", "--top", 2)[1])
    )
    assert header == ["path", "label", "probability", "unknown", "label_2", "probability_2"]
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
