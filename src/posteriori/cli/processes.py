"""Worker processes that end with the command, however it ends."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from posteriori.cli import output

if TYPE_CHECKING:
    from concurrent.futures import Executor


@contextmanager
def processes(count: int) -> Iterator["Executor"]:
    """A pool for small fits, which spend most of their time in Python and so gain no threads."""
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    # A fork would copy the locks of DuckDB's threads.
    pool = ProcessPoolExecutor(count, get_context("spawn"), _start_worker)
    try:
        yield pool
    except BrokenProcessPool:
        raise OSError("A worker process was stopped, perhaps for lack of memory.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    from multiprocessing import parent_process

    def end_with_parent() -> None:
        parent = parent_process()
        assert parent is not None
        parent.join()
        os._exit(output.FAILED)

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, and without a word
    threading.Thread(target=end_with_parent, daemon=True).start()
