"""Some elements of a long expression for all draws, without computing the others.

Values here are shaped (element, draw): a row's draws lie together, a group's effect is one copy,
and a design matrix meets all draws of its coefficients in one product.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, evaluate_draws, topological
from posteriori.posterior.marginals.streaming import require_room
from posteriori.posterior.prediction.element_rules import (
    Rule,
    can_split,
    logsumexp_operand,
    rule_for,
    scatter_sources,
)
from posteriori.reductions.deferred import DeferredArray

# Numbers, over all draws. A node with no more is computed once, and not block by block.
_SMALL = 1 << 18
# Numbers. Draws up to this size are copied to lie element by element; larger ones are only viewed.
_WORTH_A_COPY = 1 << 24


class Elements:
    """The `outputs` at chosen flat positions. `values` hold each symbol's draws, draws first.

    `steps` has the nodes that are computed for each call, in order and with their inputs. `whole`
    has the values of the others, but for those that are `deferred`.
    """

    def __init__(
        self, outputs: Sequence[Node], values: Mapping[Node, FloatArray], count: int
    ) -> None:
        self.outputs, self.count = outputs, count
        self.steps, small = _divided(outputs, count)
        given: Mapping[Node, object] = values
        self.deferred: dict[Node, DeferredArray] = {
            node: draws for node in small if isinstance(draws := given.get(node), DeferredArray)
        }
        at_hand = [node for node in small if node not in self.deferred]
        self.whole = _computed_whole(at_hand, values, count)
        # Others may hold views of these, so each of their readers gets a copy.
        viewed = (node.args[0] for node in self.steps if node.op in ("take", "reshape"))
        self.viewed = {*outputs, *viewed}
        self.sources = {node: scatter_sources(node) for node in self.steps if node.op == "scatter"}

    def __call__(self, positions: Sequence[IntArray]) -> list[FloatArray]:
        """For each output, its values shaped as its positions, and then an axis of draws or 1."""
        block = _Block(self, positions)
        for node in self.steps:
            block.compute(node)
        return list(map(block.read, self.outputs, positions))


class _Plan(NamedTuple):
    """The flat positions of a node to compute, and how. `is_as_asked` if all readers want those."""

    positions: IntArray
    is_as_asked: bool
    rule: Rule


class _Block:
    """One call of `Elements`. Positions are traced back from the outputs, and values go forward."""

    def __init__(self, elements: Elements, positions: Sequence[IntArray]) -> None:
        self.elements = elements
        requests: defaultdict[Node, list[IntArray]] = defaultdict(list)
        for node, asked in zip(elements.outputs, positions, strict=True):
            requests[node].append(asked)
        self.plans: dict[Node, _Plan] = {}
        for node in reversed(elements.steps):
            self.plans[node] = plan = self._plan(node, requests[node])
            for source, asked in zip(elements.steps[node], plan.rule.needs, strict=True):
                requests[source].append(asked)
        self.reads_left = {node: len(asked) for node, asked in requests.items()}
        self.values: dict[Node, FloatArray] = {}

    def _plan(self, node: Node, requests: list[IntArray]) -> _Plan:
        elements = self.elements
        first, *others = requests
        may_share = not others or node not in elements.viewed
        is_as_asked = may_share and all(np.array_equal(first, other) for other in others)
        if is_as_asked:
            positions = first.ravel()
        else:
            positions = np.unique(np.hstack([asked.ravel() for asked in requests]))
        operand = elements.steps[node][0]
        rule = rule_for(node, operand, positions, elements.whole, elements.sources)
        return _Plan(positions, is_as_asked, rule)

    def compute(self, node: Node) -> None:
        positions, _, rule = self.plans[node]
        inputs = self.elements.steps[node]
        args = list(map(self.read, inputs, rule.needs))
        spare = self._spare(inputs, args, len(positions)) if rule.takes_out else None
        result = rule.combine(*args) if spare is None else rule.combine(*args, out=spare)
        values = np.asarray(result, dtype=float)
        shape = (len(positions), values.shape[-1])
        self.values[node] = values if values.shape == shape else np.broadcast_to(values, shape)

    def _spare(
        self, inputs: Sequence[Node], args: Sequence[FloatArray], length: int
    ) -> FloatArray | None:
        """An argument that nothing else reads. It takes the result, which spares memory traffic."""
        for node, values in zip(inputs, args, strict=True):
            is_finished = node in self.plans and not self.reads_left[node]
            fits = values.shape == (length, self.elements.count)
            if is_finished and fits and values.flags.writeable:
                return values
        return None

    def read(self, node: Node, asked: IntArray) -> FloatArray:
        """A node's values at some positions. The last read lets them go."""
        if node in self.elements.deferred:
            return self.elements.deferred[node].elements(asked)
        if node in self.elements.whole:
            whole = self.elements.whole[node]
            return whole if len(whole) == 1 and asked.shape == (1,) else whole[asked]
        self.reads_left[node] -= 1
        is_read_again = self.reads_left[node] > 0
        values = self.values[node] if is_read_again else self.values.pop(node)
        plan = self.plans[node]
        if plan.is_as_asked:
            return values.reshape(*asked.shape, values.shape[-1])
        if is_read_again and np.array_equal(plan.positions, asked.ravel()):
            shared = values.reshape(*asked.shape, values.shape[-1])
            shared.flags.writeable = values.flags.writeable = False
            return shared
        return values[plan.positions.searchsorted(asked)]


def needs_little_room(outputs: Sequence[Node], count: int) -> bool:
    """Whether `Elements` would hold no long array of draws but those of the unknowns."""
    computed = [
        node for node in _divided(outputs, count)[1] if node.op not in ("constant", "symbol")
    ]
    return count * sum(node.size for node in computed) <= _WORTH_A_COPY // 2


def _divided(
    outputs: Sequence[Node], count: int
) -> tuple[dict[Node, tuple[Node, ...]], list[Node]]:
    """The steps that each block takes in turn, with their inputs, and what is computed once."""
    wanted = set(outputs)
    steps: dict[Node, tuple[Node, ...]] = {}
    whole = []
    for node in reversed(topological(outputs)):
        if node not in wanted:
            continue
        if node.size * count > _SMALL and can_split(node):
            operand = logsumexp_operand(node)
            steps[node] = node.args if operand is None else (operand,)
            wanted.update(steps[node])
        else:
            whole.append(node)
    return dict(reversed(steps.items())), whole


def _computed_whole(
    nodes: Sequence[Node], values: Mapping[Node, FloatArray], count: int
) -> dict[Node, FloatArray]:
    """All elements of the nodes. They are read-only, so that no step takes one for a spare."""
    whole = {node: node.value.reshape(-1, 1) for node in nodes if node.op == "constant"}
    varying = [node for node in nodes if node.op != "constant"]
    require_room(count, sum(node.size for node in varying if node.op != "symbol"))
    for node, draws in zip(varying, evaluate_draws(varying, values), strict=True):
        by_element = np.asarray(draws, dtype=float).reshape(len(draws), node.size).T
        is_scattered = by_element.strides[1] != by_element.itemsize
        is_worth_a_copy = is_scattered and by_element.size <= _WORTH_A_COPY
        whole[node] = by_element.copy() if is_worth_a_copy else by_element
    for array in whole.values():
        array.flags.writeable = False
    return whole
