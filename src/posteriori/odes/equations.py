"""`Equations`: the right side of dy/dt = f(t, y, θ), and what the solver derives from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from posteriori.graph import Node, as_node, constant, symbols_in, topological
from posteriori.graph.elementwise import equals
from posteriori.graph.gradient import scalar_gradient
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.traverse import dependents
from posteriori.odes.tableaus import START


@dataclass(frozen=True, eq=False)
class Equations:
    """The `slopes` of the `states`, in these, the `time` and the `parameters`. All are scalars."""

    time: Node
    states: tuple[Node, ...]
    parameters: tuple[Node, ...]
    slopes: tuple[Node, ...]

    @property
    def first_parameter(self) -> int:
        """Its place among a row's inputs."""
        return START + len(self.states)

    @cached_property
    def operations(self) -> int:
        return sum(node.op in PRIMITIVES for node in topological(self.slopes))

    @cached_property
    def _partials(self) -> list[list[Node]]:
        """For each slope, its derivative in each state and then in each parameter."""
        partials = [scalar_gradient(f, [*self.states, *self.parameters]) for f in self.slopes]
        if not any(node.op == "log" for node in topological(self.slopes)):
            return partials
        # A power of a state that is still 0 has no finite derivative, though it has no effect.
        return [[as_node(np.where(abs(x) < np.inf, x, 0.0)) for x in row] for row in partials]

    @property
    def jacobian(self) -> list[Node]:
        """∂f/∂y, row by row."""
        return [entry for row in self._partials for entry in row[: len(self.states)]]

    @property
    def term_sizes(self) -> list[Node]:
        """Each slope as if no terms cancelled, to which its rounding error is proportional."""
        sizes: dict[Node, Node] = {}
        for node in topological(self.slopes):
            args = [sizes[arg] for arg in node.args]
            if node.op in ("add", "subtract", "negative"):
                sizes[node] = reduce(Node.__add__, args)
            elif node.op == "multiply":
                sizes[node] = args[0] * args[1]
            elif node.op == "divide":
                sizes[node] = args[0] / abs(node.args[1])
            elif node.op == "where":
                sizes[node] = as_node(np.where(node.args[0], args[1], args[2]))
            else:
                sizes[node] = abs(node)
        return [sizes[slope] for slope in self.slopes]

    def sensitivity_slopes(self, sensitivities: Sequence[Node], place: int) -> list[Node]:
        """ds/dt = ∂f/∂y s + ∂f/∂θ, where s = dy/dθ and θ is the input at this place."""
        slopes = []
        for row in self._partials:
            terms = [x * s for x, s in zip(row, sensitivities, strict=False) if not equals(x, 0)]
            direct = row[place - START] if place >= self.first_parameter else constant(0.0)
            slopes.append(reduce(Node.__add__, terms, direct))
        return slopes

    def _of_time_alone(self) -> list[Node]:
        order = topological(self.slopes)
        timed = dependents(order, [self.time]) - dependents(order, self.states)
        return [node for node in order if node in timed]

    def _rate(self, node: Node) -> Node:
        return scalar_gradient(node, [self.time])[0]

    @cached_property
    def switches(self) -> list[Node]:
        """Expressions in time that cross 0 where the slopes jump or turn."""
        found = []
        for node in self._of_time_alone():
            if node.op in ("less", "less_equal"):
                found.append(node.args[0] - node.args[1])
            elif node.op == "absolute":
                found.append(node.args[0])
            elif node.op == "floor":
                next_whole_number = node + (self._rate(node.args[0]) > 0)
                found.append(node.args[0] - next_whole_number)
        return [switch for switch in found if not equals(self._rate(switch), 0)]

    @property
    def tests_for_an_instant(self) -> bool:
        """Whether a slope has a condition such as t == 5. A power compares its base with 0."""
        tests = (node for node in self._of_time_alone() if node.op == "equal")
        sides = (test.args for test in tests if not equals(test.args[1], 0))
        return any(not equals(self._rate(left - right), 0) for left, right in sides)

    @cached_property
    def is_forced(self) -> bool:
        """Whether time does more than switch, so that a long step might pass over a pulse."""
        return self.time in symbols_in(map(self._rate, [*self.slopes, *self.switches]))

    def next_switch(self, places: Sequence[int]) -> list[Node]:
        """The time until the next switch, and that moment's derivative in each of these inputs.

        This is a step of Newton's method, so it is exact where the switch is linear in time.
        """
        nearest = [constant(np.inf), *(constant(0.0) for _ in places)]
        for switch in self.switches:
            rate, *partials = scalar_gradient(switch, [self.time, *self.parameters])
            moves = [constant(0.0)] * self.first_parameter + partials
            own = [-x / rate for x in (switch, *(moves[place] for place in places))]
            is_nearer = (own[0] > 0) & (own[0] < nearest[0])
            nearest = [as_node(np.where(is_nearer, *x)) for x in zip(own, nearest, strict=True)]
        return nearest
