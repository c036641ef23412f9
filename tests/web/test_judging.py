"""The daily loop over HTTP."""

import pytest

from tests.web.running import class_folders, classes, form, png, teach


def pile(**counts):
    return form({f"{c} {n}.png": png(c, f"pile {n}") for c in counts for n in range(counts[c])})


def test_suggestions_come_before_there_is_a_model(filed):
    found = filed.post("/suggest", files=pile(red=6, blue=3), data={"count": 2}).json()
    assert [image["path"].split()[0] for image in found["images"]] == ["red", "blue"]


def test_a_pile_gets_classes_and_groups(taught):
    teach(taught, class_folders(red=30, blue=30, green=30))
    found = taught.post("/sort?min_accuracy=0.9", files=pile(red=8, white=8)).json()
    kinds = {(i["path"].split()[0], i["label"], i["group"], i["file"]) for i in found["images"]}
    assert kinds == {("red", "red", None, None), ("white", None, "new-1", None)}


def test_a_wrong_label_is_found_explained_and_mended_by_id(client):
    teach(client, class_folders(red=12, blue=12) | {"red/odd.png": png("blue", "odd")})
    (suspect,) = client.get("/diagnose").json()["suspects"]
    near = client.post("/explain", content=png("blue", "odd")).json()["neighbours"]
    assert max(near, key=lambda image: image["similarity"])["id"] == suspect["id"]
    client.post("/relabel", json={"images": [{"id": suspect["id"], "label": "blue"}]})
    assert classes(client) == {"red": 12, "blue": 13}
    assert client.post("/forget", json={"label": "blue", "images": []}).status_code == 422
    assert client.post("/forget", json={"images": [suspect["id"]]}).json()["forgotten"] == 1
    assert client.post("/forget", json={"images": [suspect["id"]]}).status_code == 400
    assert classes(client) == {"red": 12, "blue": 12}


def test_the_gate_shows_in_passed(taught):
    files = form({"red/a.png": png("red", "a"), "green/b.png": png("blue", "b")})
    for least, passed in ((0.5, True), (0.6, False)):
        found = taught.post("/evaluate", files=files, data={"min_accuracy": least, "against": 1})
        assert (found.json()["passed"], found.json()["against"]["images"]) == (passed, 2)


def test_the_unknown_rate_may_be_a_form_field(taught):
    found = taught.post("/predict", files=pile(white=1), data={"unknown_rate": 0}).json()
    assert not found["predictions"][0]["unknown"]


@pytest.mark.parametrize(
    "call", ["GET /diagnose", *(f"POST /{p}" for p in ("explain", "suggest", "sort", "evaluate"))]
)
def test_the_token_is_needed_on_loopback_too(taught, call):
    assert taught.request(*call.split(), headers={"Authorization": ""}).status_code == 401
