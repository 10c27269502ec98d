import threading
import time
from functools import partial

import pytest

from posteriori.methods.threads import Workers

LONG = 10**9  # instructions


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("instructions", [0, LONG])
@pytest.mark.parametrize("stop", [None, lambda: None])
def test_each_job_runs_once(threads, instructions, stop):
    done = []
    with Workers(threads) as workers:
        workers.run([partial(done.append, job) for job in range(50)], instructions, stop)
    assert sorted(done) == list(range(50))


def test_one_thread_starts_no_other():
    seen = set()
    with Workers(1) as workers:
        workers.run([lambda: seen.add(threading.get_ident())] * 5, LONG)
    assert seen == {threading.get_ident()}


@pytest.mark.parametrize("failing", ["caller", "helper"])
def test_an_error_on_either_thread_is_raised_and_ends_the_work(failing):
    caller, both_began, done = threading.get_ident(), threading.Barrier(2, timeout=30), []

    def first():
        both_began.wait()
        if (threading.get_ident() == caller) == (failing == "caller"):
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError), Workers(2) as workers:
        workers.run([first, first, *[lambda: done.append(time.sleep(0.01))] * 3000], LONG)
    assert len(done) < 3000
