"""What this machine computes fastest."""

import functools
import importlib.util
import os
from pathlib import Path
from typing import Literal

import torch

Precision = Literal["float32", "float16", "bfloat16", "int8"]

FLOAT32_VARIABLE = "UPLAND_FLOAT32"
"""Set to 1 to use no cheaper arithmetic at all."""


def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@functools.cache
def _cpu_flags() -> frozenset[str]:
    """x86 flags as Linux names them. torch has no public call for these before 2.11."""
    listing = Path("/proc/cpuinfo")
    return frozenset(listing.read_text().split() if listing.exists() else ())


def float_precision() -> Precision:
    """The cheapest floats that have units here. Emulated bfloat16 is far slower than float32."""
    if os.environ.get(FLOAT32_VARIABLE) == "1":
        return "float32"
    if torch.cuda.is_available():
        return "float16"
    return "bfloat16" if _cpu_flags() & {"avx512_bf16", "amx_bf16"} else "float32"


def has_int8() -> bool:
    """Without VNNI, x86 sums int8 products in 16 bits: little faster, and they can overflow."""
    return (
        os.environ.get(FLOAT32_VARIABLE) != "1"
        and not torch.cuda.is_available()
        and bool(_cpu_flags() & {"avx512_vnni", "avx_vnni", "amx_int8"})
        and importlib.util.find_spec("openvino") is not None
    )
