"""What a prediction does with group effects: keep them, draw new ones, centre or average them."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.data import Table, encode, with_columns
from posteriori.distributions import Distribution, Normal
from posteriori.distributions.correlated.rows import Correlated
from posteriori.distributions.expected import expected_value
from posteriori.distributions.numerics.fallbacks import NoFormula
from posteriori.distributions.structured import StructuredNormal
from posteriori.errors import DataError, ModelError, suggest
from posteriori.graph import Node, Tensor, as_node, evaluate, substitute, symbols_in
from posteriori.graph.evaluation import ARBITRARY_RANGE
from posteriori.inference.recipes import columns_of_grouping, formula_of
from posteriori.inference.rows.joining import Rows
from posteriori.model import Labels, Model, Observation, Unknown
from posteriori.model.labels import Members
from posteriori.model.model import with_values
from posteriori.model.row_labels import is_of_rows
from posteriori.posterior.prediction.averaging import population_average

KINDS = ("known", "new", "typical", "average")
# The kind of each grouping that is not simply known.
Kinds: TypeAlias = Mapping[str, str]


def first_labels(node: Node) -> Labels | None:
    """The labels of the first axis, or None if it is positional."""
    return node.labels[0] if node.labels else None


def groupings(model: Model) -> dict[str, list[Unknown]]:
    """The unknowns that have a value per label, by the name of their grouping."""
    by_grouping: dict[str, list[Unknown]] = {}
    for unknown in model.unknowns:
        labels = first_labels(unknown.symbol)
        if labels is None or is_of_rows(unknown):
            continue
        is_one_draw = unknown.symbol.ndim == len(unknown.prior.event_shape)  # as a series is
        is_one_draw &= not isinstance(unknown.prior, StructuredNormal)  # of areas or relatives
        is_coefficients = unknown.name.startswith("_") and labels.name == "coefficients"
        if not is_one_draw and not is_coefficients:
            by_grouping.setdefault(labels.name, []).append(unknown)
    return by_grouping


def read_kinds(fitted: Model, groups: str | Mapping[str, str]) -> Kinds:
    """The option `groups=`, checked against the model. Latent residuals are averaged over."""
    known = groupings(fitted)
    if isinstance(groups, Mapping):
        kinds, asked = groups, list(groups.values())
    else:
        kinds, asked = dict.fromkeys(known, groups), [groups]
    for kind in asked:
        if kind not in KINDS:
            raise ModelError(f"groups= cannot be {kind!r}. {suggest(kind, KINDS)}")
    for name in kinds:
        if name not in known:
            raise ModelError(f"The model has no grouping {name!r}. {suggest(name, known)}")
    is_one_word_for_several = isinstance(groups, str) and groups != "known" and len(known) > 1
    if is_one_word_for_several and formula_of(fitted) is None:
        for name, effects in known.items():
            if not any(symbols_in(effect.prior.leaves()) for effect in effects):
                raise ModelError(
                    f"It is unclear whether the labels of {name!r} are a sample from a population. "
                    f"Name the groupings, as in groups={{{next(iter(known))!r}: {groups!r}}}."
                )
    stated = {name: kind for name, kind in kinds.items() if kind != "known"}
    return stated | dict.fromkeys(residual_groupings(fitted), "average")


def residual_groupings(fitted: Model) -> list[str]:
    """The groupings that have a label for each row, and as effects its latent residuals."""
    by_name = groupings(fitted).items()
    return [name for name, effects in by_name if isinstance(effects[0].prior, Correlated)]


def unlike_groupings(fitted: Model) -> list[str]:
    """Those in which a row's variance depends on its labels: areas, relatives and members."""
    return [
        name
        for name, (effect, *_) in groupings(fitted).items()
        if isinstance(effect.prior, StructuredNormal)
        or isinstance(first_labels(effect.symbol), Members)
    ]


def of_kind(model: Model, kinds: Kinds, kind: str) -> list[Unknown]:
    """The unknowns of the groupings of that kind, in the order of their declaration."""
    chosen = {
        effect
        for name, effects in groupings(model).items()
        if kinds.get(name) == kind
        for effect in effects
    }
    return [_by_itself(unknown) for unknown in model.unknowns if unknown in chosen]


def _by_itself(effect: Unknown) -> Unknown:
    """The effect with the prior that each of its elements has alone."""
    prior = effect.prior
    return replace(effect, prior=prior.distribution) if isinstance(prior, Correlated) else effect


def model_of_rows(fitted: Model, data: Table, new: Table, kinds: Kinds) -> Model:
    """The model of new rows. They may lack a column that only names groups which are not known.

    Such a column is filled with its first label and then with its last. If that makes a
    difference beyond the group's effects, the column is needed after all.
    """
    assert fitted.recipe is not None
    if new.rows == 0:
        raise DataError("The data have no rows.")
    columns = [column for grouping in kinds for column in columns_of_grouping(fitted, grouping)]
    absent = [name for name in dict.fromkeys(columns) if name in data and name not in new]
    if not absent:
        return fitted.recipe.build_for_prediction(new)
    usable = Rows.of(fitted, data).usable()
    levels = {name: encode(data.labels(name)[usable])[0].tolist() for name in absent}
    models = []
    for end in (0, -1):
        labels = {name: levels[name][end] for name in absent}
        filled = with_columns(new, labels | _stand_in_labels(fitted, kinds, levels, end))
        models.append(fitted.recipe.build_for_prediction(filled))
    first, last = (_parameters_with_equal_effects(model, kinds) for model in models)
    if not np.allclose(first, last, equal_nan=True):
        new.select(absent)  # raises the usual error for a missing column
    return models[0]


def _stand_in_labels(
    fitted: Model, kinds: Kinds, absent: Container[str], end: int
) -> dict[str, object]:
    """For absent columns whose label sets the variance, from either `end` of those that would do.

    Members get different labels, since one label twice is a single member. An area or a relative
    gets the label whose variance is nearest to the mean of all.
    """
    chosen: dict[str, object] = {}
    for grouping, (effect, *_) in groupings(fitted).items():
        names = [name for name in columns_of_grouping(fitted, grouping) if name in absent]
        labels = first_labels(effect.symbol)
        if grouping not in kinds or not names or labels is None:
            continue
        if isinstance(labels, Members):
            chosen |= zip(names, list(labels)[:: -1 if end else 1], strict=False)
        elif isinstance(effect.prior, StructuredNormal):
            variances = np.ravel(effect.prior.structure.variances)
            nearest = np.argsort(np.abs(variances - variances.mean()), kind="stable")[:2]
            chosen[names[0]] = list(labels)[nearest[end]]
    return chosen


def _parameters_with_equal_effects(model: Model, kinds: Kinds) -> FloatArray:
    """The rows' parameters at a point where only the effects in `kinds` are alike across labels."""
    shared_rng = np.random.default_rng(0)
    point = {}
    for unknown in model.unknowns:
        labels = first_labels(unknown.symbol)
        rng = shared_rng
        if labels is not None:
            rng = np.random.default_rng(list(repr(list(labels)).encode()))
        point[unknown.symbol] = rng.uniform(*ARBITRARY_RANGE, unknown.symbol.shape)
    for grouping in kinds:
        for effect in groupings(model).get(grouping, ()):
            point[effect.symbol] = np.full(effect.symbol.shape, np.mean(ARBITRARY_RANGE))
    distributions = [observation.distribution for observation in model.observations]
    leaves = [leaf for distribution in distributions for leaf in distribution.leaves()]
    return np.hstack([values.ravel() for values in evaluate(leaves, point)])


def without_group_effects(
    target: Node | Observation, model: Model, kinds: Kinds
) -> Node | Observation:
    """The target, averaged over the "average" groupings and at the centre of the "typical" ones."""
    if averaged := of_kind(model, kinds, "average"):
        target = population_average(expected(target), averaged)
    typical = centres(of_kind(model, kinds, "typical"))
    if not typical:
        return target
    if isinstance(target, Node):
        return substitute([target], typical)[0]
    return replace(target, distribution=with_values(target.distribution, typical))


def expected(target: Node | Observation) -> Node:
    """The expression itself, or the expected value of an observed variable."""
    if isinstance(target, Node):
        return target
    try:
        mean = as_node(expected_value(target.distribution))
    except NoFormula as error:
        raise ModelError(
            f"{error} Give the family a `mean`, or take the mean of a prediction with "
            'groups="new", which is the average over groups.'
        ) from None
    return as_node(np.broadcast_to(mean, target.values.shape))


def centres(unknowns: Sequence[Unknown]) -> dict[Node, Tensor]:
    """Each unknown's typical value, given typical values of those before it."""
    values: dict[Node, Tensor] = {}
    for unknown in unknowns:
        centre = as_node(_centre_of(with_values(unknown.prior, values)))
        values[unknown.symbol] = np.broadcast_to(centre, unknown.symbol.shape)
    return values


def _centre_of(prior: Distribution) -> Tensor:
    """The value of a typical member: the median where it has a formula, and else the mean."""
    if prior.event_shape or type(prior) is Normal:
        return prior.mean
    try:
        return prior.quantile(0.5)
    except (ModelError, TypeError):
        return prior.mean
