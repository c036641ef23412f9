"""What a crash or a bad disk can do to a model."""

import contextlib
import signal
import subprocess
import sys

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.storage.test_stored import STORED, answers, teach
from upland import Classifier, UplandError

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
