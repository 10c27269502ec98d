"""`Solver`: the solution of a system at each row's time, as one operation of a graph."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from posteriori.arrays import IntArray
from posteriori.graph import Node
from posteriori.graph.by_row import RowCall, RowFunction
from posteriori.graph.evaluation import at_arbitrary_point
from posteriori.odes.equations import Equations
from posteriori.odes.tableaus import START_TIME, TABLE_ROWS, TIME

if TYPE_CHECKING:
    from posteriori.odes.routines import Routines

# The entry of a recipe's `bases` that says how often its solvers have been refined
REFINEMENTS = "po.ode"

# The share of its own peak down to which a state's error is relative
_FLOOR = 1e-4
# Of the span, for a forcing that varies in time. A pulse of half that length is then always met.
_LONGEST_FORCED_STEP = 1 / 50
# A refinement divides the tolerance and the floor by the first, and the longest step by the second.
_FINER = 100
_SHORTER = 5
_FINEST_TOLERANCE = 1e-13  # rounding alone comes close to this

# For the cost of a trajectory
_USUAL_STEPS = 60
_STAGES = 6
_INSTRUCTIONS_PER_STATE = 8  # in a stage, or for a row
_KEPT_SYSTEMS = 16  # compiled ones


@dataclass(frozen=True, eq=False)
class Solver(RowFunction):
    """A row's inputs are its time, the time of the start, the start, and the parameters.

    `span` is how far the fitted times reach, in `most_steps`. Rows that follow each other in the
    `order` share a trajectory while only their time differs. Another order would just be slower.
    """

    equations: Equations
    order: IntArray
    trajectories: int
    span: float
    tolerance: float
    most_steps: float
    refinements: int = 0
    derivatives_in: tuple[int, ...] = ()

    @property
    def outputs(self) -> int:
        return len(self.equations.states)

    @property
    def cost(self) -> int:
        states = _INSTRUCTIONS_PER_STATE * self.outputs
        trajectory = _USUAL_STEPS * _STAGES * (self.equations.operations + states)
        values = self.trajectories * trajectory + len(self.order) * states
        return values * (1 + len(self.derivatives_in))

    @property
    def definition(self) -> Sequence[object]:
        return [*self.equations.slopes, self.span, self.tolerance, self.refinements]

    def with_derivatives_in(self, places: Sequence[int]) -> Solver:
        assert TIME not in places
        return replace(self, derivatives_in=tuple(places))

    def refined(self) -> Solver:
        """The solver with a hundredth of the error."""
        return replace(self, refinements=self.refinements + 1)

    def call_for(self, sizes: Sequence[int], draws: Sequence[int]) -> RowCall:
        from posteriori.odes.stepping import SOLVE  # loads Numba

        equations, routines = self.equations, _routines(self.equations, self.derivatives_in)
        # `stepping` names the places in the counts and in the settings.
        counts = [
            [routine.address for routine in routines],
            [self.outputs, len(self.derivatives_in), len(sizes), len(self.order), max(draws)],
            [size > 1 for size in sizes],
            [size * (count > 1) for size, count in zip(sizes, draws, strict=True)],
            self.derivatives_in,
            self.order,
        ]
        finer, shorter = _FINER**self.refinements, _SHORTER**self.refinements
        settings = [
            max(self.tolerance / finer, _FINEST_TOLERANCE),
            _FLOOR / finer,
            self.span,
            _LONGEST_FORCED_STEP / shorter if equations.is_forced else math.inf,
            self.most_steps * shorter,
            bool(equations.switches),
        ]
        table = TABLE_ROWS * self.outputs * (1 + len(self.derivatives_in))
        work = len(sizes) + table + 3 * self.outputs**2
        integers = np.concatenate([np.asarray(part, np.int64) for part in counts])
        return RowCall(SOLVE.address, integers, np.array(settings, float), work, routines)


@lru_cache(_KEPT_SYSTEMS)
def _routines(equations: Equations, unknown: tuple[int, ...]) -> Routines:
    from posteriori.odes.routines import compile_routines  # loads LLVM

    return compile_routines(equations, unknown)


def by_trajectory(inputs: Sequence[Node], rows: int) -> tuple[IntArray, int]:
    """The rows by trajectory and then by time, and the number of trajectories.

    Inputs that are equal at an arbitrary value of the unknowns are likely to be so at any.
    """
    varying = [node for node in inputs[START_TIME:] if node.size > 1]
    wanted = [inputs[TIME], *varying]
    keys = np.array([np.broadcast_to(values, rows) for values in at_arbitrary_point(wanted)])
    order = np.lexsort(keys)
    return order, 1 + int(np.diff(keys[1:, order]).any(0).sum())
