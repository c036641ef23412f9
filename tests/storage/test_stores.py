"""One suite for both stores."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

from upland.errors import UplandError
from upland.records import content_key
from upland.storage import blobs, open_store
from upland.storage.blobs import Blobs, Missing
from upland.storage.redis_keys import Address
from upland.storage.store import Commit, Conflict


@pytest.fixture
def store(location):
    return open_store(location)


def test_a_new_store_is_empty(store):
    assert (store.head(), store.keys("blobs"), store.get("receipts", ["a"])) == (None, [], [None])


def test_a_commit_changes_head_blobs_and_receipts(store):
    store.commit(Commit(None, b"1", {"a": b"\x00A", "b": b"B"}))
    store.commit(Commit(b"1", b"2", {"c": b"C"}, {"batch": b"done"}, garbage=["b"]))
    assert store.head() == b"2"
    assert store.get("blobs", ["a", "b", "c"]) == [b"\x00A", None, b"C"]
    assert store.keys("receipts") == ["batch"]


@pytest.mark.parametrize("expected", [None, b"0"])
def test_a_commit_from_an_old_head_changes_nothing(store, expected):
    store.commit(Commit(None, b"1", {"a": b"A"}))
    with pytest.raises(Conflict):
        store.commit(Commit(expected, b"2", receipts={"batch": b"done"}, garbage=["a"]))
    assert (store.head(), store.keys("receipts"), store.keys("blobs")) == (b"1", [], ["a"])


def test_of_rival_commits_exactly_one_wins(location):
    def attempt(number):
        try:
            open_store(location).commit(Commit(None, b"%d" % number, receipts={str(number): b"x"}))
        except Conflict:
            return None
        return number

    with ThreadPoolExecutor(8) as threads:
        (winner,) = (n for n in threads.map(attempt, range(8)) if n is not None)
    assert open_store(location).keys("receipts") == [str(winner)]


def test_a_blob_that_was_altered_is_noticed(store):
    key = content_key(b"right")
    store.commit(Commit(None, b"1", {key: b"wrong"}))
    with pytest.raises(Missing, match="damaged"):
        Blobs(store).get([key])


@given(arrays.arrays(np.float16, arrays.array_shapes(min_dims=0, min_side=0, max_side=9)))
def test_any_array_comes_back_from_its_pages(array):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blobs, "PAGE_BYTES", 16)
        held = Blobs(store=None)
        np.testing.assert_array_equal(
            held.get_arrays([held.put_array(array)])[0], array, strict=True
        )


def test_appending_rows_leaves_the_full_pages_as_they_are():
    rows, held = np.arange(400_000, dtype=np.float32).reshape(-1, 100), Blobs(store=None)
    before, after = held.put_array(rows[:3000]), held.put_array(rows)
    assert len(before) > 2
    assert before[:-1] == after[: len(before) - 1]


def test_other_files_are_refused_and_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, but long enough to be taken for one" * 9)
    with sqlite3.connect(tmp_path / "other.db") as database:
        database.execute("CREATE TABLE head (value)")
    for path in tmp_path.iterdir():
        before = path.read_bytes()
        with pytest.raises(UplandError, match=path.name):
            open_store(path).commit(Commit(None, b"1"))
        assert path.read_bytes() == before


def test_a_redis_that_could_evict_the_model_is_refused(redis_url):
    store = open_store(redis_url)
    with store.client() as client:
        client.config_set("maxmemory-policy", "allkeys-lru")
        try:
            with pytest.raises(UplandError, match="set maxmemory-policy noeviction"):
                store.commit(Commit(None, b"1"))
        finally:
            client.config_set("maxmemory-policy", "noeviction")


@pytest.mark.parametrize(
    "url",
    [
        "redis://user:hunter2@127.0.0.1:1/0?model=shop",
        "rediss://127.0.0.1:1?password=hunter2&model=shop",
        "unix://:hunter2@/nowhere.sock?model=shop",
        "redis://:hunter2/x@127.0.0.1:1",
        "redis://:hunter2?model=x y@127.0.0.1:1",
    ],
)
def test_a_password_never_shows(url):
    with pytest.raises(UplandError) as refusal:
        open_store(url).head()
    assert "hunter2" not in str(refusal.value)


def test_an_address_keeps_its_options_and_names_its_model():
    address = Address.parse("redis://host/2?model=shop&socket_timeout=3")
    assert (address.server, address.model) == ("redis://host/2?socket_timeout=3", "shop")
    assert Address.parse(address.url) == address
