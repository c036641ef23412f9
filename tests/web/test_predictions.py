import asyncio
import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.making import eventually, picture
from tests.web.running import class_folders, form, png, teach
from upland.backbones.cache import FeatureCache
from upland.backbones.encoder import Encoder
from upland.classifier import Classifier
from upland.images import Item, decode
from upland.inference.predictor import Snapshot
from upland.web.predictions import TURN_IMAGES, Predictions


def test_several_images_are_answered_in_order_as_python_answers_them(taught, tmp_path):
    images = [png(colour, f"new {n}") for n in range(7) for colour in ("red", "blue", "green")]
    files = [("image", ("same.png", data)) for data in [*images, b"no image"]]
    answer = taught.post("/predict", files=files, data={"top": 2}).json()
    expected = Classifier.open(tmp_path / "model.upland").predict(images, top=2)
    assert [(p["label"], p["unknown"], len(p["top"])) for p in answer["predictions"]] == [
        (p.label, p.unknown, 2) for p in expected
    ]
    assert [image["path"] for image in answer["skipped"]] == ["same.png"]


def test_a_picture_of_no_class_is_unknown_and_leaves_the_cache_alone(taught, monkeypatch):
    for method in ("get", "put"):
        monkeypatch.delattr(FeatureCache, method)
    answer = taught.post("/predict?name=odd.png&top=9", content=png("white")).json()
    (prediction,) = answer["predictions"]
    assert (prediction["path"], prediction["unknown"]) == ("odd.png", True)
    assert len(prediction["top"]) == 3


def test_a_damaged_archive_loses_no_other_answer_and_all_bad_files_are_named(taught):
    bad = {"cut.zip": b"PK\3\4", "a.png": b"", "b.jpg": b"", "c.txt": b"text"}
    answer = taught.post("/predict", files=form(bad | {"red.png": png("red")})).json()
    assert len(answer["predictions"]) == 1 and "cut.zip" in answer["warnings"][0]
    detail = taught.post("/predict", files=form(bad)).json()["detail"]
    assert all(name in detail for name in bad)


def test_a_stream_has_a_line_and_a_picture_for_each_image(taught):
    images = [b"", *(png(colour, n) for n in range(TURN_IMAGES) for colour in ("red", "blue"))]
    files = [("files", ("same.png", data)) for data in images]
    head, bad, *rest = map(
        json.loads, taught.post("/predict?stream=true", files=files).iter_lines()
    )
    assert (head["version"], head["images"], bad.keys()) == (1, len(images), {"path", "reason"})
    assert [line["label"] for line in rest] == ["red", "blue"] * TURN_IMAGES
    for line, data in zip(rest, images[1:], strict=True):
        assert (decode(base64.b64decode(line["picture"]), 32) == decode(data, 32)).all()


def test_the_unknown_rate_moves_the_line_and_not_the_novelty(taught):
    def red(query):
        return taught.post(f"/predict?unknown_rate={query}", content=png("red"))

    strict, lax = (red(rate).json()["predictions"][0] for rate in (0.999999, 0))
    assert (strict["unknown"], lax["unknown"], strict["novelty"]) == (True, False, lax["novelty"])
    assert {red(rate).status_code for rate in (5, -1, "nan")} == {400}


def test_what_cannot_be_predicted_is_refused_with_the_reason(filed):
    def refusal(**request):
        answer = filed.post("/predict", **request)
        assert 400 <= answer.status_code < 500
        return answer.json()["detail"]

    assert "knows no classes" in refusal(content=png("red"))
    assert filed.get("/health").json() == {"version": 0, "ready": False}
    teach(filed, class_folders(red=1))
    eventually(lambda: filed.get("/health").json()["ready"])
    assert "no images" in refusal(content=b"")
    assert "not an image" in refusal(content=b"plain text")
    assert "cannot read" in refusal(content=png("red")[:60])
    assert "top" in refusal(content=png("red"), params={"top": 0})
    for top in ("0", "many"):
        assert "top=" in refusal(files=form({"a.png": png("red")}), data={"top": top})


def test_predictions_go_on_while_a_batch_is_in_the_backbone(taught, monkeypatch):
    inside, go, forward = threading.Event(), threading.Event(), Encoder._in_batches

    def held(backbone, network, images):
        if len(images) == 5:
            inside.set()
            go.wait(60)
        return forward(backbone, network, images)

    monkeypatch.setattr(Encoder, "_in_batches", held)
    files = {f"{n}.png": png("yellow", f"held {n}") for n in range(5)}
    with ThreadPoolExecutor() as threads:
        learning = threads.submit(teach, taught, files, label="yellow")
        try:
            assert inside.wait(60)
            assert taught.post("/predict", content=png("red"), timeout=20).json()["version"] == 1
        finally:
            go.set()
    assert learning.result().json()["version"] == 2


def run(model, *requests):
    """Puts all requests in line before the thread starts."""
    predictions = Predictions(model.repository)

    async def whole(request):
        turns = [turn async for turn in predictions.answers(*request)]
        (version,) = {version for version, _ in turns}
        return version, [answer for _, answers in turns for answer in answers]

    async def together():
        tasks = [asyncio.create_task(whole(request)) for request in requests]
        await asyncio.sleep(0)
        predictions.start()
        return await asyncio.gather(*tasks)

    try:
        return asyncio.run(together())
    finally:
        predictions.stop()


def test_waiting_requests_share_a_pass_and_each_gets_its_own_answer(tiny, tmp_path, monkeypatch):
    model, colours = Classifier(tmp_path / "m.upland", **tiny), ["red", "green", "blue"]
    model.learn([picture(colour, 0) for colour in colours], colours)
    passes, predict = [], Snapshot.predict
    monkeypatch.setattr(
        Snapshot, "predict", lambda *given: passes.append(len(given[1])) or predict(*given)
    )
    requests = [([Item(c, None, lambda c=c: png(c, 1))], top) for top, c in enumerate(colours, 1)]
    answers = [answer for _, (answer,) in run(model, *requests)]
    assert passes == [1, 3]  # The first one warms the backbone.
    assert [(a.label, len(a.top)) for a in answers] == [("red", 1), ("green", 2), ("blue", 3)]


def test_a_long_request_keeps_to_one_version(tiny, tmp_path):
    model = Classifier(tmp_path / "m.upland", **tiny)
    model.learn([picture("red", 0)], "old")
    renaming = Item("first", None, lambda: model.rename("old", "new") and png("red"))
    rest = [Item("next", None, lambda: png("red"))] * TURN_IMAGES
    ((version, answers),) = run(model, ([renaming, *rest], 1))
    assert (version, {answer.label for answer in answers}) == (1, {"old"})
    assert model.classes == ["new"]
