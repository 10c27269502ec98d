"""Walking a graph and rebuilding it, without recursion, since graphs can be deep."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from posteriori.graph import matrices, structure
from posteriori.graph.elementwise import apply
from posteriori.graph.labels import with_labels
from posteriori.graph.node import Node, OperandLike, as_node
from posteriori.graph.primitives import PRIMITIVES


def topological(outputs: Iterable[Node]) -> list[Node]:
    """Every node that the outputs need, each after its arguments."""
    order: list[Node] = []
    seen: set[Node] = set()
    waiting: list[tuple[Node, Iterator[Node]]] = []  # each with the siblings that follow it
    siblings = iter(outputs)
    while True:
        for node in siblings:
            if node not in seen:
                seen.add(node)
                if node.args:
                    waiting.append((node, siblings))
                    siblings = iter(node.args)
                    break
                order.append(node)
        else:
            if not waiting:
                return order
            node, siblings = waiting.pop()
            order.append(node)


def symbols_in(outputs: Iterable[object]) -> set[Node]:
    """The symbols on which the outputs depend. Plain arrays among them depend on none."""
    nodes = topological(output for output in outputs if type(output) is Node)
    return {node for node in nodes if node.op == "symbol"}


def dependents(order: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and the nodes of a topological order that depend on one."""
    found = set(sources)
    for node in order:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """The operation of `node` on other arguments, simplified afresh and without labels."""
    op = node.op
    if op in PRIMITIVES:
        return apply(op, *[with_labels(x, [None] * x.ndim) if x.labels else x for x in args])
    if op == "take":
        return structure.take(args[0], node.value)
    if op == "reshape":
        return structure.reshape(args[0], node.shape)
    if op == "sum":
        return structure.total(args[0], node.value)
    if op == "scatter":
        return structure.scatter(list(zip(args, node.value, strict=True)), node.shape)
    if op == "matmul":
        return matrices.product(args[0], args[1], *node.value)
    if op == "cholesky":
        return matrices.lapack_cholesky(args[0])
    if op == "solve":
        return matrices.lapack_solve(args[0], args[1], node.value)
    return Node(op, tuple(args), node.shape, node.value)


def substitute(outputs: Sequence[Node], replacements: Mapping[Node, OperandLike]) -> list[Node]:
    """The outputs with some nodes replaced. The replacements are not searched again."""
    new: dict[Node, Node] = {}
    for node in topological(outputs):
        if node in replacements:
            new[node] = as_node(replacements[node])
        elif any(arg in new for arg in node.args):
            new[node] = rebuild(node, [new.get(arg, arg) for arg in node.args])
    return [new.get(output, output) for output in outputs]


def deduplicate(outputs: Sequence[Node]) -> list[Node]:
    """The outputs with equal subexpressions merged into one node."""
    first: dict[Hashable, Node] = {}
    new: dict[Node, Node] = {}
    for node in topological(outputs):
        args = tuple([new[arg] for arg in node.args])
        detail = id(node) if node.op == "symbol" else _fingerprint(node.value)
        key = (node.op, node.shape, detail, *map(id, args))
        if key not in first:
            first[key] = Node(node.op, args, node.shape, node.value) if args else node
        new[node] = first[key]
    return [new[output] for output in outputs]


def structure_of(output: Node, symbols: Sequence[Node]) -> Hashable:
    """A key that is equal for expressions that differ at most in which nodes these symbols are."""
    nodes = dict.fromkeys([*symbols, *topological([output])])
    places = {node: place for place, node in enumerate(nodes)}
    steps = []
    for node in places:
        detail = _fingerprint(node.value)
        if node.op == "symbol":
            detail = None if places[node] < len(symbols) else id(node)
        steps.append((node.op, node.shape, detail, *(places[arg] for arg in node.args)))
    return places[output], *steps


def _fingerprint(value: object) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.tobytes() if value.size <= 1000 else _LargeArray(value)
    return tuple(map(_fingerprint, value)) if type(value) is tuple else value


class _LargeArray:
    """A key that is hashed by a sample of the elements, and never copies them."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __hash__(self) -> int:
        return hash(self.array.flat[:: self.array.size // 50].tobytes())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _LargeArray):
            return False
        return self.array is other.array or np.array_equal(self.array, other.array)
