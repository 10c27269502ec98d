"""`s(x)`, `s(x, bs="cc")` and `s(x, z)`: a penalised spline, a cycle and a thin plate.

The sd of `s(x)` measures roughness, as the inverse of a smoothing penalty does: the curve's second
derivative is white noise in proportion to it. It is scaled so that curves from the prior lie about
that far from their line, so a fitted curve that bends often has an sd far above its size.
"""

from functools import cache, cached_property, partial
from typing import cast

from posteriori.arrays import BoolArray, FloatArray
from posteriori.distributions import POSITIVE, Normal
from posteriori.errors import ModelError
from posteriori.formula.design import bases
from posteriori.formula.design.coverage import SPLINE_MARGIN, why_beyond, why_more_values
from posteriori.formula.design.rows import Rows
from posteriori.formula.design.smooths.penalised import Size, Smoother
from posteriori.formula.design.smooths.products import TensorProduct
from posteriori.formula.design.smooths.thin_plates import PLANE, ThinPlate
from posteriori.formula.design.variables import settled_basis
from posteriori.formula.notation.calls import Term
from posteriori.formula.notation.functions import bind
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.parameters import Parameter
from posteriori.formula.terms.context import Context
from posteriori.formula.terms.smooths.smooth import LEAST_KNOTS, SmoothTerm
from posteriori.graph import Operand, as_node
from posteriori.kernels.curves import Curve, Spline

# The functions of a thin plate: at first, as in mgcv, and at most
_FIRST_OF_PLATE = 30
_MOST_OF_PLATE = 1000


class SplineTerm(SmoothTerm):
    """`s()` in one variable or two."""

    @cached_property
    def given(self) -> dict[str, Tree]:
        """In one variable, k and by may go without their names."""
        args = self.call.args
        lists_settings = len(args) > 1 and args[1].kind == "number"
        return bind(self.call, "x k? by? bs? period?" if lists_settings else self.signature)

    @property
    def size(self) -> Size:
        if len(self.values) == 1:
            return super().size
        return (self.whole("k", PLANE + 1, _MOST_OF_PLATE, _FIRST_OF_PLATE),)

    @property
    def is_curve(self) -> bool:
        """Whether it is a natural cubic spline in one variable."""
        return len(self.values) == 1 and self.bases != ["cc"]

    def as_other_term(self) -> Tree | None:
        if self.bases != ["re"] or set(self.given) != {"x", "bs"}:
            return None
        bar = Tree("|", None, (Tree("number", 1, (), "1"), self.values[0]), self.text)
        return Tree("()", None, (bar,), self.text)

    def check(self) -> None:
        has_one_base = len(self.values) == 1 or len(self.listed("k")) < 2
        is_of_other_base = bool({"cr", "cc"} & set(self.bases)) and len(self.values) > 1
        if len(self.values) > 2 or is_of_other_base or not has_one_base:
            raise ModelError(
                f"{self.text} is not supported: s() in several variables is a thin plate in two, "
                "with one k. te() takes more variables, each with its own bs and k."
            )
        super().check()

    def free_terms(self) -> list[Term]:
        return [term for term in super().free_terms() if len(term) == 1]

    def smoother(self, periods: tuple[float | None, ...]) -> Smoother:
        return TensorProduct("te", periods) if len(periods) == 1 else ThinPlate()

    def declare(self, context: Context) -> Operand:
        return _declare_curves(self, context) if self.is_curve else super().declare(context)

    def why_outgrown(self, rows: Rows) -> str | None:
        if not self.is_curve:
            return super().why_outgrown(rows)
        basis = cast("bases.SplineBasis | None", rows.memory.get(self.text))
        if basis is None:
            return None
        knots, (x,) = basis["knots"], self.values
        lacks_knots = len(knots) < self.first_size and "k" not in self.given
        if lacks_knots and (reason := why_more_values(self.text, x, rows, len(knots))):
            return reason
        return why_beyond(self.text, x, rows, knots[0], knots[-1], SPLINE_MARGIN)


def _declare_curves(term: SplineTerm, context: Context) -> Operand:
    """The curve in each row, less the line that is among the coefficients."""
    rows, (first_knots,) = context.rows, term.size
    call = Tree("call", "s", tuple(term.values), term.text)
    x, first_basis = settled_basis(call, rows, first_knots, LEAST_KNOTS, bases.fit_spline)
    multiplier, unit = term.multiplier(rows)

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
        stated, reach = context.priors.find(sd), context.scale.reach(context.has_intercept)
        spread = cast("float", rows.memory.get(spread_key, reach / unit))
        prior = context.sd_prior(sd.name, stated, unit=reach / spread)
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
        return values if multiplier is None else values * multiplier

    curves = [curve(term.sds(level, context.response)[0], own) for level, own in term.copies(rows)]
    return sum(curves[1:], curves[0])
