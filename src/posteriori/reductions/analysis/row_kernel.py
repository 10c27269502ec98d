"""Machine code for the rows' log likelihoods, and their derivatives in the linear predictor."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.codegen.kernel import Program
from posteriori.graph import Node, lower, substitute, symbol, value_and_gradient
from posteriori.graph.structure import positions_of, take, total
from posteriori.graph.traverse import deduplicate
from posteriori.reductions.analysis.latent import RowLikelihood


def row_derivatives(likelihood: RowLikelihood, order: int) -> list[Node]:
    """Each row's log likelihood and its first `order` derivatives in its η, lowered."""
    derivatives = lower([likelihood.terms])
    for _ in range(order):
        # A row depends on no other row's η, so the gradient of the total has each row's own.
        derivatives.append(value_and_gradient(total(derivatives[-1]), likelihood.eta)[1])
    return derivatives


class RowKernel:
    """Computes the total log likelihood, and each row's with its first `order` derivatives in η.

    With `gradient`, it also gives the total's gradient in the remaining unknowns. `calls` is about
    how often it will run. It holds no lock: each thread takes an `evaluator()` of its own.
    """

    def __init__(
        self, likelihood: RowLikelihood, order: int = 2, gradient: bool = False, calls: int = 2000
    ) -> None:
        self.likelihood = likelihood
        self.size = sum(unknown.size for unknown in likelihood.remaining)
        remaining = symbol("remaining", (max(self.size, 1),))
        pieces, start = {}, 0
        for unknown in likelihood.remaining:
            pieces[unknown] = take(remaining, start + positions_of(unknown.shape))
            start += unknown.size
        (terms,) = substitute([likelihood.terms], pieces)
        by_row = row_derivatives(RowLikelihood(likelihood.eta, terms, (remaining,)), order)
        summed = total(by_row[0])
        of_remaining = value_and_gradient(summed, remaining)[1:] if gradient else []
        summed, *arrays = deduplicate([summed, *by_row, *of_remaining])
        self.program = Program(
            summed,
            arrays.pop() if gradient else None,
            remaining,
            calls=calls,
            inputs=[likelihood.eta],
            outputs=arrays,
        )
        self.has_gradient = gradient

    def evaluator(self) -> "RowEvaluator":
        """Memory for one thread."""
        return RowEvaluator(self)


class RowEvaluator:
    """Write into `eta` and `remaining`, call `run()`, and read `derivatives` and `gradient`.

    `remaining` has the remaining unknowns' values, flattened one after another. `derivatives[k]`
    is each row's k-th derivative, until the next run. Compiled code makes the same call through
    `methods.compiled.call_target(pointers, remaining, 0, gradient, 0)`, with those as one-row
    matrices.
    """

    def __init__(self, kernel: RowKernel) -> None:
        self._kernel, self._workspace = kernel, kernel.program.workspace()
        program = kernel.program
        (self.eta,) = program.inputs(self._workspace)
        self.derivatives = program.outputs(self._workspace)
        self.remaining = np.zeros(program.size)
        self.gradient = np.zeros(program.size if kernel.has_gradient else 0)
        self.run = program.bound(self.remaining, self.gradient, self._workspace)
        self.pointers = (program.address, self._workspace.slots.ctypes.data)

    def __call__(self, eta: ArrayLike, values: Mapping[Node, ArrayLike]) -> list[FloatArray]:
        """The `derivatives` at `eta`, with the remaining unknowns' values given by symbol."""
        self.eta[:] = eta
        start = 0
        for unknown in self._kernel.likelihood.remaining:
            self.remaining[start : start + unknown.size] = np.ravel(values[unknown])
            start += unknown.size
        self.run()
        return self.derivatives
