import contextlib

import pytest

from tests.web.running import class_folders, running, teach
from upland.classifier import Classifier
from upland.settings import Settings
from upland.storage import is_redis


@pytest.fixture
def start(tiny):
    """start(location) serves a model, which need not exist, and gives a client."""
    with contextlib.ExitStack() as servers:
        yield lambda location, settings=tiny, **access: servers.enter_context(
            running(Classifier.open(location, Settings.of(**settings)), **access)
        )


@pytest.fixture
def client(location, tiny, serve, start):
    """Of an empty model, in each kind of store."""
    if is_redis(location):
        Classifier(location, **tiny)
        serve(location)
    return start(location)


@pytest.fixture
def filed(tmp_path, start):
    """Of a file that does not exist yet, for what does not depend on the store."""
    return start(str(tmp_path / "model.upland"))


@pytest.fixture
def taught(filed):
    teach(filed, class_folders(red=6, green=6, blue=6)).raise_for_status()
    return filed
