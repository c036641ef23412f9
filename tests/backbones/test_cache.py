import sqlite3

import pytest

from upland.backbones.cache import FeatureCache

ROWS = {bytes([n]) * 16: bytes([n]) * 600 for n in range(200)}
FIRST = next(iter(ROWS))


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("UPLAND_CACHE", str(tmp_path))
    FeatureCache().put("variant", ROWS)
    return tmp_path / "features.sqlite"


@pytest.mark.parametrize(
    "damage",
    ["zeroblob(604)", "substr(row, 3)", "'text'", "NULL", "7", "(SELECT max(row) FROM features)"],
)
def test_a_damaged_row_is_a_miss_and_is_replaced(path, damage):
    with sqlite3.connect(path) as database:
        database.execute(f"UPDATE features SET row = {damage} WHERE image = ?", [FIRST])
    assert FeatureCache().get("variant", list(ROWS)).keys() == ROWS.keys() - {FIRST}
    FeatureCache().put("variant", {FIRST: ROWS[FIRST]})
    assert FeatureCache().get("variant", list(ROWS)) == ROWS


@pytest.mark.parametrize("start", [0, 100, 16384, 32768])
def test_a_damaged_file_is_made_anew(path, start):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xfe" * 16000)
    assert FeatureCache().get("variant", list(ROWS)).items() <= ROWS.items()
    FeatureCache().put("variant", ROWS)
    assert FeatureCache().get("variant", list(ROWS)) == ROWS
