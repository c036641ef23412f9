import json


def test_a_dry_run_lists_the_classes_and_learning_names_those_it_made(
    upland, photos, tiny_backbone, tmp_path
):
    flags = ["--model", model := tmp_path / "m", "--backbone", tiny_backbone, "--size", 32]
    folder = photos("set", red=2, blue=1)
    _, said, _ = upland("learn", folder, *flags, "--dry-run")
    assert said.split()[:6] == ["1", "blue", "(new)", "2", "red", "(new)"] and not model.exists()
    assert upland("learn", folder / "red", *flags)[1].endswith("New class: red\n")
    (folder / "l.csv").write_text("file,kind\nred/0.png,red\nblue/0.png,navy")
    named = ["--labels-from", "l.csv", "--label-column", "kind"]
    found = json.loads(upland("learn", folder, *flags, *named, "--dry-run", "--json")[1])
    assert (found["classes"], found["new_classes"]) == ({"navy": 1, "red": 1}, ["navy"])
    assert upland("learn", folder, *flags, "--zip-encoding", "klingon")[0] == 2
