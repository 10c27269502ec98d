"""Running chains on threads, so that Ctrl-C still stops them."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from types import TracebackType

from posteriori.blas import one_blas_thread

# Below this many instructions, work is over before another thread would have woken.
_WORTH_A_THREAD = 1_500_000


def available_threads() -> int:
    """The number of processors that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """Threads that live as long as the `with` block, which makes them safe across a fork."""

    def __init__(self, threads: int | None) -> None:
        self._pool = ThreadPoolExecutor(threads or available_threads(), "posteriori")

    def __enter__(self) -> "Workers":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._pool.shutdown(cancel_futures=True)

    def run(
        self,
        jobs: Sequence[Callable[[], object]],
        instructions: float,
        stop: Callable[[], None] = lambda: None,
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        """Run the jobs. `stop` must make long ones return soon; `tick` is called while they run."""
        with one_blas_thread():
            if instructions >= _WORTH_A_THREAD:
                return self._run_on_threads(jobs, stop, tick)
            for job in jobs:
                job()

    def _run_on_threads(
        self,
        jobs: Sequence[Callable[[], object]],
        stop: Callable[[], None],
        tick: Callable[[], None],
    ) -> None:
        try:
            futures = [self._pool.submit(job) for job in jobs]
            while wait(futures, timeout=0.1).not_done:
                tick()
            for future in futures:
                future.result()
        except BaseException:
            stop()
            raise
