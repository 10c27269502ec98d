"""Arrays that depend on effects which were integrated out, and are drawn back on demand."""

from collections.abc import Callable
from functools import cache
from threading import Lock

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, symbols_in
from posteriori.inference.fit import Fit
from posteriori.posterior.marginals.thinned import FEWEST_DRAWS, STRIDE, AtPositions, Thinned
from posteriori.posterior.prediction.elements import Elements
from posteriori.reductions.deferred import some_draws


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
