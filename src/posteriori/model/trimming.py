"""Some elements of an expression, computed from only the elements of its arguments that they need.

A forecast evaluates its rows once per step ahead. Trimmed, that does not go over the past again.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from posteriori.graph import Node, topological
from posteriori.graph.loops import outputs_of
from posteriori.graph.matrices import product
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.structure import positions_of, scatter, take
from posteriori.graph.traverse import dependents, rebuild

_DEEPEST = 100


class Trimmer:
    """Trims those parts of the `outputs` that depend on the `sources`."""

    def __init__(self, outputs: Sequence[Node], sources: Sequence[Node]) -> None:
        self.varying = dependents(topological(outputs), sources)
        self.done: dict[tuple[int, Any, bytes], Node] = {}
        self.depth = 0

    def take(self, node: Node, positions: np.ndarray) -> Node:
        """The same values as `take(node, positions)`."""
        rule = self._elementwise if node.op in PRIMITIVES else getattr(self, f"_{node.op}", None)
        if rule is None or node not in self.varying or self.depth > _DEEPEST or not positions.size:
            return take(node, positions)
        key = (id(node), positions.shape, positions.tobytes())
        if key not in self.done:
            self.depth += 1
            self.done[key] = rule(node, positions)
            self.depth -= 1
        return self.done[key]

    def _rows(self, node: Node, rows: Any) -> Node:
        return self.take(node, positions_of(node.shape)[rows])

    def _elementwise(self, node: Node, positions: np.ndarray) -> Node:
        def own(arg: Node) -> np.ndarray:
            return np.asarray(np.broadcast_to(positions_of(arg.shape), node.shape).flat[positions])

        if not node.shape:
            return take(node, positions)
        return rebuild(node, [self.take(x, own(x)) if x.shape else x for x in node.args])

    def _reshape(self, node: Node, positions: np.ndarray) -> Node:
        return self.take(node.args[0], positions)

    def _take(self, node: Node, positions: np.ndarray) -> Node:
        return self.take(node.args[0], np.asarray(node.value.take(positions)))

    def _scatter(self, node: Node, positions: np.ndarray) -> Node:
        wanted, back = np.unique(positions, return_inverse=True)
        pieces = []
        for piece, places in zip(node.args, node.value, strict=True):
            used = np.flatnonzero(np.isin(places, wanted))
            pieces.append((self.take(piece, used), wanted.searchsorted(places.ravel()[used])))
        return take(scatter(pieces, wanted.shape), back.reshape(positions.shape))

    def _matmul(self, node: Node, positions: np.ndarray) -> Node:
        (a, b), (flip_a, flip_b) = node.args, node.value
        first = positions.min() // node.shape[1]
        left = self.take(a, (positions_of(a.shape).T if flip_a else positions_of(a.shape))[first:])
        return take(product(left, b, False, flip_b), positions - first * node.shape[1])

    def _output(self, node: Node, positions: np.ndarray) -> Node:
        """Cut the recurrence in two: the first part gives the state that starts the second."""
        loop, args, width = node.args[0].value, node.args[0].args, node.size // len(node)
        cut, count = int(positions.min()) // width, len(loop.states)
        if not cut or loop.reverse:
            return take(node, positions)

        def operands(steps: slice) -> list[Node]:
            pairs = zip(args[count:], loop.stepped, strict=True)
            return [self._rows(x, steps) if stepped else x for x, stepped in pairs]

        head = replace(loop, outputs=loop.updates, steps=cut)
        states = outputs_of(head, [*args[:count], *operands(slice(cut))])
        last = [take(x, positions_of(x.shape)[-1]) for x in states]
        tail = outputs_of(replace(loop, steps=loop.steps - cut), last + operands(slice(cut, None)))
        return take(tail[node.value], positions - cut * width)
