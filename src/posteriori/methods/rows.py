"""A target at many points in one call."""

from functools import partial

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.methods.compiled import Pointers, call_target, entry_point
from posteriori.methods.target import Target, pointers_to
from posteriori.methods.threads import Workers

# Compiled code returns to Python this often, in instructions, so that Ctrl-C is seen.
_INSTRUCTIONS_PER_JOB = 20_000_000


def at_rows(
    target: Target, points: FloatArray, gradients: FloatArray | None = None, threads: int | None = 1
) -> FloatArray:
    """The log density at each row of `points`. It also fills `gradients`, if given."""
    points = np.ascontiguousarray(points, dtype=float)
    log_densities = np.empty(len(points))

    def job(rows: slice) -> None:
        workspace = target.workspace()
        out = np.empty((1, target.size)) if gradients is None else gradients[rows]
        _fill(pointers_to(target, workspace), points[rows], log_densities[rows], out)

    rows_per_job = max(1, _INSTRUCTIONS_PER_JOB // target.cost)
    firsts = range(0, len(points), rows_per_job)
    jobs = [partial(job, slice(first, first + rows_per_job)) for first in firsts]
    is_parallel = len(jobs) > 1 and threads != 1
    with Workers(threads) as workers:
        workers.run(jobs, len(points) * target.cost if is_parallel else 0)
    return log_densities


@entry_point
def _fill(
    target: Pointers, points: FloatArray, log_densities: FloatArray, gradients: FloatArray
) -> None:
    """If `gradients` has a single row, each gradient overwrites the one before."""
    for row in range(len(points)):
        log_densities[row] = call_target(target, points, row, gradients, row % len(gradients))
