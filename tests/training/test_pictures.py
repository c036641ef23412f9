import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.making import picture
from upland import Classifier, StoreError, UsageError
from upland.images import decode
from upland.storage import is_redis


@pytest.fixture
def model(location, keeping):
    return Classifier(location, **keeping)


def stored_pictures(model):
    return model.repository.store.picture_keys(model.status().pictures)


def test_a_kept_photo_is_small_upright_and_holds_only_pixels(model, tmp_path):
    scene = np.asarray(Image.effect_mandelbrot((3000, 2000), (-2, -1, 1, 1), 60))
    photo = Image.fromarray(np.stack([scene, 255 - scene, np.roll(scene, 500)], 2))
    exif = Image.Exif()
    exif[0x0112], exif[0x010E] = 6, "where I live"
    photo.save(file := io.BytesIO(), "JPEG", exif=exif, comment="where I live", xmp=b"where I live")
    model.learn([file.getvalue()], "scene")
    (example,) = model.list(into=tmp_path / "out")
    kept = Image.open(example.file)
    assert (kept.size, len(kept.getexif())) == ((423, 635), 0)
    assert b"where I live" not in (data := Path(example.file).read_bytes())
    assert len(data) < 60_000
    upright = np.asarray(photo.rotate(-90, expand=True).resize(kept.size), int)
    assert abs(np.asarray(kept) - upright).mean() < 4


def test_images_from_the_queue_are_kept_and_nothing_waits_afterwards(
    redis_url, tiny, serve, tmp_path
):
    model = Classifier(redis_url, image_store=tmp_path / "pictures", **tiny)
    serve(redis_url)
    model.learn([image := picture("red", 0)], "red")
    (example,) = model.list(into=tmp_path / "out")
    assert np.array_equal(decode(Path(example.file).read_bytes(), 224), image)
    model.tag("later")  # By then the coordinator has tidied up.
    assert not list(tmp_path.glob("pictures/*/incoming/*"))


def test_an_object_store_holds_them_as_a_folder_does(redis_url, tiny, serve, photos, tmp_path):
    model = Classifier(redis_url, image_store="memory://bucket/pictures", **tiny)
    serve(redis_url)
    model.learn(photos("a", red=2, blue=3))
    model.forget("red")
    model.prune()
    assert len(stored_pictures(model)) == 3
    assert all(example.file for example in model.list(into=tmp_path / "out"))


def test_a_model_says_once_whether_it_keeps_pictures(location, tiny, photos, caplog):
    Classifier(location, **tiny).learn(photos("a", red=2))
    Classifier(location, **tiny).learn(photos("b", blue=2))
    (said,) = [r.message for r in caplog.records if r.name.startswith("upland.storage")]
    assert ("keeps no pictures" if is_redis(location) else "keeps a reduced copy") in said


def test_rebuilding_needs_no_file_but_prefers_one(model, photos, tiny, tmp_path):
    folder = photos("a", red=3, blue=3)
    picture("red", "large").resize((700, 700)).save(folder / "red/large.png")
    model.learn(folder)
    fresh = Classifier(tmp_path / "fresh", **tiny | {"size": 48})
    fresh.learn(folder)

    def same_features():
        ours, theirs = (m.repository.read().current.classes["red"] for m in (model, fresh))
        return (ours.exemplars() == theirs.exemplars()).all(1).sum()

    model.rebuild(size=48)
    assert same_features() == 4
    shutil.rmtree(folder)
    assert (model.rebuild().learned, same_features()) == (7, 3), "small pictures are kept exactly"
    assert model.predict(picture("blue", 9))[0].label == "blue"


def test_an_image_is_followed_to_where_it_was_last_seen(location, tiny, photos):
    model, folder = Classifier(location, images=False, **tiny), photos("a", green=3, red=3)
    model.learn(folder)
    (folder / "green").rename(folder / "bottles")
    model.rename("green", "bottles")
    assert model.learn(folder).version == 2
    (folder / "red/0.png").rename(folder / "bottles/odd.png")
    model.relabel(folder / "bottles/odd.png", "bottles")
    model.learn([(folder / "red/1.png").read_bytes()], "red")
    model.restore(1)
    assert {example.source for example in model.list()} == set(map(str, folder.glob("*/*")))
    assert model.rebuild(drop_missing=True).learned == 6


def test_a_bounded_memory_bounds_the_pictures(location, keeping, photos):
    model = Classifier(location, memory=4, **keeping)
    model.learn(photos("a", red=9, blue=9))
    assert len(stored_pictures(model)) == 4
    model.learn(photos("b", green=9, teal=9))
    model.prune()
    assert len(stored_pictures(model)) == 4


def test_a_copy_has_its_own_pictures_but_none_that_was_forgotten(
    model, photos, tmp_path, redis_url
):
    model.learn(photos("a", red=2, blue=3))
    assert "history still holds the forgotten pictures" in model.forget("red").warnings[0]
    in_redis = model.copy(redis_url + "-copy", image_store=tmp_path / "pictures")
    in_file, bare = in_redis.copy(tmp_path / "copy"), model.copy(tmp_path / "bare", images=False)
    model.forget("blue")
    model.prune()
    assert [len(stored_pictures(each)) for each in (model, in_redis, in_file)] == [0, 3, 3]
    assert b"IHDR" in (tmp_path / "copy").read_bytes()
    assert b"IHDR" not in (tmp_path / "bare").read_bytes()
    assert (bare.status().pictures, bare.classes) == (None, ["blue"])


def test_pictures_start_and_stop_only_when_the_owner_asks(location, tiny, photos, tmp_path):
    model, folder = Classifier(location, images=False, **tiny), photos("a", red=3)
    model.learn(folder)
    with pytest.raises(UsageError, match="keep-images"):
        Classifier(location, images=True)
    with pytest.raises(UsageError, match="keeps no pictures"):
        model.list(into=tmp_path / "out")
    (folder / "red/0.png").unlink()
    receipt = model.keep_images(tmp_path / "pictures" if is_redis(location) else None)
    assert [image.path for image in receipt.skipped] == [f"{folder}/red/0.png"]
    model.learn(photos("b", blue=1))
    assert len(stored_pictures(model)) == 3
    model.keep_images(off=True)
    assert not any(
        b"IHDR" in f.read_bytes()
        for f in [*tmp_path.glob("pictures/*/*"), *tmp_path.glob("*.upland")]
    )


def test_a_missing_image_store_is_named_and_can_be_moved(redis_url, tiny, photos, tmp_path):
    model = Classifier(redis_url, image_store=tmp_path / "first", **tiny)
    model.learn([picture("red", 0)], "red")
    model.keep_images(tmp_path / "second")
    assert (len(stored_pictures(model)), list(tmp_path.glob("first/*"))) == (1, [])
    shutil.rmtree(tmp_path / "second")
    with pytest.raises(StoreError, match=r"not at .*second"):
        model.learn(photos("a", blue=1))
    assert model.classes == ["red"]


def test_any_class_name_gets_a_folder_of_its_own_inside_the_target(tmp_path, tiny):
    names = ["../up", "a/b", "a_b", ".hidden", "x" * 255, "고양이", "__MACOSX"]
    model = Classifier(tmp_path / "m", **tiny)
    model.learn([picture("red", name) for name in names], names)
    files = [Path(example.file) for example in model.list(into=tmp_path / "out")]
    assert {file.parents[1] for file in files} == {tmp_path / "out"}
    assert {"a_b", "고양이"} < {file.parent.name for file in files}
    (again := Classifier(tmp_path / "again", **tiny)).learn(tmp_path / "out")
    assert list(again.status().classes.values()) == [1] * len(names)
