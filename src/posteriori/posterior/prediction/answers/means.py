"""Marginal means: the expected outcome with one column set to each value, averaged over rows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from posteriori.errors import ModelError
from posteriori.graph import Node
from posteriori.graph.labels import with_labels
from posteriori.inference.fit import Fit
from posteriori.model import Labels
from posteriori.posterior.marginals.algebra import traced
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.marginals.meaning import Scale
from posteriori.posterior.marginals.quantity import Axes
from posteriori.posterior.prediction.answers import columns, scales
from posteriori.posterior.prediction.answers.estimability import Estimability, Undetermined
from posteriori.posterior.prediction.answers.question import Question
from posteriori.posterior.prediction.answers.scenarios import Scenario, Scenarios
from posteriori.posterior.prediction.answers.series import scenarios_for
from posteriori.posterior.prediction.one_outcome import about
from posteriori.posterior.prediction.targets import shape_of

# Values of one column. Each takes a prediction of all the rows.
MOST_VALUES = 200
# A column of numbers with up to so many different values, such as visits, is set to each.
_MOST_LISTED = 10


def means(
    fit: Fit,
    name: str | None = None,
    values: Iterable[object] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    data: object = None,
    weights: str | ArrayLike | None = None,
    balanced: bool = False,
    var: str | None = None,
    groups: str | Mapping[str, str] | None = None,
) -> Marginal:
    """The marginal means; `Posterior.means` has the options.

    The axes are the subgroups, the column's values and the outcome's classes, where there are any.
    """
    fit, var = about(fit, var)
    settings = values_to_set(fit, name, values, data)
    scenarios = scenarios_for(
        fit, Question(name, by, data, weights, balanced, var, groups), settings[0]
    )
    estimability = Estimability(scenarios)
    averages = [
        scenarios.average(case) for case in each_scenario(scenarios, settings, estimability)
    ]
    table, labels = scenarios.stacked(averages), value_labels(name, settings)
    return answer(table.name, table, scenarios, scenarios.scale, labels, estimability.of_means())


def values_to_set(
    fit: Fit, name: str | None, values: Iterable[object] | None, data: object
) -> list[object]:
    """The values of the column; a single None if there is no column."""
    if name is None:
        if values is not None:
            raise ModelError("values= needs the name of the column to set.")
        return [None]
    columns.require_predictor(fit, name)
    if values is not None:
        return checked_values(name, values, fewest=1)
    if levels := columns.levels_of(fit, name, data):
        return checked_values(name, levels, fewest=1)
    columns.require_plain(fit, name)
    fit.require_rows(f"A mean without values= of {name!r}")
    numbers = np.ravel(fit.table.column(name))
    numbers = numbers[~np.isnan(numbers)]
    distinct = np.unique(numbers)
    if len(distinct) <= _MOST_LISTED:
        return list(distinct.tolist())
    quartiles = np.unique(np.quantile(numbers, [0.25, 0.5, 0.75], method="inverted_cdf"))
    # Three digits of the least gap, also from 0, give labels that can be read and typed.
    least_gap = np.diff(np.union1d(quartiles, [0])).min(initial=1)
    decimals = 2 - math.floor(math.log10(least_gap))
    return [round(quartile, decimals) for quartile in quartiles.tolist()]


def checked_values(name: str, values: Iterable[object], fewest: int) -> list[object]:
    """The option `values=` as a list."""
    is_single = isinstance(values, str) or not isinstance(values, Iterable)
    listed: list[object] = [values] if is_single else list(values)
    if not fewest <= len(listed) <= MOST_VALUES:
        raise ModelError(
            f"values= needs {fewest} to {MOST_VALUES} values of {name!r}, not {len(listed)}."
        )
    if any(value is None for value in listed):
        raise ModelError(f"values= cannot set {name!r} to None.")
    return listed


def each_scenario(
    scenarios: Scenarios, settings: Sequence[object], estimability: Estimability
) -> Iterator[Scenario]:
    """One at a time, since each holds a model of all the rows."""
    for place, value in enumerate(settings):
        scenario = scenarios.at(value) if place else scenarios.first
        if place:
            scenarios.require_column_reaches_outcome(scenario)
        estimability.add(scenario)
        yield scenario


def value_labels(name: str | None, settings: list[object]) -> Labels | None:
    """The labels of the axis of values; None if no column is set."""
    if name is None:
        return None
    values = columns.as_column(settings)
    return Labels(name, values if values.ndim == 1 else np.array(list(map(str, settings)), object))


def answer(
    name: str,
    table: Marginal,
    scenarios: Scenarios,
    scale: Scale,
    labels: Labels | None,
    undetermined: Undetermined | None,
    last_axes: Axes | None = None,
) -> Marginal:
    """A table by (subgroup, scenario, class), with only the axes that it has, and its meaning."""
    target = scenarios.first.target
    first_axes = [axis for axis in (scenarios.rows.subgroups, labels) if axis is not None]
    if last_axes is None:
        last_axes, last_shape = scales.row_axes(scenarios.fit.model, target), shape_of(target)[1:]
    else:
        last_shape = tuple(len(axis or ()) for axis in last_axes)
    mark, blank = undetermined or (None, None)

    def shaped(values: Node) -> Node:
        if blank is not None:
            values = values + np.where(blank, np.nan, 0.0)[..., None]
        values = values.reshape((*map(len, first_axes), *last_shape))
        return with_labels(values, [*first_axes, *last_axes])

    result = traced(Marginal, name, shaped, [table])
    if blank is not None:
        result.exact = result.origin = None
    whom = replace(scenarios.about, undetermined=mark, is_slope=scale.per is not None)
    result.scale, result.about = scale, whom
    return result
