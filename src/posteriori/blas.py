"""Keeping BLAS on one thread while a fit runs.

Chains are threads already, and on our small matrices BLAS threads that wait for each other made
fits up to a hundred times slower. One thread also gives the same rounding on every machine size.
"""

import sys
import threading
from contextlib import ContextDecorator
from functools import cache
from typing import TYPE_CHECKING

from posteriori.forking import at_fork

if TYPE_CHECKING:
    from threadpoolctl import LibController

_LOCK = threading.Lock()
_users = 0
_threads_before: "dict[str, tuple[LibController, int]]" = {}  # of each library, by its file


def _after_fork() -> None:
    """The thread that held the lock does not exist in the child."""
    global _LOCK
    _LOCK = threading.Lock()


at_fork(after_in_child=_after_fork)


@cache
def _libraries(with_scipy: bool) -> "list[LibController]":
    """NumPy and SciPy each bring a BLAS, and SciPy's is loaded only when first needed."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


class _OneThread(ContextDecorator):
    def __enter__(self) -> None:
        global _users
        with _LOCK:
            for library in _libraries("scipy.linalg" in sys.modules):
                if library.filepath not in _threads_before:
                    _threads_before[library.filepath] = library, library.get_num_threads()
                    library.set_num_threads(1)
            _users += 1

    def __exit__(self, *error: object) -> None:
        global _users
        with _LOCK:
            _users -= 1
            while _threads_before and not _users:
                library, threads = _threads_before.popitem()[1]
                library.set_num_threads(threads)


def one_blas_thread() -> _OneThread:
    """A `with` block or a decorator.

    The setting belongs to the process, so the last of several threads to leave restores it.
    """
    return _OneThread()
