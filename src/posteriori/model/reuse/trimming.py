"""The last rows of an expression that depends on outcomes still to come.

A forecast evaluates its rows once per step ahead. Trimmed, that does not go over the past again.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from posteriori.graph import Node, topological
from posteriori.graph.loops import outputs_of
from posteriori.graph.slicing import Slicer
from posteriori.graph.structure import positions_of, reshape, take
from posteriori.graph.traverse import dependents


class Trimmer(Slicer):
    """Slices those parts of the `outputs` that depend on the `sources`, recurrences included."""

    def __init__(self, outputs: Sequence[Node], sources: Sequence[Node]) -> None:
        super().__init__()
        self.varying = dependents(topological(outputs), sources)

    def take(self, node: Node, positions: np.ndarray, depth: int = 0) -> Node:
        """The same values as `take(node, positions)`."""
        if self.stays_whole(node, positions):
            return take(node, positions)
        return reshape(self.elements(node, positions.ravel(), depth), positions.shape)

    def stays_whole(self, node: Node, at: np.ndarray) -> bool:
        return node not in self.varying or not at.size

    def _output(self, node: Node, at: np.ndarray, depth: int) -> Node:
        """Cut the recurrence in two: the first part gives the state that starts the second."""
        loop, args, width = node.args[0].value, node.args[0].args, node.size // len(node)
        cut, count = int(at.min()) // width, len(loop.states)
        if not cut or loop.reverse:
            return take(node, at)

        def operands(steps: slice) -> list[Node]:
            return [
                self.take(x, positions_of(x.shape)[steps], depth) if stepped else x
                for x, stepped in zip(args[count:], loop.stepped, strict=True)
            ]

        head = replace(loop, outputs=loop.updates, steps=cut)
        states = outputs_of(head, [*args[:count], *operands(slice(cut))])
        last = [take(x, positions_of(x.shape)[-1]) for x in states]
        tail = outputs_of(replace(loop, steps=loop.steps - cut), last + operands(slice(cut, None)))
        return take(tail[node.value], at - cut * width)
