"""The levels of a monotonic predictor, mo(x), from lowest to highest, and each row's rank."""

import copy
from dataclasses import replace

import numpy as np

from posteriori.arrays import IntArray
from posteriori.data import encode
from posteriori.data.reading import label_array
from posteriori.errors import DataError, RowNumber
from posteriori.formula.design.factors import factor_of, is_factor, settle_rising_levels
from posteriori.formula.design.memory import levels_key
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.functions import Label, inside_factor
from posteriori.formula.notation.syntax import Tree

# Each step is an unknown. With more of them, a smooth says the same at less cost.
MOST_STEPS = 200


def ranks_of(call: Tree, rows: Rows) -> IntArray:
    """Each row's place among the levels of the first table, counting from 0."""
    variable = call.args[0]
    levels = rows.recall(levels_key(call), lambda: _first_levels(call, rows))
    values = rows.labels(variable) if is_factor(variable, rows) else rows.numbers(variable)
    ranks = encode(values, label_array(levels))[1]
    if ranks.min() < 0:
        row, column = int(ranks.argmin()), inside_factor(variable).text
        raise DataError(
            f"{column!r} is {values.tolist()[row]!r} in row ",
            RowNumber(rows.row_numbers[row]),
            f" (counting from 0), which is no level of {call.text}: they run from {levels[0]!r} to "
            f"{levels[-1]!r}. To allow for others, list them all: mo(C({column}, levels=[...])).",
        )
    return ranks


def _first_levels(call: Tree, rows: Rows) -> list[Label]:
    variable = call.args[0]
    levels = _of_labels(call, rows) if is_factor(variable, rows) else _of_integers(call, rows)
    if len(levels) < 2:
        rows.refuse_single_level(variable.text, levels[0])
    _require_few(call, len(levels) - 1)
    return levels


def _of_labels(call: Tree, rows: Rows) -> list[Label]:
    """Those that the formula lists, or else those that occur, as in brms."""
    variable = call.args[0]
    # The column may also be a plain factor of the formula, whose levels are settled apart.
    apart = copy.copy(rows)
    apart.memory = dict(rows.memory)
    apart.memory.pop(levels_key(variable), None)
    as_factor = replace(call, value="C", args=(variable,))
    settle_rising_levels(as_factor, apart)
    rising = apart.memory.pop(levels_key(as_factor), None)
    levels = factor_of(as_factor, apart).levels
    return [level for level in rising if level in levels] if isinstance(rising, list) else levels


def _of_integers(call: Tree, rows: Rows) -> list[Label]:
    """Every whole number from the least to the greatest, whether or not a row has it."""
    variable = call.args[0]
    values = rows.numbers(variable)
    needs = f"whole numbers, or else mo(C({variable.text})) for a step between any two values"
    rows.require(variable.text, values, values == np.round(values), needs)
    low, high = int(values.min()), int(values.max())
    _require_few(call, high - low)
    return list(range(low, high + 1))


def _require_few(call: Tree, steps: int) -> None:
    if steps > MOST_STEPS:
        raise DataError(
            f"{call.text} would have {steps:,} steps, and the limit is {MOST_STEPS}. Put the "
            "values in fewer classes."
        )
