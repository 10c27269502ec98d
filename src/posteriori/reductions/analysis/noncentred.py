"""Effects that were written non-centred: standard values that only ever meet the same scale."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from posteriori.distributions import Normal
from posteriori.graph import Node, as_node, symbol, symbols_in, topological
from posteriori.graph.elementwise import equals
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import take
from posteriori.model import Model, Unknown

_FEWEST, _MOST_SCALES = 5, 12  # with a scale for each element, a pilot fit tells little
_LINEAR = ("add", "subtract", "negative", "multiply", "take", "reshape", "matmul", "sum", "scatter")
Users = dict[Node, set[Node | None]]  # None stands for a use outside the graph


class Scaled(NamedTuple):
    """The `standard` unknown, its product with the scale, and the nodes that stand for that."""

    standard: Unknown
    product: Unknown
    uses: dict[Node, Node]


def scaled_effects(model: Model) -> list[Scaled]:
    """Each z of a `tau * z` or `tau * z[group]`, unless it is part of another's scale."""
    leaves = [x for each in model.observations for x in each.distribution.leaves()]
    outputs = [as_node(x) for x in [*leaves, *model.factors]]
    users: Users = defaultdict(set, {each: {None} for each in outputs})
    for node in topological(outputs):
        for arg in node.args:
            users[arg].add(node)
    in_priors = symbols_in(x for each in model.unknowns for x in each.prior.leaves())
    standard = (x for x in model.unknowns if _is_standard(x) and x.symbol not in in_priors)
    found = [each for x in standard if (each := _scaled(x, users))]
    scales = symbols_in(x for each in found for x in each.product.prior.leaves())
    return [each for each in found if each.standard.symbol not in scales]


def centred(model: Model, effects: list[Scaled]) -> Model:
    """The model with the products as its unknowns."""
    model = model.substituted({old: new for each in effects for old, new in each.uses.items()})
    standard = {each.standard.symbol for each in effects}
    kept = (each for each in model.unknowns if each.symbol not in standard)
    return replace(model, unknowns=(*kept, *(each.product for each in effects)))


def _is_standard(unknown: Unknown) -> bool:
    prior = unknown.prior
    if not isinstance(prior, Normal) or type(prior) is not Normal or unknown.symbol.size < _FEWEST:
        return False
    return equals(as_node(prior.mean), 0) and equals(as_node(prior.sd), 1)


def _scaled(unknown: Unknown, users: Users) -> Scaled | None:
    z = unknown.symbol
    product = symbol(unknown.name, z.shape, z.labels)
    picks = [each for each in users[z] if each is not None and each.op == "take"]
    starts = picks if picks and len(picks) == len(users[z]) else [z]
    chains = [_factors(start, users, z.shape if start is z else ()) for start in starts]
    factors = chains[0][0]
    if any(list(map(id, each)) != list(map(id, factors)) for each, _ in chains):
        return None
    scale = as_node(1.0)
    for each in factors:
        scale = scale * with_labels(each, [None] * each.ndim)
    scales = symbols_in([scale])
    if not 0 < sum(each.size for each in scales) <= _MOST_SCALES or z in scales:
        return None
    if any(_is_scaled_again(end, users) for _, end in chains):
        return None
    uses = {
        end: product if start is z else take(product, start.value)
        for start, (_, end) in zip(starts, chains, strict=True)
    }
    return Scaled(
        unknown, Unknown(unknown.name, product, Normal.unchecked(mean=0.0, sd=scale)), uses
    )


def _is_scaled_again(product: Node, users: Users) -> bool:
    """Whether a sum that it is part of meets a further scale, which its spread would leave out."""
    reached, pending = {product}, [product]
    while pending:
        for user in users[pending.pop()]:
            if user is None or user in reached or user.op not in _LINEAR:
                continue
            if user.op in ("multiply", "matmul") and all(x.op != "constant" for x in user.args):
                return True
            reached.add(user)
            pending.append(user)
    return False


def _factors(node: Node, users: Users, shape: tuple[int, ...]) -> tuple[list[Node], Node]:
    """What the node is multiplied by before any other use, within `shape`, and the last product."""
    factors = []
    while (
        len(users[node]) == 1
        and (user := next(iter(users[node]))) is not None
        and user.op == "multiply"
    ):
        other = user.args[user.args[0] is node]
        if user.shape != node.shape or (other.shape and not shape):
            break
        factors.append(other)
        node = user
    return factors, node
