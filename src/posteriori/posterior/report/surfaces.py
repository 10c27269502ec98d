"""`plot("surface")`: the expected outcome over two predictors, near the fitted rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.data import read_table
from posteriori.errors import ModelError, suggest
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.plots.chart import Chart, label
from posteriori.plots.surface import Surface, surfaces
from posteriori.posterior.prediction.answers.scenarios import Question, Scenarios
from posteriori.posterior.report import data_points, grids
from posteriori.posterior.report.bands import require_few_subgroups
from posteriori.posterior.report.data_points import FittedRows
from posteriori.posterior.report.mean_curves import mean_surfaces

# Cells along each side
_SIDE = 40
# A cell is drawn if a row lies within this share of the sides, as by mgcv's too.far.
_NEAR = 0.1
_MOST_MAPS = 6


def surface_chart(
    fit: Fit,
    names: Sequence[str],
    by: str | None,
    var: str | None,
    groups: str | Mapping[str, str] | None,
) -> Chart:
    """For the two named columns; by default for those of each smooth in two columns."""
    data, categories = FittedRows.of(fit, var), data_points.categories_of(fit)
    choices = [x for x in grids.predictors_of(fit) if _holds_numbers(fit, data, x) and x != by]
    for name in (name for name in names if name not in choices):
        raise ModelError(f"No surface can be drawn along {name!r}. {suggest(name, choices)}")
    pairs = [tuple(names)] if names else [x for x in _smoothed_pairs(fit) if set(x) <= set(choices)]
    if not pairs or any(len(set(pair)) != 2 or len(pair) != 2 for pair in pairs):
        raise ModelError('A surface needs two columns of numbers: plot("surface", ["x", "z"]).')
    question = Question(by=by, var="probabilities" if categories else var, groups=groups)
    scenarios = Scenarios(fit, question)
    subgroups = scenarios.rows.subgroups
    titles = [""] if subgroups is None else [f", {by} = {level}" for level in subgroups]
    require_few_subgroups(str(by), len(titles), _MOST_MAPS)
    outcome, event = data.outcome.name, scenarios.scale.event
    shown = [f"Probability of {outcome} = {category}" for category in categories] or [
        f"Expected {outcome}" if event is None else f"Probability of {event}"
    ]
    found = []
    for across, up in pairs[:_MOST_MAPS]:
        places = np.column_stack([data.table.numbers(across), data.table.numbers(up)])
        x, y = np.linspace(places.min(axis=0), places.max(axis=0), _SIDE).T
        is_drawn = _is_near(places)
        row, column = np.nonzero(is_drawn)
        draws = mean_surfaces(scenarios, read_table({across: x[column], up: y[row]}))
        for subgroup, category in np.ndindex(len(titles), len(shown)):
            means, sds = np.full((2, _SIDE, _SIDE), np.nan)
            own = draws[:, subgroup, :, category]
            means[is_drawn], sds[is_drawn] = own.mean(axis=0), own.std(axis=0)
            if not np.isfinite(sds[is_drawn]).all():
                raise ModelError("The expected outcome has infinite draws, so it cannot be drawn.")
            title = shown[category] + titles[subgroup]
            found.append(Surface((across, up), x, y, means, sds, places[data.shown], title))
    whom = scenarios.about.whom
    return surfaces(found[:_MOST_MAPS], f"For {label(whom, 70)}" if whom else "")


def _holds_numbers(fit: Fit, data: FittedRows, name: str) -> bool:
    return data.table.column(name).dtype.kind != "M" and not grids.is_factor(fit, data.table, name)


def _smoothed_pairs(fit: Fit) -> list[tuple[str, ...]]:
    formula = formula_of(fit.model)
    return [] if formula is None else formula.outline.surfaces


def _is_near(places: FloatArray) -> BoolArray:
    """For each (y, x) of the grid, whether a row is near."""
    shares = (places - places.min(axis=0)) / np.ptp(places, axis=0)
    cells = np.unique(np.rint(shares * (_SIDE - 1)) @ np.array([1, 1j]))
    grid = np.arange(_SIDE) + 1j * np.arange(_SIDE)[:, None]
    return np.asarray(np.abs(grid[..., None] - cells).min(axis=-1) <= _NEAR * _SIDE)
