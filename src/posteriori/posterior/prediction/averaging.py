"""The mean of an expression over a population of group effects, by quadrature within each draw.

Effects are written in standard normal z, with one z for each number that a group has. Where they
enter through one linear predictor η, that is normal, and one axis of points does for any number.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from posteriori.distributions import Distribution, LogNormal, MultivariateNormal, Normal
from posteriori.distributions.expected import expected_value
from posteriori.distributions.structured import ICAR, StructuredNormal
from posteriori.errors import ModelError
from posteriori.graph import (
    Node,
    Tensor,
    as_node,
    evaluate,
    substitute,
    symbol,
    symbols_in,
    topological,
)
from posteriori.graph.labels import labels_of, with_labels
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.structure import take
from posteriori.graph.traverse import dependents
from posteriori.model import Unknown
from posteriori.model.labels import Members
from posteriori.model.model import with_values

# Points along each axis, by the number of axes. Each point is a copy of the expression's graph.
_POINTS = {1: 65, 2: 14, 3: 7, 4: 5}
# Sds that an even grid reaches. The normal's mass beyond is at the level of rounding.
_REACH = 8
# A point with less weight is lost in rounding.
_LEAST_WEIGHT = 1e-16
_NORMALS = (Normal, MultivariateNormal, StructuredNormal, ICAR)
_ALWAYS_LINEAR = ("add", "subtract", "negative", "take", "reshape", "sum", "scatter")
_ARITHMETIC = (*_ALWAYS_LINEAR, "multiply", "divide")


class NormalPredictor(NamedTuple):
    """A linear predictor among groups, and the `functions` that it then passes through.

    Those are the next operation, if any, and each later one that is more than arithmetic.
    """

    centre: Node
    variance: Node
    functions: tuple[str, ...]


def population_average(value: Node, effects: Sequence[Unknown]) -> Node:
    """The expression's mean over the priors of the effects, in terms of the other unknowns."""
    symbols = [effect.symbol for effect in effects]
    has_other_priors = any(type(x.prior) not in _NORMALS for x in effects)
    if has_other_priors and value in _linear_nodes(value, symbols):
        return _at_prior_means(value, effects)
    value, axes = _in_standard_normals(value, effects)
    if not axes:
        return value
    linear = _linear_nodes(value, axes)
    if value in linear:
        return _at(value, axes, [0.0] * len(axes))
    _require_one_label_per_element(value, axes)
    predictor = _sole_linear_predictor(value, axes, linear)
    if predictor is not None:
        return _over_predictor(value, predictor, axes)
    if len(axes) not in _POINTS:
        raise ModelError(
            f"An average over {len(axes)} effects that enter separately passes the limit of "
            f'{max(_POINTS)}. Use groups="typical", or groups="new" for the spread among groups.'
        )
    return _total(weight * _at(value, axes, point) for point, weight in _rule(len(axes)))


def normal_predictor(value: Node, effects: Sequence[Unknown]) -> NormalPredictor | None:
    """The one linear predictor through which the effects enter; None if there is no such one."""
    value, axes = _in_standard_normals(value, effects)
    if not axes:
        return NormalPredictor(value, as_node(0.0), ())
    _require_one_label_per_element(value, axes)
    linear = _linear_nodes(value, axes)
    predictor = value if value in linear else _sole_linear_predictor(value, axes, linear)
    if predictor is None:
        return None
    order = topological([value])
    later = dependents(order, [predictor]) - {predictor}
    operations = [node.op for node in order if node in later]
    functions = (*operations[:1], *(op for op in operations[1:] if op not in _ARITHMETIC))
    return NormalPredictor(*_centre_and_variance(predictor, axes), functions)


def _at_prior_means(value: Node, effects: Sequence[Unknown]) -> Node:
    """The mean of an expression that is linear in the effects, whatever their distribution."""
    means: dict[Node, Tensor] = {}
    for effect in effects:
        if symbols_in(effect.prior.leaves()) & means.keys():
            return population_average(_at_prior_means(value, effects[-1:]), effects[:-1])
        mean = as_node(expected_value(effect.prior))
        means[effect.symbol] = np.broadcast_to(mean, effect.symbol.shape)
    return substitute([value], means)[0]


def _in_standard_normals(value: Node, effects: Sequence[Unknown]) -> tuple[Node, list[Node]]:
    """The expression in terms of z, and each z that it depends on. A z has a value per label."""
    expressions: dict[Node, Tensor] = {}
    axes: list[Node] = []
    value, effects = _with_members_apart(value, effects)
    for effect in effects:
        shape = effect.symbol.shape
        own_axes = [symbol("z", shape[:1]) for _ in range(effect.symbol.size // shape[0])]
        z = as_node(np.stack(own_axes, -1)).reshape(shape)
        prior = with_values(effect.prior, expressions)
        expressions[effect.symbol] = _from_standard_normal(effect.name, prior, z)
        axes += own_axes
    (value,) = substitute([value], expressions)
    used = symbols_in([value])
    return value, [z for z in axes if z in used]


def _with_members_apart(value: Node, effects: Sequence[Unknown]) -> tuple[Node, list[Unknown]]:
    """The members of a row are independent, so each may have its own copy of the effects."""
    lookups: dict[Node, Node] = {}
    copies: dict[tuple[Node, bytes], Unknown] = {}
    of_members = {x.symbol: x for x in effects if isinstance(labels_of(x.symbol)[0], Members)}
    for node in topological([value]) if of_members else ():
        if node.op == "take" and (effect := of_members.get(node.args[0])):
            member = node.value // (effect.symbol.size // len(effect.symbol))
            fresh = replace(effect, symbol=symbol(effect.name, effect.symbol.shape))
            copy = copies.setdefault((effect.symbol, member.tobytes()), fresh)
            lookups[node] = take(copy.symbol, node.value)
    return substitute([value], lookups)[0] if lookups else value, [*effects, *copies.values()]


def _from_standard_normal(name: str, prior: Distribution, z: Node) -> Tensor:
    if type(prior) is Normal:
        return prior.mean + prior.sd * z
    if type(prior) is MultivariateNormal:
        return prior.mean + np.sum(prior.chol * z[..., None, :], -1)
    if isinstance(prior, StructuredNormal):  # each label by itself, whatever its relatives
        return prior.loc + prior.sd * np.sqrt(prior.structure.variances) * z
    if isinstance(prior, LogNormal):
        return np.exp(prior.meanlog + prior.sdlog * z)
    raise ModelError(
        f"An average over groups needs normal or log-normal effects, but {name!r} is "
        f'{type(prior).__name__}. The mean of a prediction with groups="new" is that average.'
    )


def _over_predictor(value: Node, predictor: Node, axes: Sequence[Node]) -> Node:
    centre, variance = _centre_and_variance(predictor, axes)
    if value.op == "exp" and value.args[0] is predictor:
        return as_node(np.exp(centre + variance / 2))
    if value.op == "ndtr" and value.args[0] is predictor:
        return substitute([value], {predictor: centre / np.sqrt(1 + variance)})[0]
    sd = np.sqrt(variance)
    return _total(
        weight * substitute([value], {predictor: centre + z * sd})[0] for (z,), weight in _rule(1)
    )


def _centre_and_variance(predictor: Node, axes: Sequence[Node]) -> tuple[Node, Node]:
    """η = centre + Σ slope_k z_k is normal, with the variance Σ slope_k²."""
    origin, varying = [0.0] * len(axes), dependents(topological([predictor]), axes)
    terms = _total(_varying_terms(predictor, varying))
    units = np.eye(len(axes)).tolist()
    slopes = [_at(terms, axes, unit) - _at(terms, axes, origin) for unit in units]
    return _at(predictor, axes, origin), _total(slope**2 for slope in slopes)


def _varying_terms(predictor: Node, varying: set[Node]) -> list[Node]:
    """The terms of a sum that vary. One that is the same in all rows is then a single number."""
    terms, pending = [], [predictor]
    while pending:
        node = pending.pop()
        if node.op == "add":
            pending += [arg for arg in node.args if arg in varying]
        elif node.op == "take" and not np.ptp(node.value):
            terms.append(take(node.args[0], node.value.flat[0]))
        else:
            terms.append(with_labels(node, [None] * node.ndim))
    return terms


def _at(node: Node, axes: Sequence[Node], point: Sequence[float]) -> Node:
    """The node with every label at one point."""
    values = {z: np.full(z.shape, value) for z, value in zip(axes, point, strict=True)}
    return substitute([node], values)[0]


def _total(terms: Iterable[Node]) -> Node:
    return as_node(sum(terms))


def _rule(axes: int) -> list[tuple[tuple[float, ...], float]]:
    """Points and weights for the mean over independent standard normals."""
    if axes == 1:  # even steps do better than Gauss-Hermite on a steep logistic curve
        nodes = np.linspace(-_REACH, _REACH, _POINTS[axes])
        weights = np.exp(-0.5 * nodes**2)
    else:
        nodes, weights = np.polynomial.hermite_e.hermegauss(_POINTS[axes])
    products = [float(np.prod(parts)) for parts in product(weights / weights.sum(), repeat=axes)]
    rule = zip(product(nodes, repeat=axes), products, strict=True)
    return [(point, weight) for point, weight in rule if weight > _LEAST_WEIGHT]


def _linear_nodes(value: Node, axes: Sequence[Node]) -> set[Node]:
    """The nodes of the graph that depend on the axes, and do so linearly."""
    order = topological([value])
    varying = dependents(order, axes)
    linear = set(axes)
    for node in order:
        inputs = [arg for arg in node.args if arg in varying]
        if not inputs or not linear.issuperset(inputs):
            continue
        is_product = node.op in ("multiply", "matmul")
        is_numerator = node.op == "divide" and inputs[0] is node.args[0]
        is_scaled = len(inputs) == 1 and (is_product or is_numerator)
        if node.op in _ALWAYS_LINEAR or is_scaled:
            linear.add(node)
    return linear


def _sole_linear_predictor(value: Node, axes: Sequence[Node], linear: set[Node]) -> Node | None:
    """The one linear node through which the axes enter, if all that follows is elementwise.

    Where elements of the predictor meet again later, their correlation matters.
    """
    curved = dependents(topological([value]), axes) - linear
    predictors = {arg for node in curved for arg in node.args if arg in linear}
    is_elementwise = all(node.op in PRIMITIVES for node in curved)
    return predictors.pop() if is_elementwise and len(predictors) == 1 else None


def _require_one_label_per_element(value: Node, axes: Sequence[Node]) -> None:
    """All labels share the points, so no element may depend on two labels of one grouping.

    Two labels differ in some bit of their positions. When only the labels with that bit move, an
    element that depends on both is neither where it was nor where it goes when all move.
    """
    rng = np.random.default_rng(0)
    symbols = sorted(symbols_in([value]), key=repr)
    point = {unknown: rng.uniform(0.2, 0.3, unknown.shape) for unknown in symbols}
    for z in axes:
        unmoved, all_moved = (evaluate([value], point | {z: point[z] + by})[0] for by in (0, 1))
        for bit in range((z.size - 1).bit_length()):
            has_bit = np.arange(z.size) >> bit & 1
            (some_moved,) = evaluate([value], point | {z: point[z] + has_bit})
            is_between = (some_moved != unmoved) & (some_moved != all_moved)
            if (is_between & ~np.isnan(some_moved)).any():
                raise ModelError(
                    "A row depends on several labels of one grouping, so there is no average over "
                    'single groups. The mean of a prediction with groups="new" averages over them '
                    "all."
                )
