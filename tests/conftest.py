import contextlib
import os
import shutil
import sys
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from benchmarks import setting
from tests.making import eventually, picture
from upland.backbones import presets
from upland.cli import main
from upland.service import processes, programs
from upland.service.folder import Folder
from upland.storage import is_redis

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


STARTING_RAY = ("tests/service/", "tests/docs/", "tests/cluster/", "tests/test_jobs.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests run in order on one worker. So do all that start Ray, which picks ports, and
    all that share the browsers. Those two groups are the longest, so they start first."""

    def group(item):
        file = item.nodeid.partition("::")[0]
        return "ray" if file.startswith(STARTING_RAY) else "page" if "/page/" in file else file

    items.sort(key=lambda item: group(item) not in ("ray", "page"))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    folder = os.environ.get("UPLAND_TEST_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder)
    if folder and os.environ.get("CI"):
        pytest.fail(f"UPLAND_TEST_DATA={folder} is not a folder")
    pytest.skip("set UPLAND_TEST_DATA to the folder of real data sets")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's feature cache, and ignore the user's model."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UPLAND_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("UPLAND_MODEL", raising=False)
        yield


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """The path of a very small vision transformer with random weights."""
    return setting.tiny_backbone(tmp_path_factory.mktemp("weights"))


@pytest.fixture(scope="session")
def tiny(tiny_backbone):
    """Settings for a model that learns in milliseconds and tells `photos` apart by colour."""
    return {"backbone": tiny_backbone, "size": 32, "options": {"width": 256}}


@pytest.fixture
def tiny_presets(tiny_backbone, monkeypatch):
    """Every preset, and `improve`, then uses the tiny backbone. Gives settings for such a model."""
    recipe = presets.Recipe(tiny_backbone, 32)
    for preset in presets.PHOTOS:
        monkeypatch.setitem(presets.PHOTOS, preset, (recipe,))
        monkeypatch.setitem(presets.THUMBNAILS, preset, presets.Distillation(recipe, 16, 160, 1))
    monkeypatch.setattr(presets, "CANDIDATES", (presets.Recipe(tiny_backbone, 64),))
    return {"options": {"width": 256}}


@pytest.fixture
def in_float32(monkeypatch):
    """In half precision, `predict` redoes close calls and `bench` does not."""
    monkeypatch.setenv("UPLAND_FLOAT32", "1")


@pytest.fixture
def photos(tmp_path):
    """photos("first", red=3, blue=5) writes that folder of class folders and returns its path."""

    def write(folder, **counts):
        for colour, count in counts.items():
            (tmp_path / folder / colour).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                image = picture(colour, f"{folder}/{number}")
                image.save(tmp_path / folder / colour / f"{number}.png")
        return tmp_path / folder

    return write


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """A real Redis, started as `upland up` starts it. Gives its URL."""
    folder = Folder.at(tmp_path_factory.mktemp("redis"))
    folder.prepare()
    process = processes.start(folder, "redis", programs.redis(folder))
    eventually(lambda: (folder.sockets / "redis.sock").exists())
    yield folder.private_model.server
    process.kill()
    process.wait()
    shutil.rmtree(folder.sockets)


@pytest.fixture
def redis_url(redis_server):
    """The URL of a model that does not exist yet."""
    return f"{redis_server}?model={uuid.uuid4().hex}"


@pytest.fixture(params=["sqlite", "redis"])
def location(request, tmp_path):
    """A place for a new model, in each kind of store."""
    if request.param == "redis":
        return request.getfixturevalue("redis_url")
    return str(tmp_path / "model.upland")


@pytest.fixture
def keeping(location, tiny, tmp_path):
    """Settings for a model at `location` that keeps its pictures."""
    return tiny | ({"image_store": tmp_path / "pictures"} if is_redis(location) else {})


@pytest.fixture
def serve():
    """serve(url) runs the queue's real consumer on a thread, in place of Ray's actors."""
    from tests.threaded import serving

    with contextlib.ExitStack() as consumers:
        yield lambda url, **arguments: consumers.enter_context(serving(url, **arguments))


@pytest.fixture
def upland(monkeypatch, capsys):
    """upland("status", ...) runs the command in this process: its status, stdout and stderr."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["upland", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return run
