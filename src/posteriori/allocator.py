"""Letting the C library reuse freed arrays in a worker of Dask.

Dask starts its workers with MALLOC_TRIM_THRESHOLD_, so that glibc hands freed memory back at once.
Every temporary array then comes from the system page by page, which doubles the time of a pass.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The parameters of mallopt
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_DEFAULT_MMAP_THRESHOLD = 2**17  # bytes
_LARGEST_REUSED = 2**25  # bytes; glibc goes as far by itself where nothing is set


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Afterwards the memory is handed back, and the worker's setting holds again."""
    trim_threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    is_dasks_setting = trim_threshold.isdigit() and "MALLOC_MMAP_THRESHOLD_" not in os.environ
    if not is_dasks_setting or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, _LARGEST_REUSED)
    libc.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_REUSED)
    try:
        yield
    finally:
        libc.mallopt(_MMAP_THRESHOLD, _DEFAULT_MMAP_THRESHOLD)
        libc.mallopt(_TRIM_THRESHOLD, int(trim_threshold))
        libc.malloc_trim(0)
