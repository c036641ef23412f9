"""Giving freed memory back to the system."""

import ctypes
import gc


def release_freed_memory() -> None:
    """glibc keeps freed tensors of up to 32 MB for reuse, which after building a network is GBs."""
    gc.collect()
    if trim := getattr(ctypes.pythonapi, "malloc_trim", None):
        trim(0)
