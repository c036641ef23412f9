import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    folder = os.environ.get("UPLAND_TEST_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder)
    if folder and os.environ.get("CI"):
        pytest.fail(f"UPLAND_TEST_DATA={folder} is not a folder")
    pytest.skip("set UPLAND_TEST_DATA to the folder of real data sets")
