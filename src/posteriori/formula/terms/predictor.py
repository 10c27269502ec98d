"""A linear predictor: the sum of coefficients, calls such as s(x), group effects and offsets.

Each kind of term has two sides: its parameters, which follow from what the first table settled,
and their declaration in a model of some rows.
"""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.formula.design.columns import layout_of
from posteriori.formula.design.memory import VariableOf
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.algebra import RightSide
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.terms.called import CalledTerm
from posteriori.formula.terms.coefficients import (
    coefficient_parameters,
    declare_coefficients,
    declare_slopes,
    declare_with_cutpoints,
)
from posteriori.formula.terms.context import Context
from posteriori.formula.terms.groups import GroupEffects, GroupParameters
from posteriori.formula.terms.monotonic import simplex_parameters
from posteriori.graph import Node, Operand
from posteriori.model import Labels


class Parameters(NamedTuple):
    """Those that can be given a prior, and the `derived` ones that take theirs from these."""

    with_priors: list[Parameter]
    derived: list[Parameter]


def predictor_parameters(
    side: RightSide, response: Response, variable_of: VariableOf
) -> Parameters:
    """The parameters of a right side."""
    columns = layout_of(side.terms, variable_of).columns
    with_priors = coefficient_parameters(columns, response)
    derived = []
    for called in side.called(CalledTerm):
        with_priors += called.parameters(response, variable_of)
        derived += called.derived(response, variable_of)
    for term in side.groups:
        own_columns = layout_of(term.terms, variable_of).columns
        columns = [*columns, *own_columns]
        of_group = GroupParameters(term, own_columns, response)
        with_priors += of_group.with_priors
        derived += of_group.derived
    return Parameters([*with_priors, *simplex_parameters(columns, response)], derived)


def linear_predictor(side: RightSide, context: Context) -> Operand:
    """Declare the unknowns of a right side, and give its value in each row."""
    return _with_other_terms(declare_coefficients(side.terms, context), side, context)


def ordinal_predictor(side: RightSide, labels: Labels, context: Context) -> tuple[Operand, Node]:
    """The same without an intercept, and the cutpoints that take its place."""
    linear, cutpoints = declare_with_cutpoints(side.terms, labels, context)
    return _with_other_terms(linear, side, context), cutpoints


def predictor_without_intercept(side: RightSide, centre: FloatArray, context: Context) -> Operand:
    """The same where a baseline hazard takes that place. Its columns are 0 at the `centre`."""
    return _with_other_terms(declare_slopes(side.terms, centre, context), side, context)


def offset_of(side: RightSide, rows: Rows) -> FloatArray | float:
    """The sum of the offsets: a value per row, or 0."""
    return sum(rows.numbers(offset) for offset in side.offsets)


def _with_other_terms(linear: Operand, side: RightSide, context: Context) -> Operand:
    called = [term.declare(context) for term in side.called(CalledTerm)]
    effects = [effect for term in side.groups for effect in GroupEffects(term, context).declare()]
    total = sum([*called, *effects, offset_of(side, context.rows)], linear)
    return total if np.shape(total) else np.broadcast_to(total, (context.rows.count,))
