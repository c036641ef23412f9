import inspect
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

from tests.making import picture
from upland import Classifier, UsageError
from upland.images import chunks

IMAGES = [picture(colour, "new") for colour in ("red", "blue", "purple", "green", "red")]


@pytest.fixture
def model(location, tiny, photos):
    (model := Classifier(location, **tiny)).learn(photos("shop", red=4, blue=4, green=4))
    return model


def test_rows_follow_the_images_and_columns_the_classes(model, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_IMAGES", 2)
    by_label = [{c.label: c.probability for c in p.top} for p in model.predict(IMAGES, top=3)]
    expected = [[own[label] for label in model.classes] for own in by_label]
    assert model.predict_proba(IMAGES).tolist() == expected
    features = model.embed(IMAGES)
    assert features.dtype == np.float32 and (features[0] == features[4]).all()
    scored = model.predictor.snapshot().scorer.classify(features)[0]
    np.testing.assert_allclose(scored, expected, atol=0.05)


@pytest.mark.parametrize("method", ["embed", "predict_proba"])
def test_an_unreadable_image_never_shifts_the_rows(model, method):
    with pytest.raises(UsageError, match="cannot read image 1"):
        getattr(model, method)([IMAGES[0], b"\xff\xd8\xff", IMAGES[1]])


def test_a_worker_process_answers_from_the_same_model(model):
    expected = model.predict(IMAGES)
    assert len(pickle.dumps(model)) < 2000
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert [p.label for p in pool.submit(model.predict, IMAGES).result()] == [
            p.label for p in expected
        ]
        pool.submit(model.rename, "red", "cherry").result()
    assert "cherry" in model.classes


FORKING = """
import multiprocessing, os, sys, torch, upland
torch.set_num_threads(2)
model = upland.Classifier("m", backbone=sys.argv[1], size=32, options={"width": 1024})
model.learn("shop")
model.predict("shop")
os.chdir("shop")
with multiprocessing.get_context("fork").Pool(2) as pool:
    found = pool.map_async(model.predict, ["red/0.png", "blue/0.png"]).get(60)
print(*(own[0].label for own in found))
"""


def test_forked_workers_answer_after_their_parent_has_used_its_threads(tiny, photos, tmp_path):
    photos("shop", red=40, blue=40)
    command = [sys.executable, "-c", FORKING, tiny["backbone"]]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "red blue\n"


def test_every_method_has_a_signature_for_tools_to_read():
    methods = inspect.getmembers(Classifier, inspect.isfunction)
    signatures = {name: inspect.signature(method) for name, method in methods}
    assert signatures["history"].return_annotation.__origin__ is list
