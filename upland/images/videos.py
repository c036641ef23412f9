"""A video as a source of images: frames at a steady rate, without those that show nothing new."""

import hashlib
import importlib.util
import io
import math
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any

import numpy as np
from PIL import Image

from upland.examples import VIDEO_BYTES
from upland.images import limits
from upland.images.archives import SEPARATOR
from upland.images.chunks import FRAME_START
from upland.images.folders import video_file
from upland.images.formats import named_as_video
from upland.images.item import Item, Listing, Unreadable, reason
from upland.images.names import some, unescape
from upland.images.tree import Entry, Parts, Tree

MAX_SIDE, LIVE_PHOTO_SECONDS = 1280, 4
COMPARED_SIDE, CHANGED_LEVELS, CHANGED_CELLS = 32, 12, 3
"""A frame is new if, on a grid of this side, so many cells differ by so much from the last kept."""
# No playlists, which name other files and addresses.
_CONTAINERS = "mov,mp4,matroska,webm,avi,mpegts,mpeg,asf"


def add_frames(tree: Tree, fps: float) -> Tree:
    """A short video that has a photo's name is a phone's Live Photo, and is passed over."""
    if not tree.videos:
        return tree
    if not fps:
        tree.warnings.append(f"videos are left out: {some(v.source for v in tree.videos.values())}")
    if fps and not importlib.util.find_spec("av"):  # Said once, and not for each Live Photo.
        names = some(video.source for video in tree.videos.values())
        tree.warnings.append(f"videos are left out: {names}; run `pip install '.[video]'`")
        tree.videos = {}
    stills, spool = {_stem(entry.parts) for entry in tree.images}, _Spool()
    for at, video in sorted(tree.videos.items()):
        if not fps:
            tree.other_files.append(at)
            continue
        kept = 0
        try:
            with video.open() as file:
                for seconds, frame in _frames(file, fps, _stem(at) in stills):
                    time, kept = f"{SEPARATOR}{seconds:09.3f}s", kept + 1
                    parts = (*at[:-1], at[-1] + time)
                    tree.images.append(Entry(parts, video.source + time, spool.keep(frame)))
        except Exception as error:  # FFmpeg's errors are of many kinds.
            cause = error if isinstance(error, Unreadable) else f"cannot be read ({reason(error)})"
            rest = f"read only up to frame {kept:,}" if kept else "left out"
            tree.warnings.append(f"{video.source} is {rest}: {cause}")
    tree.videos = {}
    tree.images.sort(key=lambda entry: entry.parts)
    return tree


def with_frames(listing: Listing, fps: float) -> Listing:
    """With its frames in place of each video file."""
    found = Listing([], list(listing.warnings))
    for item in listing.items:
        if not named_as_video(item.source):
            found.items.append(item)
            continue
        tree = add_frames(Tree("", "", videos={("",): video_file(unescape(item.source))}), fps)
        found.items += [Item(source, item.label, read) for _, source, read in tree.images]
        found.warnings += tree.warnings
    return found


def _frames(file: IO[bytes], fps: float, has_still: bool) -> Iterator[tuple[float, bytes]]:
    import av

    name = hashlib.sha256(file.read(limits.MIB)).digest()[:VIDEO_BYTES]
    file.seek(0)
    bounds = {"max_pixels": str(limits.MAX_VIDEO_PIXELS)}
    with av.open(
        file, container_options={"format_whitelist": _CONTAINERS}, options=bounds
    ) as video:
        if not video.streams.video:
            raise Unreadable("it has no picture")
        if has_still and (video.duration or 0) <= LIVE_PHOTO_SECONDS * av.time_base:
            return
        stream = video.streams.best("video")
        if stream.codec_context.width * stream.codec_context.height > limits.MAX_VIDEO_PIXELS:
            raise Unreadable(f"its frames are over the limit of {limits.MAX_VIDEO_PIXELS:,} pixels")
        stream.codec_context.thread_type, stream.codec_context.options = "AUTO", bounds
        last, start, due, kept = None, None, 0, 0
        for number, frame in enumerate(video.decode(stream)):
            time = number / (stream.guessed_rate or 25) if frame.time is None else frame.time
            start = time if start is None else start
            if (tick := math.floor((time - start) * fps + 1e-6)) < due:
                continue
            due, grid = (
                tick + 1,
                frame.to_ndarray(
                    width=COMPARED_SIDE, height=COMPARED_SIDE, format="rgb24", interpolation="AREA"
                ).astype(int),
            )
            if last is None or (abs(grid - last).max(2) > CHANGED_LEVELS).sum() >= CHANGED_CELLS:
                if (kept := kept + 1) > limits.MAX_VIDEO_FRAMES:
                    raise Unreadable("that is the limit; give a lower --fps")
                last = grid
                yield float(time - start), _encoded(frame, stream.sample_aspect_ratio or 1, name)


def _encoded(frame: Any, aspect: float, name: bytes) -> bytes:
    """Upright, with square pixels, and marked as a frame of its video."""
    scale = min(1, MAX_SIDE / max(width := frame.width * aspect, frame.height))
    size = {"width": max(1, round(width * scale)), "height": max(1, round(frame.height * scale))}
    image = Image.fromarray(
        np.rot90(
            frame.to_ndarray(format="rgb24", interpolation="AREA", **size),
            round(frame.rotation / 90),
        )
    )
    image.save(file := io.BytesIO(), "JPEG", quality=92)
    return FRAME_START + name + file.getvalue()[2:]


def _stem(parts: Parts) -> Parts:
    return (*parts[:-1], parts[-1].rpartition(".")[0].lower())


class _Spool:
    """Frames end to end in a nameless file, which closes once nothing can read from it."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def keep(self, data: bytes) -> Callable[[], bytes]:
        return partial(self._read, self._file.tell(), self._file.write(data))

    def _read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)
