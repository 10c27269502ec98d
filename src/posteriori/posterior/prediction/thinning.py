"""Arrays that depend on effects whose draws are made, or converted, only on demand."""

from collections.abc import Callable
from functools import cache
from threading import Lock

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, symbols_in
from posteriori.inference.fit import Fit
from posteriori.inference.solution import by_symbol
from posteriori.posterior.marginals.streaming import Stream
from posteriori.posterior.marginals.thinned import FEWEST_DRAWS, STRIDE, AtPositions, Thinned
from posteriori.posterior.prediction.elements import Elements
from posteriori.reductions import deferred
from posteriori.reductions.deferred import DeferredArray, some_draws

_BLOCK_NUMBERS = 1 << 18  # which stay in the processor's cache


def thinned_draws(fit: Fit, target: Node) -> Thinned | None:
    """The draws of an array in the fit's unknowns; None if its statistics take all of them."""
    solution, used = fit.solution, symbols_in([target])
    unknowns = [unknown for unknown in fit.model.unknowns if unknown.symbol in used]
    if not target.shape or not any(unknown.name in solution.thinned for unknown in unknowns):
        return None
    every = np.arange(solution.shape[0] * solution.shape[1])
    some = every.reshape(solution.shape)[:, ::STRIDE].ravel()
    if len(some) < FEWEST_DRAWS:
        return None

    def at_positions(draws_of: Callable[[str], FloatArray], count: int) -> AtPositions:
        lock = Lock()

        @cache
        def elements() -> Elements:
            return Elements([target], {x.symbol: draws_of(x.name) for x in unknowns}, count)

        def at(positions: IntArray) -> FloatArray:
            with lock:  # or each thread of a pass would draw the effects
                prepared = elements()
            return np.broadcast_to(prepared([positions])[0], (len(positions), count))

        return at

    return Thinned(
        at_positions(lambda name: solution.draws()[name], len(every)),
        at_positions(lambda name: some_draws(solution.draws(), name, some), len(some)),
        np.arange(target.size),
        solution.shape,
        fit.settings.threads,
    )


def deferred_blocks(fit: Fit, target: Node) -> Stream | None:
    """All draws of an array in the fit's unknowns, if they are too many to be made at once."""
    grid = fit.solution.shape
    count = grid[0] * grid[1]
    if count * target.size <= deferred.MOST_HELD:
        return None
    values = by_symbol(fit.model, fit.solution.draws(), symbols_in([target]))
    if not any(isinstance(draws, DeferredArray) for draws in values.values()):
        return None
    elements = Elements([target], values, count)

    def block(start: int, stop: int) -> FloatArray:
        found = np.broadcast_to(elements([np.arange(start, stop)])[0], (stop - start, count))
        return np.array(found, order="C")

    return Stream(block, target.size, max(1, _BLOCK_NUMBERS // count), grid, fit.settings.threads)
