"""The true values behind the gaps and errors of a predictor, given its own distribution.

With x ~ Normal(mean, sd) measured as x* ~ Normal(x, se), the joint density is taken in the other
order: x* ~ Normal(mean, √(sd² + se²)) is observed, and x given x* is the unknown's prior. That
prior then serves new rows as it does fitted ones, and has no funnel however small se is.
"""

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.distributions import Distribution, Normal
from posteriori.errors import ModelError
from posteriori.formula.joint.selection import Selection
from posteriori.graph import Node, Operand
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import scatter, take
from posteriori.model import Builder
from posteriori.model.model import rows_of
from posteriori.model.row_labels import RowLabels


def among(distribution: Distribution, chosen: BoolArray) -> Distribution:
    """The distribution of some of its rows."""
    if chosen.all():
        return distribution
    return rows_of(distribution, np.flatnonzero(chosen), 1, len(chosen))


def as_measured(distribution: Distribution, selection: Selection) -> Distribution:
    """The distribution of the observed rows' values, errors and all."""
    observed = among(distribution, selection.observed[selection.evaluated])
    if selection.errors is None:
        return observed
    mean, sd = _of_normal(observed, selection)
    return Normal(mean, np.sqrt(sd**2 + selection.standard_errors[selection.observed] ** 2))


def declare_unknown(
    distribution: Distribution, selection: Selection, labels: FloatArray, builder: Builder
) -> Operand:
    """The true values in the latent rows, which have these `labels`."""
    name = selection.member.unknown_name
    prior = _given_measurements(
        among(distribution, selection.latent[selection.evaluated]), selection
    )
    rows = RowLabels("row", labels)
    if not builder.predicting:
        return builder.declare(name, prior, rows)
    # New rows are no fitted ones, whatever their numbers, so their unknown has another name.
    name = f"_{name} of new rows"
    if type(prior) is not Normal:
        return builder.declare(name, prior, rows)
    # As an expression, the value follows whatever a question does with its formula's groups.
    return prior.mean + prior.sd * builder.declare(name, Normal(0, 1), rows)


def fitted_unknown(selection: Selection, labels: FloatArray, builder: Builder) -> Node:
    """The true values of fitted rows, in a model for prediction. Their draws are the fit's own."""
    name = selection.member.unknown_name
    distinct, places = np.unique(labels, return_inverse=True)
    return take(builder.declare(name, Normal(0, 1), RowLabels("row", distinct)), places)


def in_rows(selection: Selection, unknown: Operand | None, rows: BoolArray) -> Operand:
    """The true values in some rows: the measured ones where those are exact."""
    is_latent = selection.latent[rows]
    known = np.where(is_latent, 0.0, selection.values[rows])
    if not isinstance(unknown, Node) or not is_latent.any():
        return known
    values = with_labels(take(unknown, np.flatnonzero(rows[selection.latent])), [None])
    if is_latent.all():
        return values
    return known + scatter([(values, np.flatnonzero(is_latent))], known.shape)


def _given_measurements(distribution: Distribution, selection: Selection) -> Distribution:
    """A measurement counts by its share of the precision, and a gap not at all."""
    if selection.errors is None:
        return distribution
    mean, sd = _of_normal(distribution, selection)
    latent = selection.latent
    has_value, errors = selection.has_value[latent] * 1.0, selection.standard_errors[latent]
    total = sd**2 + errors**2
    share = has_value * sd**2 / total
    share_left = (errors**2 + (1 - has_value) * sd**2) / total
    return Normal(share_left * mean + share * selection.values[latent], sd * np.sqrt(share_left))


def _of_normal(distribution: Distribution, selection: Selection) -> tuple[Operand, Operand]:
    if type(distribution) is not Normal:
        raise ModelError(
            f"{selection.member.name!r} is measured with errors, so its true value needs a plain "
            "normal distribution. Leave out its limits."
        )
    return distribution.mean, distribution.sd
