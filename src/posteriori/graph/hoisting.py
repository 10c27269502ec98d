"""Moving the linear part of a recurrence out of its loop.

Each step waits for the last, so the time of a scan is that of its longest chain of operations. With
k * (s * a - y) as (k * a) * s - k * y, both products are made beforehand, for all steps at once.
"""

from collections.abc import Callable, Sequence

from posteriori.graph.elementwise import apply
from posteriori.graph.node import Node, constant
from posteriori.graph.traverse import dependents, rebuild, topological

_FEWEST_STEPS = 32
_MOST_TERMS = 4
_WORTHWHILE = 0.9  # the largest share of the operations that may remain

# Multipliers of the states and of their non-linear functions; the key None has the offset.
Form = dict[Node | None, Node]


def hoisted(updates: Sequence[Node], states: Sequence[Node], adjoint: bool) -> Sequence[Node]:
    """The updates with fewer operations on the states, or as they are.

    Only in an `adjoint` does a `where` become a multiplier, since elsewhere it may hide a NaN.
    """
    order = topological(updates)
    varying = dependents(order, states)
    if states[0].size < _FEWEST_STEPS:
        return updates
    forms: dict[Node, Form] = {}
    written: dict[Node, Node] = {}

    def whole(node: Node) -> Node:
        if node in varying and node not in written:
            terms = [x if atom is None else x * atom for atom, x in forms[node].items()]
            written[node] = sum(terms[1:], terms[0])
        return written.get(node, node)

    for node in (part for part in order if part in varying):
        form = _linear(node, [forms.get(arg, {None: arg}) for arg in node.args], adjoint)
        if form is None or len(form) - (None in form) > _MOST_TERMS:
            own = rebuild(node, [whole(arg) for arg in node.args]) if node.args else node
            form = {own: constant(1.0)}
        forms[node] = dict(sorted(form.items(), key=lambda term: term[0] is not None))
    found = [whole(part) for part in updates]
    left = dependents(topological(found), states)
    return found if _operations(left) <= _WORTHWHILE * _operations(varying) else updates


def _operations(nodes: set[Node]) -> int:
    """A product and the sum that it feeds are one instruction."""
    fused = sum(x.op in ("add", "subtract") and _has_product(x, nodes) for x in nodes)
    return sum(bool(part.args) for part in nodes) - fused


def _has_product(node: Node, nodes: set[Node]) -> bool:
    return any(arg.op == "multiply" and arg in nodes for arg in node.args)


def _linear(node: Node, args: list[Form], adjoint: bool) -> Form | None:
    op, is_free = node.op, [part.keys() == {None} for part in args]
    if op == "negative":
        return {atom: -x for atom, x in args[0].items()}
    if op in ("add", "subtract"):
        return _paired(lambda x, y: apply(op, x, y), *args)
    if op == "where" and is_free[0] and adjoint:
        return _paired(lambda x, y: apply(op, node.args[0], x, y), *args[1:])
    if op in ("multiply", "divide") and is_free[1]:
        return {atom: apply(op, x, node.args[1]) for atom, x in args[0].items()}
    if op == "multiply" and is_free[0]:
        return {atom: node.args[0] * x for atom, x in args[1].items()}
    return None


def _paired(function: Callable[[Node, Node], Node], a: Form, b: Form) -> Form:
    zero = constant(0.0)
    return {atom: function(a.get(atom, zero), b.get(atom, zero)) for atom in a | b}
