import io
import tempfile
import zipfile

import pytest

from tests.making import eventually
from tests.web.running import class_folders, classes, form, png
from upland.backbones.encoder import Encoder
from upland.curation import review, similarity
from upland.errors import DiskFull, TransientError, UsageError
from upland.training import embedded
from upland.web import limits, piles

PILE = f"/piles/{'a' * 32}"


@pytest.fixture(autouse=True)
def no_twins(monkeypatch):
    monkeypatch.setattr(similarity, "TWIN_SHARE", 0)
    monkeypatch.setattr(piles, "RETRY_SECONDS", 0.05)


def hold(client, **counts):
    files = {f"{c}/{n}.png": png(c, f"pile {n}") for c, size in counts.items() for n in range(size)}
    assert client.put(PILE, files=form(files)).json()["files"] == len(files)


def asked(client):
    """By id, each image's colour and guess, once the model has learned all labels."""

    def settled():
        state = client.get(PILE).json()
        return not state["waiting"] and (state["groups"] or state["finished"]) and state

    groups = eventually(settled)["groups"]
    return {i["id"]: (i["path"].split("/")[0], g["label"]) for g in groups for i in g["images"]}


def label(client, ids, name):
    return client.post(f"{PILE}/labels", json={"images": list(ids), "label": name})


def test_rounds_follow_each_other_until_the_pile_is_done(client, monkeypatch):
    monkeypatch.setattr(review, "ROUND_IMAGES", 4)
    hold(client, red=5, blue=5)
    label(client, [passed := next(iter(asked(client)))], None)
    while images := asked(client):
        assert len(images) <= 4 and passed not in images
        for id, (colour, _) in images.items():
            label(client, [id], colour).raise_for_status()
    assert sorted(classes(client).values()) == [4, 5]
    files = zipfile.ZipFile(io.BytesIO(client.get(f"{PILE}/sorted?min_accuracy=1").content))
    assert sum(name.startswith(("red/", "blue/")) for name in files.namelist()) >= 9


def test_a_new_model_takes_the_piles_networks_so_nothing_is_extracted_twice(
    start, tiny_presets, tmp_path, monkeypatch
):
    hold(client := start(str(tmp_path / "model.upland"), tiny_presets), red=6, blue=6)
    images = asked(client)
    monkeypatch.delattr(Encoder, "outputs")
    for colour in ("red", "blue"):
        label(client, [id for id in images if images[id][0] == colour][:3], colour)
    assert len(left := asked(client)) == 6 and client.get(PILE).json()["error"] is None
    assert classes(client) == {"red": 3, "blue": 3}
    assert all(guess in (colour, None) for colour, guess in left.values())


def test_a_label_that_is_undone_is_asked_about_again_and_none_is_given_twice(taught):
    hold(taught, yellow=3)
    first, *_ = asked(taught)
    assert "only in case" in label(taught, [first], "RED").json()["detail"]
    assert "has no image" in label(taught, ["0" * 32], "red").json()["detail"]
    for name in ("yellow", "gold"):
        label(taught, [first], name)
    assert first not in asked(taught) and "gold" not in classes(taught)
    taught.post("/undo")
    eventually(lambda: first in asked(taught))


@pytest.mark.parametrize("error", [TransientError, DiskFull, UsageError])
def test_labels_outlast_an_outage_and_come_back_after_a_refusal(error, taught, monkeypatch):
    def fail(*_):
        raise error("the store is away")

    hold(taught, yellow=3)
    first, second, _ = asked(taught)
    with monkeypatch.context() as patch:
        patch.setattr(embedded, "learn", fail)
        label(taught, [first], "yellow")
        eventually(lambda: "is away" in taught.get(PILE).text)
    assert ("is away" in label(taught, [second], "gold").text) or error is not UsageError
    assert (first in asked(taught)) == (error is UsageError) == ("yellow" not in classes(taught))
    label(taught, [first], "yellow")
    eventually(lambda: "is away" not in taught.get(PILE).text)


def test_a_discarded_pile_leaves_its_labels_and_no_files(taught, tmp_path, monkeypatch):
    (spool := tmp_path / "spool").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(spool))
    monkeypatch.setattr(limits, "MAX_PILES", 1)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, data in class_folders(yellow=3).items():
            archive.writestr(name, data)
    assert taught.put(PILE, content=b"no image").status_code == 400
    assert taught.put(PILE, content=packed.getvalue()).status_code == 202
    assert taught.put(f"/piles/{'b' * 32}", content=png("red")).status_code == 409
    first, *_ = asked(taught)
    assert taught.get(f"{PILE}/images/{first}").headers["content-type"] == "image/png"
    assert taught.get(f"{PILE}/sorted").is_success
    label(taught, [first], "yellow")
    assert taught.delete(PILE).status_code == 204 and taught.get(PILE).status_code == 404
    assert not [*spool.glob("*.zip")]
    eventually(lambda: "yellow" in classes(taught) and not [*spool.iterdir()])
