"""Predictors that are themselves unknown, such as mi(x), within a design matrix.

Such a predictor enters the matrix at `typical` values. So it is coded, named, centred and given a
default prior like any other, also in interactions. Each column that holds it then gains the
difference between its unknown and its typical values.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from operator import mul
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.formula.design.columns import DesignColumn
from posteriori.formula.design.expressions import known_parts, value_of
from posteriori.formula.design.matrix import design
from posteriori.formula.design.memory import Variable
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.algebra import Term
from posteriori.formula.notation.syntax import Tree
from posteriori.graph import Node, Operand


class Uncertain(NamedTuple):
    """A predictor's `value` in each row, and `typical` numbers that stand in for it."""

    value: Operand
    typical: FloatArray


def bind(rows: Rows, calls: Mapping[Tree, Uncertain], variables: Iterable[Tree]) -> None:
    """Give the rows these calls, and those of the `variables` that hold any, as I(mi(x)^2) does."""
    for variable in dict.fromkeys([*calls, *variables]):
        if not any(part in calls for part in variable.walk()):
            continue
        known = {part: rows.numbers(part) for part in known_parts(variable, calls)}
        with np.errstate(all="ignore"):
            typical = value_of(variable, known | {k: x.typical for k, x in calls.items()})
        typical = np.asarray(typical)
        rows.require(variable.text, typical, np.isfinite(typical), "finite numbers")
        rows.variables[variable] = Variable(variable, "numbers"), typical[:, None]
        rows.uncertain[variable] = value_of(
            variable, known | {k: x.value for k, x in calls.items()}
        )


def departures(
    columns: Sequence[DesignColumn],
    terms: Sequence[Term],
    rows: Rows,
    of_columns: Mapping[int, Mapping[Tree, Operand]],
) -> dict[int, Operand]:
    """By how much these columns of the terms' design differ from their typical values, by place.

    `of_columns` has the values of variables that differ from column to column, as mo(x) does.
    """
    present = (tree for term in terms for tree in term if tree in rows.uncertain)
    shared = {x: rows.uncertain[x] for x in present if isinstance(rows.uncertain[x], Node)}
    unknown = {*shared, *(tree for own in of_columns.values() for tree in own)}
    if not unknown:
        return {}
    at_one = copy.copy(rows)
    ones = np.ones((rows.count, 1))
    at_one.variables = rows.variables | {x: (rows.variables[x][0], ones) for x in unknown}
    others = design(terms, at_one)
    first = len(others.columns) - len(columns)  # cutpoints leave the intercept out
    found: dict[int, Operand] = {}
    for place, column in enumerate(columns):
        trees = [piece.variable.tree for piece in column if piece.variable.tree in unknown]
        if trees:
            values = {**shared, **of_columns.get(place, {})}
            value = reduce(mul, (values[tree] for tree in trees))
            typical = reduce(mul, (rows.variables[tree][1][:, 0] for tree in trees))
            found[place] = value - typical
            if len(column) > len(trees):
                found[place] = found[place] * others.matrix[:, first + place]
    return found
