"""What a prediction does with group effects: keep them, draw new ones, centre or average them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from posteriori.data import Table, encode, read_table
from posteriori.distributions import Distribution, MultivariateNormal, Normal
from posteriori.distributions.numerics.fallbacks import NoFormula
from posteriori.errors import DataError, ModelError, suggest
from posteriori.graph import Node, as_node, evaluate, substitute, symbol, symbols_in, topological
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.traverse import dependents
from posteriori.inference.recipes import columns_of_grouping, formula_of
from posteriori.inference.rows.joining import Rows
from posteriori.model import Model, Observation, Unknown
from posteriori.model.model import with_values

KINDS = ("known", "new", "typical", "average")
# Points of quadrature along each axis, by the number of axes.
_POINTS = {1: 65, 2: 14, 3: 7, 4: 5}


def groupings(model: Model) -> dict[str, list[Unknown]]:
    """The unknowns that have a value per label, by the name of their grouping."""
    found: dict[str, list[Unknown]] = {}
    for each in model.unknowns:
        labels = each.symbol.labels[0] if each.symbol.labels else None
        if labels is None or each.symbol.ndim == len(each.prior.event_shape):
            continue  # a series is one draw, and no population
        if not (each.name.startswith("_") and labels.name == "coefficients"):
            found.setdefault(labels.name, []).append(each)
    return found


def read_kinds(fitted: Model, groups: Any) -> dict[str, str]:
    """`groups=` as the kind of each grouping that is not simply known."""
    known = groupings(fitted)
    kinds = groups if isinstance(groups, Mapping) else dict.fromkeys(known, groups)
    for kind in kinds.values() if isinstance(groups, Mapping) else [groups]:
        if kind not in KINDS:
            raise ModelError(f"groups= cannot be {kind!r}. {suggest(kind, KINDS)}")
    for name in kinds:
        if name not in known:
            raise ModelError(f"The model has no grouping {name!r}. {suggest(name, known)}")
    if isinstance(groups, str) and groups != "known" and len(known) > 1:
        plain = [k for k, us in known.items() if not any(symbols_in(u.prior.leaves()) for u in us)]
        if plain and formula_of(fitted) is None:
            raise ModelError(
                f"It is unclear whether the labels of {plain[0]!r} are a sample from a population. "
                f"Name the groupings, as in groups={{{next(iter(known))!r}: {groups!r}}}."
            )
    return {name: kind for name, kind in kinds.items() if kind != "known"}


def model_of_rows(fitted: Model, data: Table, new: Table, kinds: Mapping[str, str]) -> Model:
    """The model of new rows. They may lack a column that only names groups which are not known."""
    assert fitted.recipe is not None
    if new.rows == 0:
        raise DataError("The data have no rows.")
    parts = [part for name in kinds for part in columns_of_grouping(fitted, name)]
    absent = [name for name in dict.fromkeys(parts) if name in data and name not in new]
    if not absent:
        return fitted.recipe.build_for_prediction(new)
    usable = Rows.of(fitted, data).usable()
    levels = {name: encode(data.labels(name)[usable])[0].tolist() for name in absent}
    models = [
        fitted.recipe.build_for_prediction(
            with_columns(new, {k: x[end] for k, x in levels.items()})
        )
        for end in (0, -1)
    ]
    first, last = (_fingerprint(each, kinds) for each in models)
    if not np.allclose(first, last, equal_nan=True):
        new.select(absent)  # the column does more than that, so its absence is an error
    return models[0]


def with_columns(table: Table, columns: Mapping[str, Any]) -> Table:
    """The table with some columns replaced or added."""
    return Table(table.columns | read_table(columns).columns, table.notes, table._row_numbers)


def _fingerprint(model: Model, kinds: Mapping[str, str]) -> np.ndarray:
    """The rows' parameters at a point where every other effect differs from label to label."""
    rng, point = np.random.default_rng(0), {}
    alike = {each.symbol for name in kinds for each in groupings(model)[name]}
    for each in model.unknowns:
        labels = each.symbol.labels[0] if each.symbol.labels else None
        own = rng if labels is None else np.random.default_rng(list(repr(list(labels)).encode()))
        point[each.symbol] = own.uniform(0.2, 0.8, each.symbol.shape)
    point |= {each: np.full(each.shape, 0.5) for each in alike}
    leaves = [leaf for each in model.observations for leaf in each.distribution.leaves()]
    return np.hstack([x.ravel() for x in evaluate(leaves, point)])


def of_kind(model: Model, kinds: Mapping[str, str], kind: str) -> list[Unknown]:
    """The unknowns of the groupings of that kind, in the order of their declaration."""
    chosen = [u for name, us in groupings(model).items() if kinds.get(name) == kind for u in us]
    return [each for each in model.unknowns if each in chosen]


def _expected(target: Node | Observation) -> Node:
    """The expression itself, or the expected value of an observed variable."""
    if isinstance(target, Node):
        return target
    try:
        mean = as_node(target.distribution.mean)
    except NoFormula as error:
        raise ModelError(
            f"{error} Give the family a `mean`, or take the mean of a prediction with "
            'groups="new", which is the average over groups.'
        ) from None
    return as_node(np.broadcast_to(mean, target.values.shape))


def centre_of(prior: Distribution) -> Any:
    """The value of a typical member: the median, or for vectors and skewed priors the mean."""
    if not prior.event_shape:
        try:
            return prior.mean if type(prior) is Normal else prior.quantile(0.5)
        except (ModelError, TypeError):  # its median is no formula in the unknowns
            pass
    return prior.mean


def centres(unknowns: Sequence[Unknown]) -> dict[Node, Any]:
    """Each unknown's typical value, given typical values of those before it."""
    values: dict[Node, Any] = {}
    for each in unknowns:
        centre = as_node(centre_of(with_values(each.prior, values)))
        values[each.symbol] = np.broadcast_to(centre, each.symbol.shape)
    return values


def settled(target: Node | Observation, model: Model, kinds: Mapping[str, str]) -> Any:
    """The target with typical effects put in, and averaged over those that `kinds` says to."""
    if averaged := of_kind(model, kinds, "average"):
        target = _average(_expected(target), averaged)
    if not (values := centres(of_kind(model, kinds, "typical"))):
        return target
    if isinstance(target, Node):
        return substitute([target], values)[0]
    return replace(target, distribution=with_values(target.distribution, values))


def _average(value: Node, unknowns: Sequence[Unknown]) -> Node:
    """The mean over the population of effects, by quadrature within each draw.

    Effects are written in standard normal z. Where they enter through one linear predictor η, that
    is normal, and one axis of points does whatever their number.
    """
    effects: dict[Node, Any] = {}
    axes: list[Node] = []
    for each in unknowns:
        shape, size = each.symbol.shape, each.symbol.size // len(each.symbol)
        own: list[Any] = [symbol("z", shape[:1]) for _ in range(size)]
        z = as_node(np.stack(own, -1)).reshape(shape)
        effects[each.symbol] = _from_standard(each, with_values(each.prior, effects), z)
        axes += own
    (value,) = substitute([value], effects)
    if not (axes := [z for z in axes if z in symbols_in([value])]):
        return value

    def at(node: Node, point: Sequence[float]) -> Node:
        return substitute(
            [node], {z: np.full(z.shape, x) for z, x in zip(axes, point, strict=True)}
        )[0]

    linear = _linear_parts(value, axes)
    if linear[0] is value:
        return at(value, [0.0] * len(axes))
    _require_one_label_each(value, axes)
    if len(linear) == 1:
        eta = linear[0]
        centre = at(eta, [0.0] * len(axes))
        sd = np.sqrt(sum((at(eta, unit) - centre) ** 2 for unit in np.eye(len(axes)).tolist()))
        return sum(w * substitute([value], {eta: centre + x * sd})[0] for (x,), w in _rule(1))  # type: ignore[return-value]
    if len(axes) not in _POINTS:
        raise ModelError(
            f"An average over {len(axes)} effects that enter separately passes the limit of "
            f'{max(_POINTS)}. Use groups="typical", or groups="new" for the spread among groups.'
        )
    return sum(w * at(value, point) for point, w in _rule(len(axes)))  # type: ignore[return-value]


def _from_standard(unknown: Unknown, prior: Distribution, z: Any) -> Any:
    if type(prior) is Normal:
        return prior.mean + prior.sd * z
    if type(prior) is MultivariateNormal:
        return prior.mean + np.sum(prior.chol * z[..., None, :], -1)
    if hasattr(prior, "meanlog"):
        return np.exp(prior.meanlog + prior.sdlog * z)
    raise ModelError(
        f"An average over groups needs normal or log-normal effects, but {unknown.name!r} is "
        f'{type(prior).__name__}. The mean of a prediction with groups="new" is that average.'
    )


def _rule(axes: int) -> list[tuple[Any, Any]]:
    """Points and weights for the mean over independent standard normals."""
    x, w = np.polynomial.hermite_e.hermegauss(_POINTS[axes])
    if axes == 1:  # even steps do better than Gauss-Hermite on a steep logistic curve
        x = np.linspace(-8, 8, _POINTS[axes])
        w = np.exp(-0.5 * x**2)
    weights = map(np.prod, product(w / w.sum(), repeat=axes))
    return [(at, w) for at, w in zip(product(x, repeat=axes), weights, strict=True) if w > 1e-16]


def _linear_parts(value: Node, axes: Sequence[Node]) -> list[Node]:
    """The largest parts of the graph that are linear in the axes."""
    order = topological([value])
    varying, linear = dependents(order, axes), set(axes)
    for node in order:
        inner = [arg for arg in node.args if arg in varying]
        is_sum = node.op in ("add", "subtract", "negative", "take", "reshape", "sum", "scatter")
        is_scaled = node.op in ("multiply", "matmul", "divide") and len(inner) == 1
        is_scaled = is_scaled and (node.op != "divide" or inner[0] is node.args[0])
        if inner and (is_sum or is_scaled) and linear.issuperset(inner):
            linear.add(node)
    if value in linear:
        return [value]
    curved = [node for node in order if node in varying and node not in linear]
    parts = list(dict.fromkeys(arg for node in curved for arg in node.args if arg in linear))
    # If elements of one part meet again later, their correlation matters.
    return parts if all(node.op in PRIMITIVES for node in curved) else parts * 2


def _require_one_label_each(value: Node, axes: Sequence[Node]) -> None:
    """All labels share the points, so no element may depend on two labels of one grouping."""
    rng = np.random.default_rng(0)
    point = {x: rng.uniform(0.2, 0.3, x.shape) for x in sorted(symbols_in([value]), key=repr)}
    for z in axes:
        moved: list[Any] = [0, 1]
        moved += [np.arange(z.size) >> bit & 1 for bit in range((z.size - 1).bit_length())]
        none, every, *some = (evaluate([value], point | {z: point[z] + x})[0] for x in moved)
        if any(((x != none) & (x != every) & ~np.isnan(x)).any() for x in some):
            raise ModelError(
                "A row depends on several labels of one grouping, so there is no average over "
                'single groups. The mean of a prediction with groups="new" averages over them all.'
            )
