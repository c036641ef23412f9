import io
import shutil
import sys

import av
import numpy as np
import pytest
import torch

from tests.web.conftest import filed, start  # noqa: F401
from tests.web.running import classes, teach
from upland.examples import as_digests, videos
from upland.images import Reading, decode, limits, scan, scan_labelled
from upland.images.chunks import image_digest
from upland.images.inputs import labelled
from upland.sittings import sittings


def film(path, scenes, turn=0):
    """A second for each scene, which is where a white bar stands in a noisy frame."""
    random = np.random.default_rng(0)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as video:
        stream = video.add_stream("mpeg4", rate=10, width=128, height=64, bit_rate=10**6)
        stream.set_display_rotation(turn)
        for place in np.repeat(scenes, 10):
            pixels = random.integers(40, 60, (64, 128, 3), np.uint8)
            pixels[:32, 16 * place : 16 * place + 16] = 255
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        video.mux(stream.encode())
    return path


def test_frames_come_at_the_rate_without_those_that_repeat(tmp_path):
    file = film(tmp_path / "a.mp4", [0, 0, 1, 2, 2, 3])
    times = [item.source.split("::")[1] for item in scan([file]).items]
    assert times == [f"0000{second}.000s" for second in (0, 2, 3, 5)]
    assert len(scan([file], Reading(fps=0.25)).items) == 2


def test_a_phones_video_is_upright(tmp_path):
    (item,) = scan([film(tmp_path / "a.mov", [0], turn=-90)]).items
    frame = decode(item.read(), 224)
    assert frame.shape[:2] == (128, 64) and frame[:16, 32:].mean() > 230


def test_videos_count_for_their_folder_also_in_a_zip_and_over_http(tmp_path, filed):  # noqa: F811
    for name, scenes in {"a/1.mp4": [0, 1], "b/1.mkv": [2, 3, 4], "b/live.mov": [5]}.items():
        film(tmp_path / "set" / name, scenes)
    (tmp_path / "set/b/live.jpg").touch()
    (tmp_path / "set/b/bad.mp4").write_text("#EXTM3U\n#EXTINF:1,\n1.mkv\n#EXT-X-ENDLIST")
    for path in (tmp_path / "set", shutil.make_archive(tmp_path / "z", "zip", tmp_path / "set")):
        found = scan_labelled([path])
        assert sorted(item.label for item in found.items if "s" in item.source[-1]) == [*"aabbb"]
        assert "bad.mp4 is left out" in found.warnings[0]
    (tmp_path / "set/l.csv").write_text("file,label\na/1.mp4,cat")
    for found in (
        scan_labelled([tmp_path / "set/l.csv"]),
        scan_labelled([tmp_path / "set"], reading=Reading("l.csv")),
        labelled({tmp_path / "set/a/1.mp4": "cat"}, None),
    ):
        assert [item.label for item in found.items] == ["cat", "cat"]
    teach(filed, {"b/1.mkv": io.BytesIO((tmp_path / "set/b/1.mkv").read_bytes())}, fps=0.5)
    assert classes(filed) == {"b": 2}


def test_the_limits_and_a_missing_extra_are_told(tmp_path, monkeypatch):
    (tmp_path / "still.png").touch()
    film(tmp_path / "a.mp4", [0, 1, 2])
    monkeypatch.setattr(limits, "MAX_VIDEO_FRAMES", 2)
    assert "only up to frame 2" in scan([tmp_path]).warnings[0]
    monkeypatch.setattr(limits, "MAX_VIDEO_PIXELS", 1000)
    assert "left out" in scan([tmp_path]).warnings[0]
    monkeypatch.setitem(sys.modules, "av", None)
    assert "pip install '.[video]'" in scan([tmp_path]).warnings[0]


@pytest.mark.parametrize(("films", "expected"), [(2, 2), (1, 4)])
def test_a_videos_frames_are_one_sitting_unless_it_is_the_whole_class(films, expected, tmp_path):
    for number, scenes in enumerate(np.split(np.arange(4), films)):
        film(tmp_path / f"{number}.mp4", scenes)
    digests = as_digests(image_digest(item.read()) for item in scan([tmp_path]).items)
    found = sittings(torch.eye(4), torch.zeros(4, dtype=torch.long), videos(digests))
    assert len(found.unique()) == expected
