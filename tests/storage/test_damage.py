"""What a crash or a bad disk can do to a model."""

import contextlib
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.storage.test_stored import STORED, answers, teach
from upland import Classifier, UplandError
from upland.errors import TransientError
from upland.storage import open_store

KILLED_IN_THE_COMMIT = """
import itertools, os, sys
from tests.storage.test_stored import teach
from upland import Classifier
from upland.storage import blobs, redis_store

fetch, count, redis_store.REQUEST_BYTES = blobs.StoredBlobs.__getitem__, itertools.count(), 0
die = lambda: os.kill(os.getpid(), 9)
blobs.StoredBlobs.__getitem__ = lambda *key: die() if next(count) > 60 else fetch(*key)
teach(Classifier.open(sys.argv[1]), [3], count=500_000)
"""


def test_a_step_killed_while_it_writes_leaves_the_last_version_whole(location):
    model = Classifier.open(STORED / "format-1-analytic.sqlite").copy(location)
    before = answers(model)[1]
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_THE_COMMIT, location])
    assert killed.returncode == -signal.SIGKILL
    np.testing.assert_array_equal(answers(Classifier.open(location))[1], before)
    teach(model, [3])
    assert model.status().classes["elk"] == 12
    assert set(model.repository.store.keys("blobs")) == model.repository.read().needed_blobs()


@settings(max_examples=150)
@given(st.data())
def test_a_damaged_file_answers_as_before_or_gets_a_clear_error(tmp_path_factory, data):
    original = STORED / "format-1-analytic.sqlite"
    content = np.fromfile(original, np.uint8)
    places = st.sampled_from(np.flatnonzero(content).tolist()) | st.integers(0, 120)
    for place in data.draw(st.lists(places, min_size=1, max_size=3)):
        content[place] ^= data.draw(st.integers(1, 255))
    content.tofile(damaged := tmp_path_factory.mktemp("damaged") / "model")
    with contextlib.suppress(UplandError):
        found = answers(Classifier.open(damaged))[1]
        np.testing.assert_allclose(found, np.loadtxt(original.with_suffix(".txt")), atol=1e-3)


ON_A_FULL_DISK = """
import resource, sys, upland
model = upland.Classifier.open("model")
resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))
for attempt in (lambda: model.export("shop.onnx"), lambda: model.copy("copy")):
    try:
        attempt()
    except upland.StoreError as error:
        print(error)
"""


def test_on_a_full_disk_export_keeps_the_last_file_and_copy_leaves_none(tmp_path, tiny, photos):
    (place := tmp_path / "place").mkdir()
    Classifier(place / "model", **tiny).learn(photos("a", red=3, blue=3))
    (place / "shop.onnx").write_text("yesterday's")
    said = subprocess.check_output([sys.executable, "-c", ON_A_FULL_DISK], cwd=place, text=True)
    assert said.count("free space") == 2
    assert sorted(file.name for file in place.iterdir()) == ["model", "shop.onnx"]
    assert (place / "shop.onnx").read_text() == "yesterday's"


def test_a_copy_that_a_full_redis_refuses_leaves_nothing(tmp_path, tiny, photos, redis_url):
    (model := Classifier(tmp_path / "m", **tiny)).learn(photos("a", red=400, blue=400))
    target = open_store(redis_url)
    with target.client() as client:
        client.config_set("maxmemory", client.info("memory")["used_memory"] + 200_000)
        try:
            with pytest.raises(TransientError, match="maxmemory"):
                model.copy(redis_url, image_store=tmp_path / "pictures")
        finally:
            client.config_set("maxmemory", 0)
    assert (target.head(), target.keys("blobs"), list(tmp_path.glob("pictures/*"))) == (
        None,
        [],
        [],
    )
