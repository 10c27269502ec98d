"""The likelihood that is left once a mixed model's effects are integrated out."""

from functools import cached_property

import numpy as np

from posteriori.arrays import FloatArray, zero_where_undefined
from posteriori.codegen.lanes import LANES
from posteriori.graph.external import ExternalFunction
from posteriori.reductions.analysis.linear import LinearGaussian, size_of
from posteriori.reductions.gaussian.mixed.program import Program, table_for
from posteriori.reductions.gaussian.mixed.system import MixedSystem, Power

# Where the effects explain all of the response, rounding could leave a residual below zero, which a
# vanishing noise would turn into a false peak. This share of the squares is added against that.
_SQUARES_MARGIN = 1e-13
# Sds of the effects over that of the noise: 0, and then enough to free them in any units
_PROBED_SDS = np.append(0.0, np.logspace(-6, 12, LANES - 1))
# As a share of the response's squares. A smaller residual would keep fewer than nine digits.
_LEAST_SUBTRACTED_RESIDUAL = 1e-7


class MixedMarginal(ExternalFunction):
    """The log likelihood as a function of the system's arguments."""

    lanes = LANES

    def __init__(self, linear: LinearGaussian, system: MixedSystem) -> None:
        self.system = system
        self._constant = linear.constant + system.statistics.conditioned.log_constant
        self._powers_of_noise = size_of(system.levels.fixed) - linear.count
        self.cost = int(self._program.cost)

    @cached_property
    def _program(self) -> Program:
        """Its outputs are the log likelihood, and the penalised residual sum of squares."""
        program, system = Program(), self.system
        scales = system.scales(program)
        fronts, powers, given, explained = system.factor(program, scales)
        results = program.zeros(2)
        total, squares = results
        corner = fronts[-1][0, -len(given) :, -len(given) :]
        by_pair = program.product(corner, program.product(given, given[:, None]))
        program.add(squares, 1 + _SQUARES_MARGIN, by_pair)
        program.subtract_products(squares, explained, explained)

        powers.append(Power(scales.noise, self._powers_of_noise))
        cells = np.concatenate([own.ravel() for own, _ in powers])
        counts = np.concatenate([np.full(own.shape, count).ravel() for own, count in powers])
        program.add_matrix_product(results[:1], counts[:, None], program.log(cells))
        precision = program.product(scales.inverse_noise, scales.inverse_noise)
        program.add(total, -0.5, program.product(squares, precision))
        program.add(total, self._constant)
        program.write(np.arange(2), results)
        return program

    def _outputs(self, points: FloatArray) -> FloatArray:
        count, size = points.shape
        assert size == self.system.point_size
        table = table_for(size + 1, count)  # the outputs take the place of the inputs
        table[:size, :count] = points.T
        self._program.run(table, table)
        return table[:2, :count]

    def values(self, points: FloatArray) -> FloatArray:
        return zero_where_undefined(self._outputs(points)[0])

    def loses_digits(self, linear: LinearGaussian) -> bool:
        """Whether later effects explain nearly all, since their share is subtracted."""
        system = self.system
        roots = [*system.nested_roots, *system.crossed_roots, *system.varying_roots]
        if len(roots) == 1:
            return False
        points = np.zeros((LANES, system.point_size))
        points[:, 0] = 1.0
        points[:, 1 : system.levels.given] = system.statistics.conditioned.given_fit[:-1]
        for root in roots:
            points[:, root.diagonal(axis1=-2, axis2=-1).ravel()] = _PROBED_SDS[:, None]
        squares = self._outputs(points)[1]
        is_known = linear.noise.op == "constant"
        residual = linear.count * linear.noise.value**2 if is_known else np.fmin.reduce(squares)
        return not residual > _LEAST_SUBTRACTED_RESIDUAL * squares[0]

    def __getstate__(self) -> dict[str, object]:
        """A program holds addresses, so another process writes its own."""
        return {name: value for name, value in vars(self).items() if name != "_program"}
