"""The population-level terms, X @ b, and the cutpoints that replace an ordinal intercept.

The intercept's default prior is that of the predictor where each column is at its mean. So the
columns are centred, and the intercept is reported less the shift that this makes.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, NotRequired

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import REAL, Distribution, Normal, Ordered
from posteriori.errors import ModelError
from posteriori.formula.design.columns import DesignColumn
from posteriori.formula.design.matrix import Design, design
from posteriori.formula.design.uncertain import departures
from posteriori.formula.notation.algebra import Term
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.priors.defaults import Spreads, bounds_the_coefficients, own_spreads
from posteriori.formula.priors.text import Prior
from posteriori.formula.terms.context import Context
from posteriori.formula.terms.monotonic import monotonic_values
from posteriori.formula.terms.shrunk import given_scales
from posteriori.graph import Node, Operand
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import take
from posteriori.model import Labels
from posteriori.model.shrinkage import Shrinkage
from posteriori.notes import Topic

# Cutpoints lie on both sides of the predictor, so their default prior is this many times as wide.
_CUTPOINTS_WIDTH = 2
# Coefficients that a note names
_LISTED = 8


class _ColumnFacts(Spreads):
    """What the first table settled about the columns. The keys are saved."""

    means: list[float]
    weight: NotRequired[float]  # of all its rows


class _Product(NamedTuple):
    """X @ b, and by how much centring X has lowered it."""

    values: Operand
    shift: Operand


def coefficient_parameters(columns: Sequence[DesignColumn], response: Response) -> list[Parameter]:
    """The parameter of each design column."""
    return [
        Parameter("coefficient" if column else "intercept", response, (column,))
        for column in columns
    ]


def declare_coefficients(terms: Sequence[Term], context: Context) -> Operand:
    """X @ b for the terms."""
    fixed = design(terms, context.rows)
    parameters = coefficient_parameters(fixed.columns, context.response)
    stated = [context.priors.find(parameter) for parameter in parameters]
    has_baseline = bool(fixed.baseline)
    centred = has_baseline and all(stated[k] is None for k in fixed.baseline)
    return _declare(terms, fixed, stated, context, has_baseline, centred).values


def declare_with_cutpoints(
    terms: Sequence[Term], labels: Labels, context: Context
) -> tuple[Operand, Node]:
    """X @ b without an intercept, and the increasing cutpoints that take its place."""
    if not context.has_intercept:
        raise ModelError("The cutpoints of an ordinal model are its intercept. Remove the 0 or -1.")
    priors, scale = context.priors, context.scale
    parameter = _cutpoints_of(context.response)
    prior = priors.find(parameter)
    columns, matrix, _ = design(terms, context.rows)
    slopes = Design(columns[1:], matrix[:, 1:], range(0))
    stated = list(map(priors.find, coefficient_parameters(slopes.columns, context.response)))
    product = _declare(terms, slopes, stated, context, has_intercept=True, centred=prior is None)
    if prior is None:
        spread = _CUTPOINTS_WIDTH * scale.spread
        prior = priors.normal(parameter.name, -scale.centre, spread, scale.from_data)
    if isinstance(prior, Distribution) and not prior.event_shape:
        prior = Ordered(prior, len(labels))
    if not isinstance(prior, Ordered) or prior.batch_shape or prior.size != len(labels):
        raise ModelError(f"The {len(labels)} cutpoints need a prior such as Normal(0, 5).")
    priors.shown[parameter.name] = prior
    cutpoints = priors.declare_hidden(parameter.name, prior)
    priors.builder.record(parameter.name, with_labels(cutpoints + product.shift, [labels]))
    return product.values, cutpoints


def _cutpoints_of(response: Response) -> Parameter:
    return Parameter("cutpoints", Response(outcome=response.outcome))


def declare_slopes(terms: Sequence[Term], centre: FloatArray, context: Context) -> Operand:
    """X @ b without an intercept, which is 0 where the other columns are at the `centre`."""
    if not context.has_intercept:
        raise ModelError("The baseline hazard of a Cox model is its intercept. Remove the 0 or -1.")
    columns, matrix, _ = design(terms, context.rows)
    slopes = Design(columns[1:], matrix[:, 1:], range(0))
    stated = list(map(context.priors.find, coefficient_parameters(columns[1:], context.response)))
    return _declare(terms, slopes, stated, context, True, centred=True, centre=centre).values


def _declare(
    terms: Sequence[Term],
    fixed: Design,
    stated: list[Prior | None],
    context: Context,
    has_intercept: bool,
    centred: bool,
    centre: FloatArray | None = None,
) -> _Product:
    """A baseline or cutpoints count as an intercept. If `centred`, the matrix is overwritten.

    A `centre` replaces the columns' means, where what stands for the intercept has a flat prior.
    """
    columns, matrix, baseline = fixed
    priors, scale = context.priors, context.scale
    names = [parameter.name for parameter in coefficient_parameters(columns, context.response)]
    facts = _column_facts(fixed, has_intercept, context)
    has_prior = centre is None
    means = np.array(facts["means"] if centre is None else centre) * centred
    is_shrunk = any(isinstance(prior, Shrinkage) for prior in stated)
    column_sds = _column_sds(fixed, facts, context) if is_shrunk else np.ones(len(columns))
    if means.any():
        matrix -= means
    if means.any() and has_prior:
        _note_centring([names[k] for k in baseline], context)
    _note_tied([names[k] for k in facts["tied"]], context)

    chosen = []
    for k, prior in enumerate(stated):
        if prior is None and k in baseline:
            prior = priors.normal(names[k], scale.centre, scale.spread, scale.from_data)
        elif prior is None:
            spread = scale.reach(has_intercept) / facts["spreads"][k]
            prior = priors.normal(names[k], 0.0, spread, from_data=True)
        chosen.append(priors.settle(names[k], prior, REAL))

    monotonic = monotonic_values(columns, context)
    are_safe = _are_within_defaults(facts, context) and not monotonic
    # Cutpoints are subtracted from the predictor, so they move against an intercept.
    intercepts = tuple(names[k] for k in baseline) or (_cutpoints_of(context.response).name,)
    shifts = means if baseline else -means

    linear: Operand = 0.0
    shift: Operand = 0.0
    coefficients: dict[int, Operand] = {}
    for places, vector in _declare_vectors(names, chosen, column_sds, facts, context):
        linear = linear + (matrix if len(places) == len(names) else matrix[:, places]) @ vector
        if means[places].any():
            shift = shift + means[places] @ vector
        for within, k in enumerate(places):
            coefficients[k] = take(vector, within) if isinstance(vector, Node) else vector[within]
            if isinstance(vector, Node):
                moved = intercepts if means[k] and has_prior else ()
                priors.place(names[k], vector, within, moved, float(shifts[k]), are_safe)
    for k, departure in departures(columns, terms, context.rows, monotonic).items():
        linear = linear + coefficients[k] * departure
    for k, name in enumerate(names):
        priors.builder.record(name, coefficients[k] - shift if k in baseline else coefficients[k])
    return _Product(linear, shift)


def tied_columns(memory: Mapping[str, object], response: Response) -> list[int]:
    """The places of the columns that were constant, or followed from others, in the first rows."""
    facts = memory.get(_facts_key(response))
    return list(facts["tied"]) if isinstance(facts, dict) else []


def _facts_key(response: Response) -> str:
    return f"{response.prefix}columns"


def _column_facts(fixed: Design, has_intercept: bool, context: Context) -> _ColumnFacts:
    key = _facts_key(context.response)

    def first_facts() -> _ColumnFacts:
        moments = context.rows.moments(key, fixed.matrix)
        means = moments.mean * has_intercept
        means[fixed.baseline] = 0.0
        return {"means": means.tolist(), "weight": moments.weight, **own_spreads(moments, means)}

    return context.rows.recall(key, first_facts)


def _column_sds(fixed: Design, facts: _ColumnFacts, context: Context) -> FloatArray:
    """Each column's root mean square in the first rows: about its mean, or 0 without intercept."""
    key = _facts_key(context.response)

    def first_sds() -> list[float]:
        products = context.rows.moments(key, fixed.matrix).about(np.array(facts["means"]))
        return list(np.sqrt(products.diagonal() if products.ndim == 2 else products).tolist())

    return np.array(context.rows.recall(f"the sds of the {key}", first_sds))


def _are_within_defaults(facts: _ColumnFacts, context: Context) -> bool:
    """Whether that is known without a look at the coefficients, which may be integrated out."""
    rows = context.rows
    has_full_rank = not facts["tied"] and len(facts["means"]) < rows.count
    weight = rows.count if rows.weights is None else float(rows.weights.sum())
    growth = context.priors.outcome_growth
    return has_full_rank and bounds_the_coefficients(growth, weight, facts.get("weight", 0))


def _declare_vectors(
    names: list[str],
    chosen: list[Prior],
    column_sds: FloatArray,
    facts: _ColumnFacts,
    context: Context,
) -> Iterator[tuple[list[int], Node | FloatArray]]:
    """One vector for all normal coefficients, one for the fixed, and one per other prior.

    Each comes with the places of its columns. The density then stays small, whatever their number.
    """
    alike: dict[object, list[int]] = defaultdict(list)
    for k, prior in enumerate(chosen):
        if type(prior) in (Normal, float):
            alike[type(prior)].append(k)
        else:
            is_cut_short = "..." in repr(prior)  # so priors with long arrays cannot be compared
            alike[k if is_cut_short else repr(prior)].append(k)
    shrunk_vectors = itertools.count(1)
    for number, places in enumerate(alike.values(), start=1):
        members = [chosen[k] for k in places]
        prior = members[0]
        if not isinstance(prior, Distribution):
            yield places, np.array(members)
            continue
        if normals := [member for member in members if type(member) is Normal]:
            prior = Normal([normal.mean for normal in normals], [normal.sd for normal in normals])
        if isinstance(prior, Shrinkage):
            rows = facts.get("weight", context.rows.count)
            prior = given_scales(prior, column_sds[places], rows, next(shrunk_vectors), context)
        title = f"{context.response.prefix}coefficients{number if number > 1 else ''}"
        labels = Labels("coefficients", np.array([names[k] for k in places], object))
        yield places, context.priors.declare_hidden(title, prior, labels)


def _note_centring(baseline: list[str], context: Context) -> None:
    if not baseline:
        subject = "the cutpoints"
    else:
        subject = baseline[0] if len(baseline) == 1 else "each baseline"
    context.note(
        f"The default prior of {subject} is for a row with each predictor at its mean.",
        Topic.PRIORS,
    )


def _note_tied(names: list[str], context: Context) -> None:
    if names:
        more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
        context.note(
            f"The first rows fitted do not settle {', '.join(names[:_LISTED])}{more}: each is "
            "constant or follows from other terms, so its prior decides.",
            Topic.ESTIMATES,
        )
