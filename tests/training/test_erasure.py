"""After `forget` and `prune`, the bytes of an image and of its features are nowhere."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.making import picture
from upland import Classifier
from upland.images.chunks import image_digest
from upland.storage import is_redis


def everything_on_disk(model, tmp_path):
    """And, for Redis, in its memory."""
    folders, held = [tmp_path / "pictures", Path(os.environ["UPLAND_CACHE"])], []
    if is_redis(str(store := model.repository.store)):
        with store.client() as client:
            folders.append(Path(client.config_get("dir")["dir"]))
            held = [client.dump(key) or b"" for key in client.keys(store.address.key("*"))]
    files = [*tmp_path.glob("model*"), *(file for folder in folders for file in folder.rglob("*"))]
    return b"".join([*held, *(file.read_bytes() for file in files if file.is_file())])


@pytest.mark.parametrize("memory", [None, 100, 2])
def test_prune_erases_a_forgotten_image_everywhere(
    location, keeping, serve, photos, tmp_path, memory
):
    model, folder = (
        Classifier(location, memory=memory, **keeping),
        photos(location[-8:], red=5, blue=5),
    )
    if is_redis(location):
        with model.repository.store.client() as client:
            client.config_set("rdbcompression", "no")  # Or the search could miss what is there.
        serve(location)
    picture("red", f"secret {location}").save(secret := folder / "red/secret.png")
    model.learn(secret, "red")
    model.tag("first")
    (example,) = model.list(into=tmp_path / "out")
    row = model.repository.read().current.classes["red"].exemplars()[0]
    model.learn(folder)
    model.tag("shipped")
    model.predict(secret)
    traces = {
        "picture": Path(example.file).read_bytes()[100:200],
        "features": row.tobytes(),
        "features as the learner holds them": row.astype(np.float32).tobytes(),
        "digest": image_digest(secret.read_bytes()),
        "source": b"secret.png",
    } | ({"original": secret.read_bytes()[100:200]} if is_redis(location) else {})
    model.forget(images=secret)
    model.predict(secret)  # Which puts its features back in the cache.
    before = everything_on_disk(model, tmp_path)
    assert [name for name, trace in traces.items() if trace not in before] in (
        [],
        ["features as the learner holds them"],
    )
    assert model.prune().tags == ("first", "shipped")
    after = everything_on_disk(model, tmp_path)
    assert [name for name, trace in traces.items() if trace in after] == []
    assert model.predict(picture("red", 9), version="shipped")[0].label == "red"


def test_a_tagged_version_keeps_what_was_undone_or_learned_again(location, keeping, photos):
    model = Classifier(location, **keeping)
    model.learn(photos("a", red=2))
    model.learn(photos("b", blue=2))
    model.forget("blue")
    model.undo()
    model.tag("both")
    model.restore(1)
    assert model.prune().tags == ()
    model.restore("both")
    assert len(model.repository.store.picture_keys(model.status().pictures)) == 4
    assert model.status().classes == {"red": 2, "blue": 2}


@pytest.mark.parametrize("detour", ["undone and redone", "learned again and undone"])
def test_an_image_is_still_erased_after_a_detour(tmp_path, tiny, photos, detour):
    model, folder = Classifier(tmp_path / "m", **tiny), photos("a", red=2, blue=2)
    model.learn(folder)
    model.tag("both")
    model.forget("blue")
    if detour == "undone and redone":
        model.restore(model.undo().undone)
    else:
        model.learn(folder)
        model.undo()
    assert model.prune().tags == ("both",)
    assert len(model.repository.store.picture_keys(model.status().pictures)) == 2
