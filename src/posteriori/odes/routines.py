"""The machine code of one system of equations, which the solver calls through pointers.

Each routine is `void run(double t, double h, double *state, double *inputs, double *result)`. A
state is followed by its sensitivities: its derivative in each of the unknown inputs.
"""

from collections.abc import Sequence
from typing import NamedTuple

from posteriori.codegen.instructions import written
from posteriori.codegen.ir import Function, Value
from posteriori.codegen.jit import MachineCode, compile_module
from posteriori.graph import Node, symbol
from posteriori.odes.equations import Equations
from posteriori.odes.tableaus import EXPLICIT_STAGES, EXPLICIT_TIMES, NEW, SCRATCH

# Instructions. Optimising more takes over half a second, and makes the code about twice as quick.
_MOST_OPTIMISED = 25_000


class Routines(NamedTuple):
    """`explicit_step` fills the solver's table from the slope in its first row."""

    slopes: MachineCode
    explicit_step: MachineCode
    jacobian: MachineCode
    next_switch: MachineCode
    term_sizes: MachineCode


def compile_routines(equations: Equations, unknown: Sequence[int]) -> Routines:
    """The routines, with sensitivities to the inputs at the places `unknown`."""
    states, slopes = list(equations.states), list(equations.slopes)
    for place in unknown:
        sensitivities = [symbol("sensitivity") for _ in equations.states]
        states += sensitivities
        slopes += equations.sensitivity_slopes(sensitivities, place)
    return Routines(
        _Writer(equations, states).evaluating(slopes),
        _Writer(equations, states).stepping(slopes),
        _Writer(equations, equations.states).evaluating(equations.jacobian),
        _Writer(equations, []).evaluating(equations.next_switch(unknown)),
        _Writer(equations, equations.states).evaluating(equations.term_sizes),
    )


class _Writer:
    """Writes one routine, whose state has the values of the symbols `states`."""

    def __init__(self, equations: Equations, states: Sequence[Node]) -> None:
        self.function = Function([("double", 1)] * 2 + [("ptr", 1)] * 3)
        self.t, self.h, state, inputs, self.result = self.function.parameters
        self.equations, self.states = equations, states
        self.state = [self._element(state, place).load() for place in range(len(states))]
        self.parameters = {
            node: self._element(inputs, place).load()
            for place, node in enumerate(equations.parameters, equations.first_parameter)
        }

    def evaluating(self, outputs: Sequence[Node]) -> MachineCode:
        self._store(self._at(outputs, self.t, self.state), 0)
        return self._compiled()

    def stepping(self, slopes: Sequence[Node]) -> MachineCode:
        """Stage i is at y + h Σ a_ij k_j, and k_i is the slope there."""
        size = len(self.state)
        stages = [[self._element(self.result, place).load() for place in range(size)]]
        points = []
        for weights, share in zip(EXPLICIT_STAGES, EXPLICIT_TIMES, strict=True):
            point = self.state
            for weight, stage in zip(weights, stages, strict=True):
                if weight:
                    point = [y + self.h * weight * k for y, k in zip(point, stage, strict=True)]
            points.append(point)
            stages.append(self._at(slopes, self.t + self.h * share, point))
            self._store(stages[-1], (len(stages) - 1) * size)
        self._store(points[-1], NEW * size)
        self._store(points[-2][: len(self.equations.states)], SCRATCH * size)  # to tell stiffness
        return self._compiled()

    def _at(self, outputs: Sequence[Node], time: Value, state: Sequence[Value]) -> list[Value]:
        given = dict(zip(self.states, state, strict=True))
        return written(
            outputs, {self.equations.time: time, **given, **self.parameters}, inline=False
        )

    def _element(self, array: Value, place: int) -> Value:
        return array.offset(self.function.literal(place, "i64"))

    def _store(self, values: Sequence[Value], first: int) -> None:
        for place, value in enumerate(values, first):
            self.function.body.store(value, self._element(self.result, place))

    def _compiled(self) -> MachineCode:
        optimise = len(self.function.body.lines) <= _MOST_OPTIMISED
        return compile_module(self.function.finish(), optimise)
