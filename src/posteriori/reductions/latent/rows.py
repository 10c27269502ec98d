"""`Rows`: the derivatives of the log likelihood in each linear predictor, one after another."""

from collections.abc import Iterator

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, as_node, evaluate_draws, substitute, symbols_in
from posteriori.model import Coordinates
from posteriori.reductions.analysis.row_kernel import RowKernel
from posteriori.reductions.latent.reading import Hierarchy

_KERNEL_CALLS = 120  # in the pilot and the warm-up


class Rows:
    """`read` are the coordinates that reach the rows, but for each predictor's own effects."""

    def __init__(self, hierarchy: Hierarchy, coordinates: Coordinates) -> None:
        self._x, self._readings = coordinates.x, [x.reading for x in hierarchy.predictors]
        self._kernels = [RowKernel(x.likelihood, _KERNEL_CALLS) for x in self._readings]
        # For each predictor: what its other regressors add, and the likelihood's other unknowns
        self._inputs: list[list[Node]] = []
        used: set[Node] = set()
        for reading, _, others in hierarchy.predictors:
            added = sum(term.applied(other.value) for other in others for term in other.terms)
            inputs = substitute([as_node(added), *reading.likelihood.remaining], hierarchy.shifted)
            self._inputs.append(substitute(inputs, coordinates.values))
            used |= symbols_in(inputs)
        places = (coordinates.places[unknown].ravel() for unknown in used)
        self.read: IntArray = np.concatenate([np.arange(0), *places])

    def derivatives(
        self, points: FloatArray, effect_sums: Iterator[FloatArray]
    ) -> Iterator[tuple[FloatArray, FloatArray]]:
        """The first and second at each row of points, given what the effects add there."""
        inputs = [evaluate_draws(nodes, {self._x: points}) for nodes in self._inputs]
        for k, sums in enumerate(effect_sums):
            parts = sums.reshape(len(inputs), -1)
            slopes, curvatures = [], []
            for kernel, reading, part, values in zip(
                self._kernels, self._readings, parts, inputs, strict=True
            ):
                added, *remaining = (value[k] for value in values)
                _, first, second = kernel(part + reading.offset + added, remaining)
                slopes.append(first)
                curvatures.append(second)
            yield np.concatenate(slopes), np.concatenate(curvatures)
