"""`plot("regression")`: the bands along one predictor, for all rows or for each subgroup."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.data import encode, with_columns
from posteriori.errors import ModelError
from posteriori.inference.fit import Fit
from posteriori.plots import palette
from posteriori.plots.regression import Band, Bands, Points
from posteriori.posterior.marginals.meaning import About, Scale
from posteriori.posterior.prediction import populations
from posteriori.posterior.prediction.answers.rows import WeightedRows, in_subgroups
from posteriori.posterior.prediction.answers.scenarios import Question, Scenarios
from posteriori.posterior.report import data_points, grids, simulated_outcomes
from posteriori.posterior.report.data_points import FittedRows
from posteriori.posterior.report.grids import Grid
from posteriori.posterior.report.mean_curves import mean_curves
from posteriori.posterior.report.simulated_outcomes import has_mean_formula, spread_of

# Subgroups that share a panel. More would hide each other, and get a panel each, up to a limit.
_MOST_TOGETHER = len(palette.SERIES) - 2
MOST_SUBGROUPS = 36
# Numbers with many values are set to these quantiles, and do not form subgroups.
_MODERATOR_QUANTILES = (0.1, 0.5, 0.9)

_Dots: TypeAlias = Literal["data", "shares", "residuals"]


class Drawn(NamedTuple):
    """The panels along one predictor, with what their bands are and whom they are about."""

    panels: list[Bands]
    scale: Scale
    about: About


class _Split(NamedTuple):
    """The `rows` that each curve is averaged over, its name, and each fitted row's curve."""

    rows: WeightedRows
    names: list[str]
    of_fitted: IntArray


class BandMaker:
    """The fitted rows, split by the column `by`, from which each predictor's bands are made."""

    def __init__(
        self,
        fit: Fit,
        by: str | None = None,
        var: str | None = None,
        groups: str | Mapping[str, str] | None = None,
    ) -> None:
        self._fit, self._by = fit, by
        self._data = FittedRows.of(fit, var)
        self._categories = data_points.categories_of(fit)
        self._has_mean = bool(self._categories) or has_mean_formula(self._data.outcome)
        self._is_moderator = by is not None and _has_many_numbers(fit, self._data, by)
        self._question = Question(
            by=None if self._is_moderator else by,
            var="probabilities" if self._categories else var,
            groups=groups,
        )
        self._averages: dict[str | None, tuple[Scenarios, _Split]] = {}

    def along(self, predictor: str) -> Drawn:
        """The expected outcome as one of `predictors_of` varies, and the other columns stay."""
        if predictor == self._by:
            raise ModelError(f"{predictor!r} runs along the axis, so by= needs another column.")
        fit, data = self._fit, self._data
        scenarios, split = self._averaged_for(predictor)
        grid = grids.grid_along(fit, data.table, predictor, _points(fit, predictor, self._has_mean))
        if self._has_mean or self._is_moderator:
            curves, spread = mean_curves(scenarios, split.rows, grid), None
        else:
            curves, spread = _by_quantiles(scenarios, data, split, grid)

        dots = self._kind_of_dots(scenarios.scale, predictor, grid)
        shows_spread = dots == "data" and self._by is None and scenarios.scale.measure == "mean"
        if not shows_spread:
            spread = None
        elif spread is None:
            spread = spread_of(scenarios, data, grid)

        def band(subgroup: int, category: int, series: str) -> Band:
            expected = curves[:, subgroup, :, category]
            points = self._dots(dots, split.of_fitted == subgroup, grid, category, expected)
            return Band(grid.points, expected, points, spread, series)

        subgroups = list(enumerate(split.names))
        if self._categories:
            named = list(enumerate(f"{data.outcome.name} = {label}" for label in self._categories))
            panels = {name: [band(k, *category) for category in named] for k, name in subgroups}
        elif len(subgroups) > _MOST_TOGETHER:
            panels = {name: [band(k, 0, "")] for k, name in subgroups}
        else:
            panels = {"": [band(k, 0, name) for k, name in subgroups]}
        drawn = [Bands(predictor, bands, grid.levels, title) for title, bands in panels.items()]
        return Drawn(drawn, scenarios.scale, scenarios.about)

    def _averaged_for(self, predictor: str) -> tuple[Scenarios, _Split]:
        """All predictors share their rows, but for one that names groups, which are then known."""
        named = predictor if predictor in populations.groupings(self._fit.model) else None
        if named not in self._averages:
            scenarios = Scenarios(self._fit, replace(self._question, column=named))
            if self._is_moderator:
                split = _at_quantiles(scenarios, self._data, str(self._by))
            else:
                split = _subgroups(scenarios, self._data)
            self._averages[named] = scenarios, split
        return self._averages[named]

    def _kind_of_dots(self, scale: Scale, predictor: str, grid: Grid) -> _Dots:
        if scale.measure in ("probability", "class probability"):
            return "shares"
        has_smooth = not grid.levels and data_points.wants_partial_residuals(self._fit, predictor)
        return "residuals" if has_smooth else "data"

    def _dots(
        self, kind: _Dots, is_own: BoolArray, grid: Grid, category: int, expected: FloatArray
    ) -> Points:
        """Those of one band, whose rows are flagged."""
        data = self._data
        rows = np.flatnonzero(data.weights) if kind == "shares" else data.shown
        rows = rows[is_own[rows]]
        if not self._fit.rows or not rows.size:  # a prior's outcomes are placeholders
            return data_points.dots(data, grid, rows[:0])
        if kind == "shares":
            return data_points.observed_shares(data, grid, rows, category)
        if kind == "residuals":
            return data_points.partial_residuals(self._fit, data, grid, rows, expected.mean(0))
        return data_points.dots(data, grid, rows)


def _points(fit: Fit, predictor: str, has_mean: bool) -> int:
    if not has_mean:
        return simulated_outcomes.POINTS_WITHOUT_MEAN
    is_series_alone = grids.is_time(fit, predictor) and grids.predictors_of(fit) == [predictor]
    return grids.TIMES if is_series_alone else grids.POINTS


def _has_many_numbers(fit: Fit, data: FittedRows, column: str) -> bool:
    """Whether a predictor is a number with too many values to draw a curve for each."""
    table = data.table
    if grids.is_factor(fit, table, column) or table.column(column).dtype.kind not in "if":
        return False
    has_many = len(np.unique(table.numbers(column))) > _MOST_TOGETHER
    return has_many and column in grids.predictors_of(fit)


def _subgroups(scenarios: Scenarios, data: FittedRows) -> _Split:
    labels, of_fitted = scenarios.rows.subgroups, np.zeros(len(data.weights), int)
    if labels is None:
        return _Split(scenarios.rows, [""], of_fitted)
    require_few_subgroups(labels.name, len(labels), MOST_SUBGROUPS)
    of_fitted = encode(data.table.labels(labels.name), labels.levels)[1]
    return _Split(scenarios.rows, [f"{labels.name} = {label}" for label in labels], of_fitted)


def require_few_subgroups(column: str, count: int, most: int) -> None:
    """Refuse more curves than a figure has room for."""
    if count > most:
        raise ModelError(
            f"{column!r} has {count:,} values, and this plot has room for {most}. Choose a column "
            "with fewer."
        )


def _at_quantiles(scenarios: Scenarios, data: FittedRows, column: str) -> _Split:
    """All rows with the column at a low, a middle and a high value. Dots join the nearest."""
    numbers = data.table.numbers(column)
    quantiles = np.quantile(
        numbers, _MODERATOR_QUANTILES, weights=data.weights, method="inverted_cdf"
    )
    digits = 1 - int(np.floor(np.log10(np.ptp(quantiles) or 1)))
    values = np.unique(np.clip(quantiles.round(digits), numbers.min(), numbers.max()))
    rows, count = scenarios.rows, scenarios.rows.count
    copies = rows.table.take(np.tile(np.arange(count), len(values)))
    table = with_columns(copies, {column: values.repeat(count)})
    at_values = in_subgroups(table, np.tile(rows.weights, len(values)), [column])
    nearest = np.abs(numbers[:, None] - values).argmin(1)
    return _Split(at_values, [f"{column} = {value:g}" for value in values], nearest)


def _by_quantiles(
    scenarios: Scenarios, data: FittedRows, split: _Split, grid: Grid
) -> tuple[FloatArray, FloatArray]:
    """The curves, shaped as `mean_curves` gives them, and the first subgroup's spread."""
    rows = (split.of_fitted == subgroup for subgroup in range(len(split.names)))
    found = [simulated_outcomes.curve_by_quantiles(scenarios, data, own, grid) for own in rows]
    curves, spreads = zip(*found, strict=True)
    return np.stack(curves, 1)[..., None], spreads[0]
