"""Keeping BLAS on one thread while a fit runs.

Chains are threads already, and on our small matrices BLAS threads that wait for each other made
fits up to a hundred times slower. One thread also gives the same rounding on every machine size.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from posteriori.forking import at_fork

_LOCK = threading.Lock()
_users = 0
_limits: dict[bool, Any] = {}


def _after_fork() -> None:
    """The thread that held the lock does not exist in the child."""
    global _LOCK
    _LOCK = threading.Lock()


at_fork(after_in_child=_after_fork)


@cache
def _libraries(with_scipy: bool) -> Any:
    """NumPy and SciPy each bring a BLAS, and SciPy's is loaded only when first needed."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The setting belongs to the process, so the last of several threads to leave restores it."""
    global _users
    with _LOCK:
        with_scipy = "scipy.linalg" in sys.modules
        if with_scipy not in _limits:
            _limits[with_scipy] = _libraries(with_scipy).limit(limits=1)
        _users += 1
    try:
        yield
    finally:
        with _LOCK:
            _users -= 1
            while _limits and not _users:
                _limits.popitem()[1].restore_original_limits()
