"""The range of deep images belongs to the model."""

import io
import json

import numpy as np
import onnx
import pytest
import tifffile
from PIL import Image

from tests.web.conftest import start  # noqa: F401
from upland import Classifier
from upland.storage import is_redis


def frames(level, count=6, seed=0):
    """From one 16-bit camera. Each alone would be stretched to the same noise."""
    noise = np.random.default_rng([level, seed]).normal(1, 0.03, (count, 24, 24))
    return list((level * noise).astype(np.uint16))


def labels(model, *levels):
    return [p.label for p in model.predict([frames(level, 1, seed=1)[0] for level in levels])]


def test_classes_that_differ_only_in_level_are_told_apart_also_after_a_rebuild(tiny, tmp_path):
    model = Classifier(tmp_path / "m", **tiny)
    model.learn(frames(900) + frames(3600), ["dim"] * 6 + ["bright"] * 6)
    assert labels(model, 900, 3600) == ["dim", "bright"]
    model.rebuild(seed=5)  # From the kept copies, since arrays have no files.
    assert labels(model, 900, 3600) == ["dim", "bright"]
    model.export(tmp_path / "m.onnx")
    exported = {p.key: p.value for p in onnx.load(tmp_path / "m.onnx").metadata_props}
    assert json.loads(exported["levels"]) == [{"kind": "uint16 grey", "black": 0, "white": 4095}]


@pytest.mark.parametrize("is_preset", [False, True])
def test_the_range_widens_for_later_batches(is_preset, location, keeping, tiny_presets, serve):
    model = Classifier(
        location,
        **(
            {k: v for k, v in keeping.items() if k not in ("backbone", "size")}
            if is_preset
            else keeping
        ),
    )
    if is_redis(location):
        serve(location)
    model.learn([Image.new("RGB", (24, 24), (255, n, 0)) for n in range(6)], "red")
    for level in (12_000, 30_000, 55_000):
        assert not model.learn(frames(level), str(level)).warnings
    assert labels(model, 12_000, 30_000, 55_000) == ["12000", "30000", "55000"]


def test_a_range_that_cannot_widen_says_so(tiny, tmp_path):
    model = Classifier(tmp_path / "m", **tiny, images=False)
    model.learn(frames(900), "dim")
    assert "outside the model's range" in model.learn(frames(40_000), "bright").warnings[0]


def test_a_dark_frame_stays_dark_in_the_gallery_and_a_stack_is_said_once(tiny, tmp_path, start):  # noqa: F811
    (tmp_path / "cells").mkdir()
    for name, frame in enumerate(frames(60, 1) + frames(3600, 3)):
        tifffile.imwrite(tmp_path / "cells" / f"{name}.tif", np.stack([frame, frame]))
    (warning,) = Classifier(tmp_path / "m", **tiny).learn(tmp_path / "cells").warnings
    assert "several pages" in warning
    client = start(str(tmp_path / "m"))
    shown = (
        client.get(f"/images/{i['id']}").content for i in client.get("/images").json()["images"]
    )
    dark, *bright = (np.mean(Image.open(io.BytesIO(picture))) for picture in shown)
    assert dark < 10 and min(bright) > 200
