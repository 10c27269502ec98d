"""The expression of a non-linear formula, each of whose parameters has a linear predictor."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np

from posteriori.formula.design.expressions import known_parts, value_of
from posteriori.formula.design.memory import VariableOf
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.algebra import RightSide
from posteriori.formula.notation.functions import UNCERTAIN
from posteriori.formula.notation.syntax import Tree, column
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.priors.defaults import Scale
from posteriori.formula.terms.called import CalledTerm
from posteriori.formula.terms.context import Context
from posteriori.formula.terms.predictor import Parameters, linear_predictor, predictor_parameters
from posteriori.graph import Operand

# In the memory: each parameter's centre and spread, and whether those follow the data
SCALES_KEY = "the scales of the curve's parameters"


@dataclass(frozen=True)
class Curve(CalledTerm):
    """`call` is the expression, and `sides` has the right side of each parameter in it."""

    sides: Mapping[str, RightSide] = field(default_factory=dict, compare=False)

    @cached_property
    def inputs(self) -> list[Tree]:
        """What it reads from the rows, and its constants."""
        return inputs_of(self.call, self.sides)

    @property
    def values(self) -> list[Tree]:
        return [part for part in self.inputs if part.columns]

    def parameters(self, response: Response, variable_of: VariableOf) -> list[Parameter]:
        return [x for found in self._parameters(response, variable_of) for x in found.with_priors]

    def derived(self, response: Response, variable_of: VariableOf) -> list[Parameter]:
        return [x for found in self._parameters(response, variable_of) for x in found.derived]

    def declare(self, context: Context) -> Operand:
        rows = context.rows
        scales = cast("dict[str, tuple[float, float, bool]]", rows.memory[SCALES_KEY])
        given = {part: _input(part, rows) for part in self.inputs}
        for name, side in self.sides.items():
            own = replace(
                context,
                response=context.response._replace(family_parameter=name),
                scale=Scale(*scales[name]),
                has_intercept=side.has_intercept,
            )
            given[column(name)] = _predictor(side, own)
        return value_of(self.call, given)

    def _parameters(self, response: Response, variable_of: VariableOf) -> list[Parameters]:
        return [
            predictor_parameters(side, response._replace(family_parameter=name), variable_of)
            for name, side in self.sides.items()
        ]


def inputs_of(expression: Tree, parameters: Iterable[str]) -> list[Tree]:
    """The largest parts of a curve that hold no parameter, and predictors such as mi(x)."""
    uncertain = [part for part in expression.walk() if part.is_call(*UNCERTAIN)]
    known = known_parts(expression, [*map(column, parameters), *uncertain])
    return list(dict.fromkeys([*known, *uncertain]))


def _input(part: Tree, rows: Rows) -> Operand:
    if part in rows.uncertain:
        return rows.uncertain[part]
    return rows.numbers(part) if part.columns else rows.evaluate(part)


def _predictor(side: RightSide, context: Context) -> Operand:
    """A parameter that is alike in all rows stays one number, so exp(rate) is taken once."""
    if side != RightSide(terms=((),), groups=(), calls=(), offsets=()):
        return linear_predictor(side, context)
    linear_predictor(side, context)
    intercept = context.priors.builder.named[Parameter("intercept", context.response).name]
    return np.asarray(intercept.value) if intercept.op == "constant" else intercept
