"""What is known of how quantities depend on each other."""

import math
from collections.abc import Sequence

from posteriori.distributions import Beta, Gamma
from posteriori.errors import ModelError
from posteriori.graph import Node, symbols_in
from posteriori.graph.structure import positions_of
from posteriori.model import Model
from posteriori.posterior.marginals.quantity import Quantity


def fits_of(quantities: Sequence[Quantity]) -> dict[int, object]:
    """The fits behind the quantities, by seed. Two with one seed would seem to be correlated."""
    fits: dict[int, object] = {}
    for quantity in quantities:
        for seed, identity in quantity.fits.items():
            if fits.setdefault(seed, identity) != identity:
                raise ModelError(
                    f"These marginals come from two fits with the seed {seed}, so their draws are "
                    "neither joint nor independent. Give the fits different seeds, or fit one "
                    "model."
                )
    return fits


def are_independent(quantities: Sequence[Quantity]) -> bool:
    """Whether all their elements are different conjugate rates or shares, which are independent."""
    first = quantities[0].origin
    elements: set[tuple[Node, int]] = set()
    for quantity in quantities:
        origin = quantity.origin
        if first is None or origin is None or origin.model is not first.model:
            return False
        node = origin.node
        node = _without_factor(node)
        source = node.args[0] if node.op in ("take", "reshape") else node
        if type(quantity.exact) not in (Beta, Gamma) or not _has_fixed_prior(source, origin.model):
            return False
        positions = node.value if node.op == "take" else positions_of(node.shape)
        elements.update((source, position) for position in positions.ravel().tolist())
    return len(elements) == sum(math.prod(quantity.shape) for quantity in quantities)


def _without_factor(node: Node) -> Node:
    """The x of a node that is a number times x, or else the node."""
    varying = [arg for arg in node.args if arg.op != "constant"]
    is_scaled = node.op in ("multiply", "divide") and len(varying) == 1
    return varying[0] if is_scaled and varying[0].shape == node.shape else node


def _has_fixed_prior(node: Node, model: Model) -> bool:
    """Whether the node is an unknown whose elements have separate priors, free of unknowns."""
    priors = [unknown.prior for unknown in model.unknowns if unknown.symbol is node]
    return any(not prior.event_shape and not symbols_in(prior.leaves()) for prior in priors)
