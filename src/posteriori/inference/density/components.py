"""The components of mixture priors, and of other small sums of densities, in a log density.

Each element of such a sum is a discrete unknown that has been summed out. Its components' shares
add up to 1 at every point, so the density times one share for each element is one case of those
unknowns, and the cases add up to the whole. A case is smooth where the whole has a spike.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from posteriori.arrays import IntArray
from posteriori.graph import Node, as_node, topological
from posteriori.graph.special import log_total
from posteriori.graph.structure import broadcast_to, take
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.model.log_density import LogDensity

_MOST_TERMS = 16  # a longer sum runs over times or counts, which are not separate modes


class Components(NamedTuple):
    """`log_shares` is a vector over all components. `by_element` has each element's positions."""

    log_shares: Node
    by_element: list[IntArray]

    def log_share(self, case: Sequence[int]) -> Node:
        """That of the case in which the components at these positions hold."""
        return as_node(np.sum(take(self.log_shares, np.array(case, dtype=int))))

    def cases(self) -> Iterator[tuple[int, ...]]:
        """Every choice of one component for each element."""
        return product(*(positions.tolist() for positions in self.by_element))


def components_of(density: UnconstrainedDensity) -> Components | None:
    """None if there are none. A sum with more elements than coordinates is a mixture of rows."""
    if isinstance(density.model.recipe, LogDensity) or density.sinh is not None:
        return None
    coordinates = density.coordinates
    skipped = set(topological(coordinates.values.values()))  # the transforms of the coordinates
    shares: list[Node] = []
    by_element: list[IntArray] = []
    start = 0
    for node in reversed(topological([coordinates.log_prior, coordinates.log_likelihood])):
        if node.op not in ("logaddexp", "log") or node in skipped or node.size > density.size:
            continue
        terms = _leaves(node, "logaddexp", skipped) if node.op == "logaddexp" else _summed(node)
        if len(terms) > _MOST_TERMS or sum(term.op != "constant" for term in terms) < 2:
            continue
        total = log_total(terms)
        for term in terms:
            share = as_node(np.where(total > -np.inf, term - total, -np.inf))
            shares.append(broadcast_to(share, total.shape).reshape(-1))
        positions = start + np.arange(len(terms) * total.size).reshape(len(terms), -1)
        by_element += list(positions.T)
        start += positions.size
    return Components(as_node(np.concatenate(shares)), by_element) if shares else None


def _leaves(root: Node, op: str, inner: set[Node]) -> list[Node]:
    """The operands of a tree of one operation. Its `inner` nodes are noted."""
    leaves, pending = [], [root]
    while pending:
        node = pending.pop()
        if node.op == op:
            inner.add(node)
            pending += reversed(node.args)
        else:
            leaves.append(node)
    return leaves


def _summed(log: Node) -> list[Node]:
    """The log of each term in the log of a sum of exponentials; none if it is something else."""
    (argument,) = log.args
    if argument.op != "add":  # a bare sum is the normaliser of a softmax
        return []
    parts = [part for part in _leaves(argument, "add", set()) if part.op != "constant"]
    if len(parts) == 1:
        return _along_an_axis(parts[0])
    terms = [_exponent(part) for part in parts]
    return [] if any(term is None for term in terms) else [t for t in terms if t is not None]


def _along_an_axis(total: Node) -> list[Node]:
    while total.op == "reshape":
        (total,) = total.args
    if total.op != "sum" or total.args[0].op != "exp":
        return []
    (exponents,) = total.args[0].args
    count = exponents.size // total.size
    if count > _MOST_TERMS:
        return []
    positions = np.arange(exponents.size).reshape(exponents.shape)
    positions = np.moveaxis(positions, total.value, range(len(total.value))).reshape(count, -1)
    return [take(exponents, own) for own in positions]


def _exponent(part: Node) -> Node | None:
    """The log of an exponential, or of a known positive multiple of one."""
    if part.op == "exp":
        return part.args[0]
    if part.op == "multiply":
        for weight, rest in (part.args, part.args[::-1]):
            if weight.op == "constant" and (weight.value > 0).all() and rest.op == "exp":
                return rest.args[0] + np.log(weight.value)
    return None
