"""Timing that the benchmarks share."""

import time


def timed(work):
    """The processor seconds that a call takes, and its result."""
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def best_of(work, repeats=5, budget=5):
    """The shortest of several calls, and the last result. Repeats stop after `budget` seconds."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        seconds, result = timed(work)
        times.append(seconds)
    return min(times), result
