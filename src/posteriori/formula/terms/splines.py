"""`s(x)`: the part of a penalised spline that departs from its straight line."""

from functools import cache, partial
from typing import cast

from posteriori.arrays import BoolArray, FloatArray
from posteriori.distributions import POSITIVE, Normal
from posteriori.errors import ModelError
from posteriori.formula.design import bases
from posteriori.formula.design.coverage import why_outgrown
from posteriori.formula.design.memory import VariableOf
from posteriori.formula.design.rows import Rows
from posteriori.formula.design.variables import read_variable, settled_basis
from posteriori.formula.notation.calls import Term
from posteriori.formula.notation.syntax import as_typed
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.terms.called import CalledTerm
from posteriori.formula.terms.context import Context
from posteriori.graph import Operand, as_node
from posteriori.kernels.curves import Curve, Spline

# With two knots, a natural spline is a straight line.
_LEAST_KNOTS = 3
_FIRST_KNOTS = 10
MOST_KNOTS = 400
# Levels of by=, each of which has an sd to be sampled
MOST_CURVES = 50


class SplineTerm(CalledTerm):
    """`s(x)`, or with by= a curve for each level."""

    signature = "x k? by?"

    def plain_terms(self) -> list[Term]:
        x, by = self.given["x"], self.given.get("by")
        return [(x,)] if by is None else [(by.bare,), (by.bare, x)]

    def parameters(self, response: Response, variable_of: VariableOf) -> list[Parameter]:
        by = self.given.get("by")
        levels = [None] if by is None else variable_of(by.bare).levels
        return [Parameter("sd", response, (self.as_column(level),)) for level in levels]

    def declare(self, context: Context) -> Operand:
        return declare_spline(self, context)

    def why_outgrown(self, rows: Rows) -> str | None:
        return why_outgrown(self, rows)


def declare_spline(term: SplineTerm, context: Context) -> Operand:
    """The curve in each row, less the line that is among the coefficients."""
    rows, call = context.rows, term.call
    first_knots = term.whole("k", _LEAST_KNOTS, MOST_KNOTS, _FIRST_KNOTS)
    x, first_basis = settled_basis(call, rows, first_knots, _LEAST_KNOTS, bases.fit_spline)

    @cache
    def columns_on(knots: int) -> FloatArray:
        if knots == first_knots:
            return bases.spline(x, first_basis)
        rows.require_room(knots, call.text)
        grown = partial(bases.fit_spline, x, knots, reaches_tails=True)
        basis = rows.recall(f"{call.text} on {knots} knots", grown)
        return bases.spline(x, basis)

    def curve(sd: Parameter, own_rows: BoolArray | None) -> Operand:
        """The curve whose sd this is. It may have grown more knots, and a wider default prior."""
        knots_key, spread_key = f"the knots of {sd.name}", f"the spread of {sd.name}"
        knots = int(cast("int", rows.memory.get(knots_key, first_knots)))
        columns = columns_on(knots) if own_rows is None else columns_on(knots) * own_rows[:, None]
        stated, first_spread = context.priors.find(sd), context.scale.reach(context.has_intercept)
        spread = cast("float", rows.memory.get(spread_key, first_spread))
        prior = context.sd_prior(sd.name, stated, unit=first_spread / spread)
        size = context.priors.declare(sd.name, prior, POSITIVE)
        name = sd._replace(kind="effects").name
        values = columns @ context.priors.declare_hidden(name, Normal(0, size), columns.shape[1:])
        is_of_location = context.response.family_parameter is None
        record = Spline(
            name,
            Curve(as_node(values), x, size, own_rows, is_of_location),
            knots,
            columns,
            None if "k" in term.given else knots_key,
            spread,
            spread_key if stated is None else None,
        )
        context.priors.builder.curves.append(record)
        return values

    sds = term.parameters(context.response, lambda tree: read_variable(tree, rows)[0])
    if (by := term.given.get("by")) is None:
        return curve(sds[0], None)
    factor, values = read_variable(by.bare, rows)
    codes = values.ravel()  # false and true are 0 and 1
    if factor.kind == "numbers" or len(sds) > MOST_CURVES:
        raise ModelError(
            f"In {call.text}, by= needs a factor of at most {MOST_CURVES} levels. To take "
            f"numbers as labels, write by=C({as_typed(by)})."
        )
    rows.require_room(first_knots * len(sds), call.text)
    return sum(curve(sd, codes == level) for level, sd in enumerate(sds))
