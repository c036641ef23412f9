import threading
from concurrent.futures import ThreadPoolExecutor

from tests.making import eventually
from tests.web.running import class_folders, classes, form, png, teach
from upland.classifier import Classifier
from upland.images.decoder import decode
from upland.storage.redis_store import RedisStore
from upland.storage.repository import Repository
from upland.streaming import queue
from upland.web import limits


def test_a_batch_is_accepted_learned_and_then_used(client):
    accepted = client.post("/batches", files=form(class_folders(red=3, blue=4)))
    assert accepted.status_code == 202
    where = accepted.headers["location"]
    assert where == f"/batches/{accepted.json()['batch']}"
    eventually(lambda: client.get(where).json()["state"] == "learned")
    assert client.get(where).json()["learned"] == 7
    assert classes(client) == {"red": 3, "blue": 4}
    answer = client.post("/predict", content=png("blue", "new")).json()
    assert (answer["version"], answer["predictions"][0]["label"]) == (1, "blue")
    assert client.get("/batches/never-sent").status_code == 404
    assert client.delete(where).status_code == 400


def test_each_correction_is_in_use_as_soon_as_it_is_answered(client):
    def best():
        return client.post("/predict", content=png("red", "new")).json()["predictions"][0]["label"]

    teach(client, class_folders(red=3, blue=3))
    assert client.post("/rename", json={"old": "red", "new": "a/b ?#%"}).json()["version"] == 2
    assert best() == "a/b ?#%"
    assert client.post("/forget", json={"label": "a/b ?#%"}).json()["forgotten"] == 3
    assert best() == "blue"
    assert client.post("/undo").json()["version"] == 4
    assert best() == "a/b ?#%"
    refused = client.post("/forget", json={"label": "purple"})
    assert refused.status_code == 400 and "purple" in refused.json()["detail"]
    assert client.post("/forget", json={}).json()["detail"].endswith("give a label or images")
    assert "Content-Type" in client.post("/forget", data={"label": "blue"}).json()["detail"]
    assert client.get("/status").json()["versions"][-1]["version"] == 4


def test_duplicates_bad_images_and_near_twins_are_reported_as_by_learn(client):
    files = class_folders(red=2)
    first = teach(client, files | {"red/cut.png": png("red", 9)[:60], "red/none.jpg": b""}).json()
    assert [image["path"] for image in first["skipped"]] == ["red/cut.png", "red/none.jpg"]
    again = teach(client, files).json()
    assert (again["learned"], again["duplicates"], again["version"]) == (0, 2, 1)
    twin = teach(client, {"x.png": png("red", 7)}, label="Red")
    assert twin.status_code == 400 and "Red" in twin.text and "red" in twin.text
    assert teach(client, {"blue/none.jpg": b""}).status_code == 400
    assert client.get("/health").json()["version"] == 1


def test_a_batch_acknowledged_for_a_file_is_already_in_it(filed, tmp_path):
    assert filed.get("/status").json()["classes"] == {}
    assert not (tmp_path / "model.upland").exists()
    assert filed.post("/batches", files=form(class_folders(red=2))).status_code == 202
    assert Classifier.open(tmp_path / "model.upland").classes == ["red"]


def test_a_file_learns_in_order_and_refuses_what_is_past_the_backlog(start, tmp_path, monkeypatch):
    go, learn = threading.Event(), Classifier.learn
    monkeypatch.setattr(Classifier, "learn", lambda *a, **k: go.wait(60) and learn(*a, **k))
    monkeypatch.setattr(limits, "MAX_BACKLOG", 2)
    client, sent = start(str(tmp_path / "model.upland")), []
    with ThreadPoolExecutor() as threads:
        for colour in ("red", "blue"):
            sent.append(threads.submit(teach, client, class_folders(**{colour: 1})))
            eventually(lambda: client.get("/status").json()["waiting"] == len(sent))
        refused = teach(client, class_folders(green=1))
        go.set()
    assert refused.status_code == 503 and "retry-after" in refused.headers
    assert [answer.result().json()["version"] for answer in sent] == [1, 2]
    assert teach(client, class_folders(green=1)).status_code == 200


def test_a_batch_for_a_new_model_in_redis_waits_for_a_coordinator(start, redis_url, serve):
    client = start(redis_url)
    assert client.get("/status").json()["queue"]["served"] is False
    assert client.get("/batches/never-sent").status_code == 404
    where = client.post("/batches", files=form(class_folders(red=2))).headers["location"]
    assert start(redis_url).get(where).json()["state"] == "queued"
    assert client.get("/status").json()["waiting"] == 1
    serve(redis_url)
    eventually(lambda: client.get(where).json()["state"] == "learned")
    assert client.get("/status").json()["waiting"] == 0


def test_a_full_queue_that_nothing_serves_refuses_a_batch_whole(start, redis_url, monkeypatch):
    monkeypatch.setattr(queue, "MAX_ENTRIES", 3)
    client = start(redis_url)
    answers = [client.post("/batches?label=red", content=png("red", n)) for n in range(2)]
    assert [answer.status_code for answer in answers] == [202, 503]
    assert client.get("/status").json()["queue"]["entries"] == 2


def test_a_failed_batch_can_be_retried_or_discarded(start, redis_url, serve, tiny):
    Classifier(redis_url, **tiny)
    serve(redis_url)
    client = start(redis_url)
    teach(client, class_folders(red=1, blue=1))
    kept, dropped = (
        teach(client, {"x.png": png("red", 5)}, label=label).headers["location"]
        for label in ("Red", "Blue")
    )
    assert client.get(kept).json()["state"] == "failed"
    assert len(client.get("/status").json()["queue"]["failed"]) == 2
    client.post("/forget", json={"label": "red"})
    assert client.post(f"{kept}/retry").status_code == 202
    assert client.delete(dropped).status_code == 204
    eventually(lambda: "Red" in classes(client))
    assert client.get("/status").json()["queue"]["failed"] == {}


def test_a_redis_that_is_gone_is_a_503_without_its_password(
    start, redis_url, tmp_path, monkeypatch
):
    client, read = start(redis_url), Repository.read
    gone = Repository(RedisStore(f"unix://:hunter2@{tmp_path}/gone.sock"))
    monkeypatch.setattr(Repository, "read", lambda _: read(gone))
    for answer in (client.get("/health"), client.post("/predict", content=png("red"))):
        assert answer.status_code == 503
        assert "gone.sock" in answer.text and "hunter2" not in answer.text


def test_history_is_listed_tagged_and_restored(client):
    teach(client, class_folders(red=2))
    assert client.post("/tag", json={"name": "good"}).json()["version"] == 1
    teach(client, class_folders(blue=2))
    assert "not 1" in client.post("/undo", json={"expect": 1}).json()["detail"]
    assert client.post("/restore", json={"version": "good"}).json()["version"] == 3
    assert classes(client) == {"red": 2}
    assert [kept["tags"] for kept in client.get("/history").json()["versions"]] == [
        [],
        ["good"],
        [],
        [],
    ]


def test_uploads_are_kept_and_only_the_token_shows_them(taught):
    first = taught.get("/images", params={"label": "red"}).json()["images"][0]
    picture = taught.get(where := f"/images/{first['id']}")
    assert (first["source"], picture.headers["content-type"]) == ("red/0.png", "image/png")
    assert decode(picture.content, 32).tolist() == decode(png("red", 0), 32).tolist()
    for path in ("/images", where):
        assert taught.get(path, headers={"Authorization": ""}).status_code == 401
    taught.post("/forget", json={"label": "red"})
    assert taught.get(where).status_code == 404


def test_a_server_on_a_tag_answers_from_it_and_follows_it(start, taught, tmp_path):
    taught.post("/tag", json={"name": "live"})
    pinned = start(str(tmp_path / "model.upland"), served="live")
    taught.post("/forget", json={"label": "red"})
    answer = pinned.post("/predict", content=png("red", "new")).json()
    assert (answer["version"], answer["predictions"][0]["label"]) == (1, "red")
    taught.post("/tag", json={"name": "live", "action": "move"})
    assert (
        pinned.post("/predict", content=png("red")).json()["version"],
        len(classes(pinned)),
    ) == (2, 2)


def test_a_batch_with_an_id_is_learned_once_and_names_what_it_made_and_left_out(client):
    teach(client, class_folders(red=1))
    files = class_folders(red=2, blue=1) | {"blue/notes.txt": b"text", "loose.txt": b"text"}
    first = teach(client, files, batch="f" * 32).json()
    assert (first["new_classes"], first["not_images"]) == (
        ["blue"],
        ["blue/notes.txt", "loose.txt"],
    )
    assert teach(client, class_folders(green=1), batch="f" * 32).json()["version"] == 2
    assert client.get(f"/batches/{'f' * 32}").json()["learned"] == 2
    assert classes(client) == {"red": 2, "blue": 1}


def test_no_source_is_given_without_the_token(start, redis_url, serve, tiny):
    Classifier(redis_url, **tiny)
    serve(redis_url)
    client = start(redis_url)
    files = {"a/secret.png": png("red"), "b/secret.png": png("red"), "a/secret.jpg": b""}
    paths = [teach(client, f).headers["location"] for f in (files, {"a/secret.png": b""})]
    for path in (*paths, "/status"):
        assert "secret" in client.get(path).text
        answer = client.get(path, headers={"Authorization": ""})
        assert answer.is_success and "secret" not in answer.text


def test_history_tells_what_changed_in_each_class(taught):
    red, blue = (
        taught.get(f"/images?label={c}").json()["images"][0]["id"] for c in ("red", "blue")
    )
    swap = [{"id": red, "label": "blue"}, {"id": blue, "label": "red"}]
    taught.post("/relabel", json={"images": swap})
    taught.post("/rename", json={"old": "green", "new": "red"})
    assert taught.post("/restore", json={"version": 1, "expect": 2}).status_code == 400
    assert [kept["classes"] for kept in taught.get("/history").json()["versions"]] == [
        None,
        {name: [0, 6] for name in ("blue", "green", "red")},
        {"blue": [6, 6], "red": [6, 6]},
        {"green": [6, 0], "red": [6, 12]},
    ]
