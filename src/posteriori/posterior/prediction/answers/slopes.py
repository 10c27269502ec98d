"""The average slope of an outcome in a column, by central differences, where it has one."""

from __future__ import annotations

import math
from typing import NoReturn

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.data import with_columns
from posteriori.errors import DataError, ModelError
from posteriori.graph import Node, as_node
from posteriori.graph.by_row import row_functions_in
from posteriori.inference.recipes import formula_of
from posteriori.posterior.prediction.answers.estimability import Estimability
from posteriori.posterior.prediction.answers.scenarios import Average, Scenario, Scenarios
from posteriori.posterior.prediction.targets import expected_blocks, leaves_of, shape_of

# The step of a central difference, as a share of the column's spread.
_RELATIVE_STEP = 1e-5
# The least step, in units of a value's last digit, so that rounding does not decide the slope.
_LEAST_STEP = 1e3
# Half a step must give half the change to within this share, or the outcome jumps.
_JUMP_TOLERANCE = 0.01
# As a share of the outcome, a change this small is rounding.
_ROUNDING = 1e-13
# As a share of the outcome, what it may change by if an adaptive solver takes one step more.
_SOLVER_NOISE = 1e-4
# Rows that are moved through the column's range in search of a jump between the fitted values.
_SEARCHED_ROWS = 16
# Intervals of each search. The next search covers the two where the outcome bends most.
_INTERVALS = 128
# Searches, the last of which has intervals of 3e-8 of the range.
_SEARCHES = 4
# A bend that keeps this share of its size from the second search to the last is a jump. A corner
# keeps 1/4096.
_KEPT_SHARE = 0.1


def below_and_above(scenarios: Scenarios, estimability: Estimability) -> list[Average]:
    """Two sums over the rows, whose difference is the average slope."""
    fit, rows, name = scenarios.fit, scenarios.rows, str(scenarios.question.column)
    x = np.broadcast_to(scenarios.table.numbers(name), scenarios.table.rows or rows.count)
    fitted = fit.table.numbers(name)
    step = scenarios.steps_for_slopes(_steps(x, fitted))
    try:
        sides = [scenarios.with_column(x - step), scenarios.with_column(x + step)]
    except DataError as error:  # the rows themselves have passed
        raise _undefined_slope(name) from error
    scenarios.require_column_reaches_outcome(sides[1])
    formula = formula_of(fit.model)
    # Data alone are checked above. With unknowns, as in x^h, the outcome may end at 0 too.
    if x.min() == 0 and (formula is None or formula.statement.curve):
        below, above = (np.isnan(_in_first_draw(scenarios, side)) for side in sides)
        if (below & ~above).any():
            raise _undefined_slope(name)
    for term in [] if formula is None else formula.outline.rough_in(name):
        raise ModelError(
            f"{term} has no slope in {name!r}, since it turns at every moment. Say what to "
            "compare, as in values=[0, 1], or give it order=2."
        )
    if formula is None or formula.outline.steps_in(name):
        near = [scenarios.with_column(x - step / 2), scenarios.with_column(x + step / 2)]
        low, high = min(x.min(), np.nanmin(fitted)), max(x.max(), np.nanmax(fitted))
        if _jumps_at_rows(scenarios, sides, near) or _jumps_between(scenarios, low, high):
            _refuse_slope(name, [] if formula is None else formula.outline.steps_in(name))
    width = scenarios.of_rows((x + step) - (x - step))
    for side in sides:
        estimability.add(side, (np.nanstd(fitted) or 1.0) / width)
    largest_sds: list[float] = []

    def as_on_the_first_side(sd: Node) -> float:
        """Other points of quadrature on the second side would swamp so small a difference."""
        largest_sds.append(largest_sds[0] if largest_sds else scenarios.largest_in(sides[0], sd))
        return largest_sds[0]

    return [scenarios.average(side, rows.shares() / width, as_on_the_first_side) for side in sides]


def _steps(x: FloatArray, fitted: FloatArray) -> FloatArray:
    """Small beside the column's spread and, for a positive column, beside each value."""
    scale = np.full(x.shape, np.nanstd(fitted) or 1.0)
    if (x > 0).all():
        scale = np.minimum(scale, x)
    return np.maximum(_RELATIVE_STEP * scale, _LEAST_STEP * np.spacing(np.abs(x)))


def _undefined_slope(name: str) -> ModelError:
    return ModelError(
        f"The outcome has no slope in {name!r} at some rows, as sqrt(x) has none at 0. Say what to "
        "compare, as in values=[0, 1]."
    )


def _refuse_slope(name: str, steps: list[str]) -> NoReturn:
    through = f", through {' and '.join(steps)}" if steps else ""
    raise ModelError(
        f"The outcome jumps with {name!r}{through}, so no slope describes its effect. Say what to "
        "compare, as in values=[0, 1]."
    )


def _jumps_at_rows(scenarios: Scenarios, far: list[Scenario], near: list[Scenario]) -> bool:
    """Across a jump, as of I(x > 3) at 3, half the step would not give half the change."""
    far_below, far_above, near_below, near_above = (
        _in_first_draw(scenarios, scenario) for scenario in (*far, *near)
    )
    change = np.nansum(np.abs(far_above - far_below))
    half_change = np.nansum(np.abs(near_above - near_below))
    tolerance = _JUMP_TOLERANCE * change + _ROUNDING * np.nansum(np.abs(far_below))
    return bool(abs(change - 2 * half_change) > tolerance)


def _jumps_between(scenarios: Scenarios, low: float, high: float) -> bool:
    """Whether some rows' outcomes jump on the way from low to high. A mere corner is no jump."""
    rows, name = scenarios.rows, str(scenarios.question.column)
    chosen = np.unique(np.linspace(0, rows.count - 1, _SEARCHED_ROWS, dtype=int))
    table = rows.table.take(np.repeat(chosen, _INTERVALS + 1)) if rows.table.rows else rows.table
    lows, highs = np.full(len(chosen), low), np.full(len(chosen), high)
    sizes = []
    for _ in range(_SEARCHES):
        grid = np.linspace(lows, highs, _INTERVALS + 1, axis=1)
        try:
            scenario = scenarios.of_table(with_columns(table, {name: grid.ravel()}))
        except (DataError, ModelError):
            return False  # the column cannot vary like this, as one that describes groups cannot
        outcomes = _in_first_draw(scenarios, scenario).reshape(*grid.shape, -1)
        bends = np.nan_to_num(np.abs(np.diff(outcomes, 2, axis=1)).max(-1))
        every, sharpest = np.arange(len(chosen)), bends.argmax(1)
        lows, highs = grid[every, sharpest], grid[every, sharpest + 2]
        sizes.append(bends.max(1))
    is_solved = row_functions_in([as_node(leaf) for leaf in leaves_of(scenario.target)])
    rounding = (_SOLVER_NOISE if is_solved else 1e3 * _ROUNDING) * np.nanmax(np.abs(outcomes))
    return bool(((sizes[-1] > _KEPT_SHARE * sizes[1]) & (sizes[-1] > rounding)).any())


def _in_first_draw(scenarios: Scenarios, scenario: Scenario) -> FloatArray:
    target = scenarios.expected(scenario, lambda sd: np.inf)  # the same points for all scenarios
    values = scenarios.values_for(scenario.model, target)
    block = expected_blocks(target, {symbol: draws[:1] for symbol, draws in values.items()}, 1)
    with np.errstate(all="ignore"):
        return block(0, math.prod(shape_of(target)))
