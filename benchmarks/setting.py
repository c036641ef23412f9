"""What the benchmarks start from: an empty cache, and a backbone that costs nothing."""

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from upland.backbones.cache import FOLDER_VARIABLE


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder, which also holds the feature cache of whatever starts meanwhile."""
    with tempfile.TemporaryDirectory(prefix="upland-bench-") as folder:
        os.environ[FOLDER_VARIABLE] = str(Path(folder, "cache"))
        yield Path(folder)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def peak_bytes(pid: int) -> int:
    """The most memory that a running process has held. Linux only."""
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])


def tiny_backbone(folder: Path) -> str:
    """A vision transformer with random weights that costs next to nothing."""
    import safetensors.torch
    import timm
    import torch

    path = folder / "test_vit.r160_in1k.safetensors"
    with torch.random.fork_rng():
        torch.manual_seed(0)
        safetensors.torch.save_file(timm.create_model(path.stem).state_dict(), path)
    return str(path)
