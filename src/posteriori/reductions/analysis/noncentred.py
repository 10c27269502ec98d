"""Effects that were written non-centred, as `tau * z`, read back as z' ~ Normal(0, tau).

Recentring then chooses their parameterisation from the data, as it does for centred ones.
"""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from posteriori.distributions import Normal
from posteriori.graph import Node, as_node, symbol, symbols_in, topological
from posteriori.graph.elementwise import equals
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import take
from posteriori.model import Model, Unknown
from posteriori.reductions.analysis.dependence import hyperparameters, likelihood_inputs

# A standard normal unknown with fewer elements is taken for coefficients, not for group effects.
_FEWEST_ELEMENTS = 5
# Unknown numbers in the scale. With one for each element, as in a horseshoe, a pilot tells little.
_MOST_SCALES = 12
_LINEAR_OPERATIONS = frozenset(
    ("add", "subtract", "negative", "multiply", "take", "reshape", "matmul", "sum", "scatter")
)

# The nodes that take each node as an argument. None stands for the likelihood itself.
_Users = dict[Node, set[Node | None]]


class NonCentred(NamedTuple):
    """The `standard` unknown z, and its `product` with the scale as an unknown.

    `uses` maps the nodes that stand for that product to expressions of the new unknown.
    """

    standard: Unknown
    product: Unknown
    uses: dict[Node, Node]


class _Product(NamedTuple):
    """`result` is `start` times the `factors`, and nothing else uses the steps between them."""

    start: Node
    factors: list[Node]
    result: Node


def noncentred_effects(model: Model) -> list[NonCentred]:
    """Each z of a `tau * z` or `tau * z[group]`, unless it is part of another's scale."""
    users = _users_in(likelihood_inputs(model))
    in_priors = hyperparameters(model)
    candidates = (
        _as_noncentred(unknown, users)
        for unknown in model.unknowns
        if _is_standard_normal(unknown) and unknown.symbol not in in_priors
    )
    effects = [effect for effect in candidates if effect is not None]
    in_scales = symbols_in(leaf for effect in effects for leaf in effect.product.prior.leaves())
    return [effect for effect in effects if effect.standard.symbol not in in_scales]


def centred(model: Model, effects: list[NonCentred]) -> Model:
    """The model with the products as its unknowns."""
    model = model.substituted({old: new for effect in effects for old, new in effect.uses.items()})
    standard = {effect.standard.symbol for effect in effects}
    kept = (unknown for unknown in model.unknowns if unknown.symbol not in standard)
    return replace(model, unknowns=(*kept, *(effect.product for effect in effects)))


def _users_in(outputs: list[Node]) -> _Users:
    users: _Users = defaultdict(set, {output: {None} for output in outputs})
    for node in topological(outputs):
        for arg in node.args:
            users[arg].add(node)
    return users


def _is_standard_normal(unknown: Unknown) -> bool:
    if type(unknown.prior) is not Normal or unknown.symbol.size < _FEWEST_ELEMENTS:
        return False
    mean, sd = map(as_node, unknown.prior.leaves())
    return equals(mean, 0) and equals(sd, 1)


def _as_noncentred(unknown: Unknown, users: _Users) -> NonCentred | None:
    """The unknown as a non-centred effect, if every use of it meets the same scale."""
    z = unknown.symbol
    indexings = [user for user in users[z] if user is not None and user.op == "take"]
    if indexings and len(indexings) == len(users[z]):
        products = [_product(indexed, users, scalars_only=True) for indexed in indexings]
    else:
        products = [_product(z, users, scalars_only=False)]
    if len({tuple(map(id, product.factors)) for product in products}) > 1:
        return None

    scale = as_node(1.0)
    for factor in products[0].factors:
        scale = scale * with_labels(factor, [None] * factor.ndim)
    in_scale = symbols_in([scale])
    if z in in_scale or not 0 < sum(node.size for node in in_scale) <= _MOST_SCALES:
        return None
    if any(_is_scaled_again(product.result, users) for product in products):
        return None

    scaled = symbol(unknown.name, z.shape, z.labels)
    uses = {
        result: scaled if start is z else take(scaled, start.value) for start, _, result in products
    }
    prior = Normal.unchecked(mean=0.0, sd=scale)
    return NonCentred(unknown, Unknown(unknown.name, scaled, prior), uses)


def _product(start: Node, users: _Users, scalars_only: bool) -> _Product:
    """All that a node is multiplied by before any other use, while it keeps its shape."""
    factors, node = [], start
    while len(users[node]) == 1:
        (user,) = users[node]
        if user is None or user.op != "multiply" or user.shape != node.shape:
            break
        left, right = user.args
        factor = right if left is node else left
        if scalars_only and factor.shape:
            break
        factors.append(factor)
        node = user
    return _Product(start, factors, node)


def _is_scaled_again(product: Node, users: _Users) -> bool:
    """Whether a sum that holds the product meets a further unknown scale.

    The sd of the new prior would leave that scale out, and so misjudge the effect's spread.
    """
    reached, pending = {product}, [product]
    while pending:
        for user in users[pending.pop()]:
            if user is None or user in reached or user.op not in _LINEAR_OPERATIONS:
                continue
            is_product = user.op in ("multiply", "matmul")
            if is_product and all(arg.op != "constant" for arg in user.args):
                return True
            reached.add(user)
            pending.append(user)
    return False
