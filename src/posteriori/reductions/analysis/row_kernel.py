"""Machine code for the rows' log likelihoods, and their derivatives in the linear predictor."""

from collections.abc import Sequence

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.codegen.kernel import Program
from posteriori.graph import lower, substitute, symbol, value_and_gradient
from posteriori.graph.structure import positions_of, take, total
from posteriori.graph.traverse import deduplicate
from posteriori.reductions.analysis.latent import RowLikelihood


class RowKernel:
    """Each row's log likelihood and its first two derivatives in η, for one thread.

    `calls` is about how often it will run.
    """

    def __init__(self, likelihood: RowLikelihood, calls: int) -> None:
        size = sum(unknown.size for unknown in likelihood.remaining)
        remaining = symbol("remaining", (max(size, 1),))
        pieces, start = {}, 0
        for unknown in likelihood.remaining:
            pieces[unknown] = take(remaining, start + positions_of(unknown.shape))
            start += unknown.size
        by_row = lower(substitute([likelihood.terms], pieces))
        for _ in range(2):
            # A row depends on no other row's η, so the gradient of the total has each row's own.
            by_row.append(value_and_gradient(total(by_row[-1]), likelihood.eta)[1])
        summed, *arrays = deduplicate([total(by_row[0]), *by_row])
        program = Program(
            summed, None, remaining, calls=calls, inputs=[likelihood.eta], outputs=arrays
        )

        self._program, self._workspace = program, program.workspace()
        (self._eta,) = program.inputs(self._workspace)
        self._results = program.outputs(self._workspace)
        self._remaining, self._no_gradient = np.zeros(program.size), np.zeros(0)
        self._run = program.bound(self._remaining, self._no_gradient, self._workspace)

    def __call__(self, eta: FloatArray, remaining: Sequence[FloatArray]) -> list[FloatArray]:
        """The three arrays, given the remaining unknowns' values. The next call overwrites them."""
        self._eta[:] = eta
        if remaining:
            self._remaining[:] = np.concatenate([np.ravel(value) for value in remaining])
        self._run()
        return self._results
