"""Letting the C library reuse freed arrays in a worker of Dask.

Dask starts its workers with MALLOC_TRIM_THRESHOLD_, so that glibc hands freed memory back at once.
Every temporary array then comes from the system page by page, which doubles the time of a pass.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# The parameters of mallopt
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_DEFAULT_MMAP_THRESHOLD = 2**17  # bytes
_LARGEST_REUSED = 2**25  # bytes; glibc goes as far by itself where nothing is set
_IDLE_SECONDS = 2.0  # longer than the pause between a worker's tasks within one fit

_restoring: threading.Timer | None = None


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Unless another such block soon follows, the worker's own setting then holds again."""
    global _restoring
    trim_threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    is_dasks_setting = trim_threshold.isdigit() and "MALLOC_MMAP_THRESHOLD_" not in os.environ
    if not is_dasks_setting or platform.libc_ver()[0] != "glibc":
        yield
        return
    if _restoring is not None:
        _restoring.cancel()
    _set_thresholds(_LARGEST_REUSED, 2 * _LARGEST_REUSED)
    try:
        yield
    finally:
        timer = threading.Timer(_IDLE_SECONDS, _restore, [int(trim_threshold)])
        timer.daemon = True
        timer.start()
        _restoring = timer


def _restore(trim_threshold: int) -> None:
    _set_thresholds(_DEFAULT_MMAP_THRESHOLD, trim_threshold)
    ctypes.CDLL(None).malloc_trim(0)


def _set_thresholds(mmap_threshold: int, trim_threshold: int) -> None:
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_MMAP_THRESHOLD, mmap_threshold)
    mallopt(_TRIM_THRESHOLD, trim_threshold)
