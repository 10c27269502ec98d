"""`s(x)`: the part of a penalised spline that departs from its straight line."""

from posteriori.arrays import FloatArray
from posteriori.distributions import Normal
from posteriori.errors import ModelError
from posteriori.formula.design import bases
from posteriori.formula.design.columns import Piece
from posteriori.formula.design.memory import Variable, VariableOf
from posteriori.formula.design.variables import read_variable, settled_basis
from posteriori.formula.notation.functions import arguments, whole_setting
from posteriori.formula.notation.syntax import Tree, as_typed
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.terms.context import Context
from posteriori.graph import Operand

# With two knots, a natural spline is a straight line.
_LEAST_KNOTS = 3
_DEFAULT_KNOTS = 10
MOST_KNOTS = 200
# Levels of by=, each of which has an sd to be sampled
MOST_CURVES = 50


def spline_parameters(call: Tree, response: Response, variable_of: VariableOf) -> list[Parameter]:
    """The sd of the curve, or of each level's curve."""
    curve = Variable(call, "numbers")
    by = arguments(call).get("by")
    levels = [None] if by is None else variable_of(by.bare).levels
    return [Parameter("sd", response, ((Piece(curve, level),),)) for level in levels]


def declare_spline(call: Tree, context: Context) -> Operand:
    """The curve in each row, less the line that is among the coefficients."""
    rows = context.rows
    knots = whole_setting(call, "k", _LEAST_KNOTS, MOST_KNOTS, _DEFAULT_KNOTS)
    columns = bases.spline(*settled_basis(call, rows, knots, _LEAST_KNOTS, bases.fit_spline))
    sds = spline_parameters(call, context.response, lambda tree: read_variable(tree, rows)[0])
    if (by := arguments(call).get("by")) is None:
        return _curve(sds[0], columns, context)
    factor, codes = read_variable(by.bare, rows)
    if factor.kind != "factor" or len(sds) > MOST_CURVES:
        raise ModelError(
            f"In {call.text}, by= needs a factor of at most {MOST_CURVES} levels. To take "
            f"numbers as labels, write by=C({as_typed(by)})."
        )
    rows.require_room(columns.shape[1] * len(sds), call.text)
    return sum(_curve(sd, columns * (codes == k)[:, None], context) for k, sd in enumerate(sds))


def _curve(sd: Parameter, columns: FloatArray, context: Context) -> Operand:
    prior = Normal(0, context.declare_sd(sd))
    weights = sd._replace(kind="effects")
    return columns @ context.priors.declare_hidden(weights.name, prior, columns.shape[1:])
