"""Running jobs on threads, so that Ctrl-C still stops them."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cached_property
from types import TracebackType
from typing import TypeVar

from posteriori.blas import one_blas_thread

Job = Callable[[], object]
_Result = TypeVar("_Result")

# Below this many instructions, work is over before another thread would have started.
_WORTH_A_THREAD = 2_500_000
# Below this many, about 10 ms, nobody is waiting to see progress or to stop the work.
_BRIEF = 30_000_000
_SECONDS_PER_TICK = 0.1


def available_threads() -> int:
    """The number of processors that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """Threads that live as long as the `with` block, which makes them safe across a fork."""

    def __init__(self, threads: int | None) -> None:
        self.threads = threads or available_threads()

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.threads, "posteriori")

    def __enter__(self) -> "Workers":
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if (pool := vars(self).pop("_pool", None)) is not None:
            pool.shutdown(cancel_futures=True)

    def run(
        self,
        jobs: Sequence[Job],
        instructions: float,
        stop: Callable[[], None] | None = None,
        tick: Callable[[], None] | None = None,
    ) -> None:
        """Run the jobs. `stop` must make long ones return soon; `tick` is called while they run.

        Without either, each job must be short.
        """
        needs_watching = instructions >= _BRIEF and (stop or tick) is not None
        helpers = min(self.threads, len(jobs)) - 1 if instructions >= _WORTH_A_THREAD else 0
        with one_blas_thread():
            try:
                if needs_watching:
                    _wait_for([self._pool.submit(job) for job in jobs], tick)
                else:
                    self._share(deque(jobs), helpers)
            except BaseException:
                if stop is not None:
                    stop()
                raise

    def _share(self, pending: deque[Job], helpers: int) -> None:
        """This thread works too, and so need not wait for a helper that is slow to start."""

        def work() -> None:
            try:
                while (job := _next_of(pending)) is not None:
                    job()
            finally:
                pending.clear()  # after an error, the other threads stop too

        futures = [self._pool.submit(work) for _ in range(helpers)]
        work()
        _wait_for([future for future in futures if not future.cancel()], None)


def _next_of(pending: deque[Job]) -> Job | None:
    with suppress(IndexError):
        return pending.popleft()
    return None


def _wait_for(futures: Sequence[Future[_Result]], tick: Callable[[], None] | None) -> None:
    while futures and wait(futures, timeout=_SECONDS_PER_TICK).not_done:
        if tick is not None:
            tick()
    for future in futures:
        future.result()
