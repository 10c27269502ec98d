"""A target at many points in one call."""

from functools import partial

import numpy as np

from posteriori.methods.compiled import call_target, entry_point
from posteriori.methods.target import Target
from posteriori.methods.threads import Workers

# Compiled code returns to Python this often, in instructions, so that Ctrl-C is seen.
_INSTRUCTIONS_PER_JOB = 20_000_000


def at_rows(
    target: Target, points: np.ndarray, gradients: np.ndarray | None = None, threads: int | None = 1
) -> np.ndarray:
    """The log density at each row of `points`. It also fills `gradients`, if given."""
    points, values = np.ascontiguousarray(points, dtype=float), np.empty(len(points))
    block = max(1, _INSTRUCTIONS_PER_JOB // target.cost)

    def job(rows: slice) -> None:
        workspace = target.workspace()
        out = np.empty((1, target.size)) if gradients is None else gradients[rows]
        _fill((target.address, workspace.slots.ctypes.data), points[rows], values[rows], out)

    jobs = [partial(job, slice(first, first + block)) for first in range(0, len(points), block)]
    with Workers(threads) as workers:
        workers.run(jobs, len(points) * target.cost * (len(jobs) > 1 and threads != 1))
    return values


def zero_where_undefined(log_density: np.ndarray) -> np.ndarray:
    """The log density with -inf in place of NaN and of overflow."""
    return np.where(log_density < np.inf, log_density, -np.inf)


@entry_point
def _fill(
    target: tuple[int, int], points: np.ndarray, values: np.ndarray, gradients: np.ndarray
) -> None:
    x, slope = np.int64(points.ctypes.data), np.int64(gradients.ctypes.data)
    stride = 8 * points.shape[1]
    for row in range(len(points)):
        out = slope + stride * (row % len(gradients))
        values[row] = call_target(target[0], x + stride * row, out, target[1])
