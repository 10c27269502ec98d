"""`plot("survival")`: the model's curves, and Kaplan-Meier's of the same rows."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import encode
from posteriori.errors import ModelError
from posteriori.inference.fit import Fit
from posteriori.plots import palette
from posteriori.plots.chart import Chart, label
from posteriori.plots.survival import Observed, Survival, survival_curves
from posteriori.posterior.criticism.kaplan_meier import CensoredValues, intervals_of, turnbull
from posteriori.posterior.marginals.meaning import Scale
from posteriori.posterior.prediction.answers.episodes import are_first_episodes
from posteriori.posterior.prediction.answers.rows import evenly_by_weight
from posteriori.posterior.prediction.answers.scales import scale_of
from posteriori.posterior.prediction.answers.scenarios import Question
from posteriori.posterior.prediction.answers.survival import survival
from posteriori.posterior.report import grids
from posteriori.posterior.report.bands import require_few_subgroups
from posteriori.posterior.report.data_points import FittedRows
from posteriori.posterior.report.plot_data import thinned

# Times along a curve. They are closer at the start, where a curve bends most.
_TIMES = 30
# Rows that are averaged; beyond this, a sample's error is under a line's width
_AVERAGED_ROWS = 1000
_MOST_CURVES = len(palette.SERIES)


def survival_chart(
    fit: Fit,
    name: str | None,
    by: str | None,
    var: str | None,
    groups: str | Mapping[str, str] | None,
) -> Chart:
    """A curve for each value that `name` is set to, or for each subgroup of `by`.

    With neither, the subgroups are those of the first factor that has few levels.
    """
    if name is not None and by is not None:
        raise ModelError("A survival plot takes a column to set, or by=, but not both.")
    data = FittedRows.of(fit, var)
    if (data.censoring < 0).any() and intervals_of(data.outcome) is None:
        raise ModelError(
            f"Some values of {data.outcome.name!r} are censored on the left, so they have no "
            "Kaplan-Meier curve of survival. Use the plot 'predictive'."
        )
    by = by if name or by else _first_factor(fit, data)
    column, scale = name or by, scale_of(fit, data.outcome, var)
    if column is not None and (by or grids.is_factor(fit, data.table, column)):
        require_few_subgroups(column, len(encode(data.table.labels(column))[0]), _MOST_CURVES)

    recorded = _as_times(data.values[:, 0], scale)
    if (intervals := intervals_of(data.outcome)) is not None:
        recorded = np.append(recorded, _as_times(intervals[1][np.isfinite(intervals[1])], scale))
    start, end = min(recorded.min(), 0.0), recorded.max()
    if scale.measure == "restricted mean":  # a Cox model ends with the rows that count
        end = min(end, _as_times(np.array(scale.level), scale))
    first_entry = _first_entry(data, scale)
    start = max(start, first_entry)
    times = start + (end - start) * np.linspace(0, 1, _TIMES) ** 2
    sample = _sample(data, column)
    question = Question(name, by, data.table.take(sample), data.weights[sample], False, var, groups)
    found = survival(thinned(fit), times, question)
    assert found.scale is not None and found.about is not None
    expected = found.draws.reshape(found.draws.shape[1], -1, _TIMES)
    if first_entry > 0:  # Kaplan-Meier's curve is of those who lived to the first entry
        expected = expected / expected[..., :1]

    labels = [None] if column is None else list(found.labels or ())
    curves = []
    for place, value in enumerate(labels):
        rows = np.flatnonzero(data.weights * fit.rows > 0)
        if column is not None:
            has_own_rows = by is not None or grids.is_factor(fit, data.table, column)
            rows = rows[(data.table.labels(column)[rows] == value) & has_own_rows]
        series = "" if column is None else f"{column} = {value}"
        curves.append(Survival(series, times, expected[:, place], _observed(data, rows, scale)))
    whom = f"For {label(found.about.whom, 70)}" if found.about.whom else ""
    if first_entry > 0:
        whom = f"{whom}, given survival to {start:g}" if whom else f"Given survival to {start:g}"
    return survival_curves(found.scale.outcome, curves, whom)


def _first_entry(data: FittedRows, scale: Scale) -> float:
    entry = CensoredValues.of(data.outcome).entry
    return -np.inf if entry is None else float(_as_times(entry, scale).min())


def _first_factor(fit: Fit, data: FittedRows) -> str | None:
    for name in grids.predictors_of(fit):
        is_factor = grids.is_factor(fit, data.table, name)
        if is_factor and len(encode(data.table.labels(name))[0]) <= _MOST_CURVES:
            return name
    return None


def _as_times(values: FloatArray, scale: Scale) -> FloatArray:
    """An outcome such as log(time) is drawn as the time itself."""
    return values if scale.logarithm is None else scale.logarithm.base**values


def _sample(data: FittedRows, column: str | None) -> IntArray:
    """Each subject's first row; of a long table some from each label, spread over their times."""
    is_first = are_first_episodes(data.outcome)
    if is_first is None:
        is_first = np.ones(len(data.weights), bool)
    elif column is not None:  # a label that no subject starts with still gets its curve
        codes = encode(data.table.labels(column))[1]
        is_first = is_first | (~np.isin(codes, codes[is_first]) & (codes.max() < _MOST_CURVES))
    rows = np.flatnonzero(data.weights * is_first)
    if len(rows) <= _AVERAGED_ROWS:
        return rows
    rows = rows[np.argsort(data.values[rows, 0], kind="stable")]
    some = rows[evenly_by_weight(np.ones(len(rows)), _AVERAGED_ROWS)]
    if column is None:
        return some
    levels, codes = encode(data.table.labels(column))
    if len(levels) > _MOST_CURVES:
        return some
    has_rare_label = ~np.isin(codes[rows], codes[some])
    return np.append(some, rows[has_rare_label])


def _observed(data: FittedRows, rows: IntArray, scale: Scale) -> Observed | None:
    if not rows.size:
        return None
    if (intervals := intervals_of(data.outcome)) is not None:
        after, up_to = (ends[rows] for ends in intervals)
        times, shares = turnbull(after, up_to, data.weights[rows])
        censored = _as_times(after[up_to == np.inf], scale)
        return Observed(_as_times(times, scale), shares, censored, "Turnbull")
    values = CensoredValues.of(data.outcome)
    own = values._replace(
        times=_as_times(values.times[rows], scale),
        is_event=values.is_event[rows],
        entry=None if values.entry is None else _as_times(values.entry[rows], scale),
    )
    return Observed(*own.curve(data.weights[rows]), own.times[~own.is_event])
