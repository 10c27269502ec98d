"""Reverse-mode differentiation of a lowered graph; the gradient is a graph too."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from posteriori.graph import by_row
from posteriori.graph.elementwise import apply
from posteriori.graph.external import with_gradients
from posteriori.graph.loops import Loop, recurrence
from posteriori.graph.lowering import lower
from posteriori.graph.matrices import lapack_solve, product
from posteriori.graph.node import Node, constant, symbol
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.structure import broadcast_to, reshape, scatter, take, total
from posteriori.graph.traverse import deduplicate, dependents, substitute, topological

# An adjoint counts only where its mask holds. The mask of a `where` travels down the elementwise
# steps of its branch and is applied last, so that a NaN in an unused branch does no harm.
Mask = Node | None


def value_and_gradient(output: Node, wrt: Node) -> list[Node]:
    """A scalar output and its gradient in the symbol `wrt`, both lowered."""
    (value,) = lower([by_row.with_derivatives(with_gradients(output), wrt)])
    (gradient,) = _Backward([wrt]).run({value: constant(1.0)})
    return deduplicate([value, broadcast_to(gradient, wrt.shape)])


def scalar_gradient(output: Node, wrt: Sequence[Node]) -> list[Node]:
    """The derivatives of an expression that is made of scalars alone, in some of its symbols."""
    return _Backward(wrt).run({output: constant(1.0)})


def _masked(mask: Mask, adjoint: Node) -> Node:
    return adjoint if mask is None else apply("where", mask, adjoint, 0.0)


def _both(mask: Mask, condition: Node) -> Node:
    return condition if mask is None else mask & condition


class _Backward:
    """One backward sweep. A scalar adjoint of a stream stands for each of its elements."""

    def __init__(self, wrt: Sequence[Node]) -> None:
        self.wrt = wrt
        self.terms: dict[Node, list[tuple[Mask, Node]]] = defaultdict(list)
        self.pieces: dict[Node, list[tuple[Node, np.ndarray]]] = defaultdict(list)
        self.scan_outputs: dict[Node, dict[int, Node]] = defaultdict(dict)

    def run(self, seeds: Mapping[Node, Node]) -> list[Node]:
        order = topological(seeds)
        self.active = dependents(order, self.wrt)
        for node, seed in seeds.items():
            self.terms[node].append((None, seed))
        for node in reversed(order):
            if node in self.scan_outputs:
                # A branch's operands are made outside the loop, where its mask is not known.
                branches = any(inner.op == "where" for inner in topological(node.value.updates))
                for arg, adjoint in _through_scan(node, self.scan_outputs[node]):
                    self._add(arg, adjoint, adjoint != 0 if branches else None)
            elif node in self.active and node.args and (node in self.terms or node in self.pieces):
                step = self._elementwise if node.op in PRIMITIVES else self._structural
                step(node, *self._collect(node))
        return [_masked(*self._collect(node)) for node in self.wrt]

    def _add(self, node: Node, adjoint: Node, mask: Mask = None) -> None:
        if node in self.active:
            self.terms[node].append((mask, adjoint))

    def _collect(self, node: Node) -> tuple[Mask, Node]:
        terms = self.terms.pop(node, [])
        if node in self.pieces:
            terms.append((None, scatter(self.pieces.pop(node), node.shape)))
        by_mask: dict[Mask, Node] = {}
        for mask, term in terms:
            by_mask[mask] = by_mask[mask] + term if mask in by_mask else term
        if len(by_mask) == 1:
            return by_mask.popitem()
        adjoint = reduce(Node.__add__, map(_masked, by_mask, by_mask.values()), constant(0.0))
        masks = [mask for mask in by_mask if mask is not None]
        return (
            reduce(lambda a, b: a | b, masks) if masks and None not in by_mask else None
        ), adjoint

    def _elementwise(self, node: Node, mask: Mask, g: Node) -> None:
        for position, (arg, rule) in enumerate(
            zip(node.args, PRIMITIVES[node.op].rules, strict=True)
        ):
            if rule is None or arg not in self.active:
                continue
            adjoint, own = rule(g, node, *node.args), mask
            if node.op == "where":
                own = _both(mask, node.args[0] if position == 1 else node.args[0] == 0)
            if node.shape and not arg.shape:
                if own is not None and own.shape:
                    adjoint = total(_masked(own, adjoint))
                    own = adjoint != 0
                else:
                    adjoint = total(adjoint) if adjoint.shape else adjoint * node.size
            self._add(arg, adjoint, own)

    def _structural(self, node: Node, mask: Mask, g: Node) -> None:
        x = node.args[0]
        if node.op == "sum":
            return self._add(x, g, mask)
        g = _masked(mask, g)
        if node.op == "reshape":
            return self._add(x, reshape(g, x.shape) if g.shape else g)
        if node.op == "output":
            self.scan_outputs[x][node.value] = g
        elif node.op == "take" and not x.shape:
            self._add(x, total(broadcast_to(g, node.shape)))
        elif node.op == "take":
            self.pieces[x].append((broadcast_to(g, node.shape), node.value))
        elif node.op == "external":  # which holds a value, and then its gradient
            derivatives = take(node, 1 + np.arange(x.size))
            self._add(x, (take(g, 0) if g.shape else g) * derivatives)
        elif node.op == "by_row":
            for arg, adjoint in by_row.adjoints(node, g):
                self._add(arg, adjoint)
        elif node.op == "scatter":
            for arg, positions in zip(node.args, node.value, strict=True):
                self._add(arg, take(g, positions) if g.shape else g)
        else:
            adjoints = _through_matrices(node, broadcast_to(g, node.shape))
            for arg, adjoint in zip(node.args, adjoints, strict=True):
                self._add(arg, adjoint)
        return None


def _through_matrices(node: Node, g: Node) -> tuple[Node, ...]:
    """Adjoints of the dense operations (Giles 2008; Murray 2016 for Cholesky)."""
    if node.op == "matmul":
        (a, b), (flip_a, flip_b) = node.args, node.value
        return (
            product(b, g, flip_b, True) if flip_a else product(g, b, False, not flip_b),
            product(g, a, True, flip_a) if flip_b else product(a, g, not flip_a, False),
        )
    lower_part = np.tri(len(node))
    if node.op == "solve":
        of_b = lapack_solve(node.args[0], g, not node.value)
        outer = product(node, of_b, False, True) if node.value else product(of_b, node, False, True)
        return outer * -lower_part, of_b
    halved = lower_part - np.eye(len(node)) / 2
    inner = product(node, g, True, False) * halved
    both = lapack_solve(node, lapack_solve(node, inner, True).T, True)
    return ((both + both.T) * halved,)


def _through_scan(node: Node, adjoints: dict[int, Node]) -> Iterator[tuple[Node, Node]]:
    """The adjoint of a recurrence is a linear recurrence that runs the other way.

    With s' = f(s, x), and `later` the adjoint of s', the adjoint of s is its own plus later ∂f/∂s.
    """
    loop: Loop = node.value
    count, shape = len(loop.states), (loop.steps,)
    later = [symbol("adjoint") for _ in loop.states]
    seeds: dict[Node, Node] = {}
    for update, seed in zip(loop.updates, later, strict=True):
        seeds[update] = seeds[update] + seed if update in seeds else seed
    derivatives = _Backward([*loop.states, *loop.operands]).run(seeds)

    before = [Node("output", (node,), shape, position) for position in range(count)]
    streams = [symbol("adjoint", shape) for _ in later]
    inner, outer = [*loop.states, *loop.operands, *later], [*before, *node.args[count:], *streams]
    derivatives = substitute(derivatives, dict(zip(inner, outer, strict=True)))
    derivatives[:count] = [
        derivative + adjoints.get(k, 0.0) for k, derivative in enumerate(derivatives[:count])
    ]
    solved = recurrence(
        [constant(0.0)] * count, streams, derivatives[:count], not loop.reverse, adjoint=True
    )
    derivatives = substitute(derivatives, dict(zip(streams, solved, strict=True)))

    first_step = loop.steps - 1 if loop.reverse else 0
    for position, (arg, derivative) in enumerate(zip(node.args, derivatives, strict=True)):
        if position < count:
            yield arg, take(derivative, first_step) if derivative.shape else derivative
        elif arg.shape:
            yield arg, derivative
        else:
            yield arg, total(derivative) if derivative.shape else derivative * loop.steps
