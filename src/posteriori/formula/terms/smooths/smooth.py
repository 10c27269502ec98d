"""`SmoothTerm`: what s(), te(), ti() and t2() share, from their arguments to their unknowns."""

import math
from collections.abc import Sequence
from functools import cache, partial
from itertools import combinations
from typing import ClassVar, cast

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.distributions import POSITIVE, Normal
from posteriori.errors import DataError, ModelError
from posteriori.formula.design.coverage import SPLINE_MARGIN, why_beyond, why_more_values
from posteriori.formula.design.gaps import complete_rows
from posteriori.formula.design.memory import VariableOf
from posteriori.formula.design.rows import Rows, row_count
from posteriori.formula.design.smooths.penalised import Size, Smoother, are_separate
from posteriori.formula.design.variables import read_variable
from posteriori.formula.notation.calls import Term
from posteriori.formula.notation.functions import Label, literal, whole_number
from posteriori.formula.notation.syntax import Tree, as_typed
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.terms.called import CalledTerm
from posteriori.formula.terms.context import Context
from posteriori.formula.terms.smooths.periods import likely_whole_cycle, period_of
from posteriori.graph import Operand, as_node
from posteriori.kernels.curves import Curve, Functions, Surface, along_z_curve
from posteriori.notes import Topic

# With two knots, a natural spline is a straight line.
LEAST_KNOTS = 3
MOST_KNOTS = 400
# Of a basis whose size is stated
_MOST_FUNCTIONS = 2000
# Levels of by=, each of which has its own sds to be sampled
MOST_CURVES = 50

# The penalty of each is ∫f''², so in one variable "tp" and "cr" are the same natural spline.
_BASES = ("tp", "cr", "cc")
_OTHER_BASES = {
    **dict.fromkeys(("ts", "cs"), "a spline that can shrink to nothing"),
    **dict.fromkeys(("ps", "cp", "bs"), "a basis of B-splines"),
    **dict.fromkeys(("fs", "sz"), "a curve for each level, with shared smoothness"),
    "ad": "an adaptive spline",
    "ds": "a Duchon spline",
    "gp": "a Gaussian process of a fixed range, where gp(x) learns it",
    "mrf": "a Markov random field, like car(W, gr=area)",
    "re": "a group term, like (1 | g), (1 | a:b) or (0 + x | g)",
    "so": "a soap film",
    "sos": "a spline on the sphere",
}
# mgcv's further arguments, with the value that each has by default, if it can be written
_MGCV_DEFAULTS = {"m": 2, "fx": 0, "full": 0, "np": 1, "d": None}
_MGCV_DEFAULTS |= dict.fromkeys(("id", "sp", "xt", "pc", "ord", "mc"))


class SmoothTerm(CalledTerm):
    """A function of its variables. The part that is free of any penalty is among the coefficients.

    With a factor as `by=` each level has its own function, and numbers as `by=` multiply it.
    """

    signature = "*x k? bs? by? period?"
    is_smooth = True
    first_size: ClassVar[int] = 10

    def smoother(self, periods: tuple[float | None, ...]) -> Smoother:
        """Its kind of basis, given the period of each variable that is a cycle."""
        raise NotImplementedError

    def penalties(self) -> list[str | None]:
        """The name of each penalty; None for the only one."""
        return [None]

    def free_terms(self) -> list[Term]:
        """The products of the variables that are no cycles, centred where there are several."""
        straight = [x for x, base in zip(self.values, self.bases, strict=True) if base != "cc"]
        counts = range(2, len(straight) + 1)
        products = (chosen for count in counts for chosen in combinations(straight, count))
        return [*((x,) for x in straight), *(tuple(map(centred, term)) for term in products)]

    def without_defaults(self) -> Tree:
        def says_nothing(argument: Tree) -> bool:
            if argument.kind != "keyword":
                return False
            name, given = argument.name, argument.args[0]
            if name in _MGCV_DEFAULTS and given != Tree("number", _MGCV_DEFAULTS[name]):
                raise ModelError(f"In {self.text}, mgcv's {argument.text} is not supported.")
            return name in _MGCV_DEFAULTS or (name == "k" and given.text == "-1")

        kept = tuple(argument for argument in self.call.args if not says_nothing(argument))
        return Tree("call", self.call.name, kept, self.text)

    @property
    def bases(self) -> list[str]:
        """The `bs=` of each variable."""
        return [base.name for base in self._per_variable("bs")] or ["tp"] * len(self.values)

    @property
    def size(self) -> Size:
        """The `k=` of each variable."""
        given = self._per_variable("k")
        if not given:
            return (self.first_size,) * len(self.values)
        return tuple(whole_number(self.call, "k", k, LEAST_KNOTS, MOST_KNOTS) for k in given)

    def check(self) -> None:
        for base in self.bases:
            if base not in _BASES:
                meaning = f", mgcv's name for {_OTHER_BASES[base]}," if base in _OTHER_BASES else ""
                raise ModelError(
                    f'In {self.text}, bs="{base}"{meaning} is not supported. There are "tp" and '
                    '"cr" for splines, and "cc" for cycles.'
                )
        if len(set(self.values)) < len(self.values):
            raise ModelError(f"{self.text} names a variable twice.")
        if math.prod(self.size) > _MOST_FUNCTIONS:
            raise ModelError(
                f"{self.text} would have {math.prod(self.size):,} functions, and the limit is "
                f"{_MOST_FUNCTIONS:,}. Lower k=."
            )
        self._stated_periods()

    def plain_terms(self) -> list[Term]:
        free, by = self.free_terms(), self.given.get("by")
        return free if by is None else [(by.bare, *term) for term in [(), *free]]

    def parameters(self, response: Response, variable_of: VariableOf) -> list[Parameter]:
        return [sd for level in self.levels(variable_of) for sd in self.sds(level, response)]

    def levels(self, variable_of: VariableOf) -> list[Label | None]:
        """The level of each of its functions; None for the only one."""
        if "by" not in self.given:
            return [None]
        by = variable_of(self.given["by"].bare)
        if len(by.levels) > MOST_CURVES or (by.kind == "numbers" and by.levels):
            raise ModelError(
                f"In {self.text}, by= needs one column of numbers, or a factor of at most "
                f"{MOST_CURVES} levels."
            )
        return [*by.levels] or [None]

    def sds(self, level: Label | None, response: Response) -> list[Parameter]:
        """The sd of each penalty of one level's function."""
        labels = [
            level if name is None else name if level is None else f"{level}, {name}"
            for name in self.penalties()
        ]
        return [Parameter("sd", response, (self.as_column(label),)) for label in labels]

    def copies(self, rows: Rows) -> list[tuple[Label | None, BoolArray | None]]:
        """Each function's level, and the rows that it applies to if not all."""
        levels = self.levels(lambda tree: read_variable(tree, rows)[0])
        rows.require_room(math.prod(self.size) * len(levels), self.text)
        if levels == [None]:
            return [(None, None)]
        codes = read_variable(self.given["by"].bare, rows)[1].ravel()  # false and true are 0 and 1
        return [(level, codes == code) for code, level in enumerate(levels)]

    def multiplier(self, rows: Rows) -> tuple[FloatArray | None, float]:
        """The numbers of `by=`, if it has any, and their root mean square in the first rows."""
        by = self.given.get("by")
        if by is None or read_variable(by.bare, rows)[0].kind != "numbers":
            return None, 1.0
        values = rows.numbers(by.bare)

        def first_unit() -> float:
            return math.sqrt(rows.moments(f"the squares of {by.text}", values**2).mean) or 1.0

        return values, rows.recall(f"the unit of {self.text}", first_unit)

    def declare(self, context: Context) -> Operand:
        rows = context.rows
        x = np.column_stack([rows.numbers(variable) for variable in self.values])
        rows.recall(self._extent_key, lambda: self._first_extent(x))
        rows.frozen[self.text] = f"the basis of {self.text}"
        smoother = self.smoother(self._periods(x, context))
        multiplier, unit = self.multiplier(rows)

        @cache
        def functions_of(size: Size) -> Functions:
            rows.require_room(math.prod(size), self.text)
            key = f"{self.text} of size {size}"
            return smoother.at(x, rows.recall(key, lambda: smoother.fit(x, size)))

        def function(level: Label | None, own_rows: BoolArray | None) -> Operand:
            name = Parameter("effects", context.response, (self.as_column(level),)).name
            key = f"the size of {name}"
            size = tuple(map(int, cast("list[int]", rows.memory.get(key, self.size))))
            _, columns, roughness = functions = functions_of(size)
            sds = [
                context.priors.declare(
                    sd.name, context.sd_prior(sd.name, context.priors.find(sd), unit), POSITIVE
                )
                for sd in self.sds(level, context.response)
            ]
            columns = columns if own_rows is None else columns * own_rows[:, None]
            values = as_node(_weighted_sum(name, columns, roughness, sds, context))
            if not context.priors.builder.predicting:
                is_of_location = context.response.family_parameter is None
                curve = Curve(values, along_z_curve(x), 1.0, own_rows, is_of_location)
                grows = None if "k" in self.given else key
                record = Surface(name, curve, x, sds, size, functions, smoother, grows)
                context.priors.builder.curves.append(record)
            return values if multiplier is None else values * multiplier

        return sum(function(level, own_rows) for level, own_rows in self.copies(rows))

    def why_outgrown(self, rows: Rows) -> str | None:
        extent = cast("list[list[float]] | None", rows.memory.get(self._extent_key))
        if extent is None:
            return None
        for variable, base, stated, (low, high, distinct) in zip(
            self.values, self.bases, self._stated_periods(), extent, strict=True
        ):
            reason = None
            if distinct < self.first_size:
                reason = why_more_values(self.text, variable, rows, distinct)
            if reason is None and stated is None:
                margin = 0 if base == "cc" else SPLINE_MARGIN
                reason = why_beyond(self.text, variable, rows, low, high, margin)
            if reason is not None:
                return reason
        return None

    @property
    def _extent_key(self) -> str:
        return f"the extent of {self.text}"

    def _first_extent(self, x: FloatArray) -> list[list[float]]:
        """Each variable's least and greatest value, and its number of different ones."""
        extent = []
        for variable, values in zip(self.values, x.T, strict=True):
            distinct = np.unique(values)
            if len(distinct) < LEAST_KNOTS:
                raise DataError(
                    f"{self.text} needs {LEAST_KNOTS} different values of {variable.text!r}, but "
                    f"there are {len(distinct)}. Use a simpler term."
                )
            extent.append([float(distinct[0]), float(distinct[-1]), len(distinct)])
        return extent

    def _per_variable(self, name: str) -> list[Tree]:
        given, count = self.listed(name), len(self.values)
        if len(given) not in (0, 1, count):
            raise ModelError(f"In {self.text}, {name}= needs one value, or one for each variable.")
        return given * count if len(given) == 1 else given

    def _stated_periods(self) -> list[float | None]:
        """For each variable. `period=` has a number for each cycle, or the only one's two ends."""
        cycles = [place for place, base in enumerate(self.bases) if base == "cc"]
        given = [
            2 * math.pi if tree.text.replace(" ", "") == "2*pi" else literal(tree)
            for tree in self.listed("period")
        ]
        numbers = [float(number) for number in given if isinstance(number, int | float)]
        are_numbers = len(numbers) == len(given)
        if len(cycles) == 1 and len(numbers) == 2:
            numbers = [numbers[1] - numbers[0]]
        is_usable = are_numbers and all(0 < number < math.inf for number in numbers)
        if given and (len(numbers) != len(cycles) or not is_usable):
            raise ModelError(
                f'In {self.text}, period= needs a positive number for each variable with bs="cc", '
                'as in s(month, bs="cc", period=12).'
            )
        stated = dict(zip(cycles, numbers, strict=False))
        return [stated.get(place) for place in range(len(self.values))]

    def _periods(self, x: FloatArray, context: Context) -> tuple[float | None, ...]:
        periods = self._stated_periods()
        for place, variable in enumerate(self.values):
            if self.bases[place] != "cc" or periods[place] is not None:
                continue
            key = f"the period of {variable.text} in {self.text}"
            first_period = partial(_first_period, variable, x[:, place], context.rows)
            periods[place] = period = context.rows.recall(key, first_period)
            context.note(
                f"In {self.text}, {variable.text} has the period {period:.6g}, going by its "
                "values. State another with period=.",
                Topic.READING,
            )
        return tuple(periods)


def _first_period(variable: Tree, values: FloatArray, rows: Rows) -> float:
    """Rows that were dropped for a gap in another column still show where the cycle ends."""
    table = rows.with_gaps.select(variable.columns)
    known, _ = complete_rows(table, row_count(table))
    with np.errstate(all="ignore"):
        stated = Rows(known, row_count(known), rows.memory).evaluate(variable)
    values = np.append(values, stated[np.isfinite(stated)])
    period = period_of(values)
    if (cycle := likely_whole_cycle(values, period)) is not None:
        raise DataError(
            f"{variable.text!r} runs from {values.min():g} to {values.max():g}, which may be only "
            f"a part of its cycle. Say so in its smooth: period={cycle}, or period={period:g}."
        )
    return period


def centred(variable: Tree) -> Tree:
    """center(x). A product of columns that are far from 0 would get too narrow a default prior."""
    return Tree("call", "center", (variable,), f"center({as_typed(variable)})")


def _weighted_sum(
    name: str, columns: FloatArray, roughness: FloatArray, sds: Sequence[Operand], context: Context
) -> Operand:
    """The columns times their weights, which are declared."""
    declare = context.priors.declare_hidden
    if not are_separate(roughness):
        precisions = sum(own / sd**2 for own, sd in zip(roughness, sds, strict=True))
        return columns @ declare(name, Normal(0, 1 / np.sqrt(precisions)))
    total: Operand = 0.0
    for number, (is_own, sd) in enumerate(zip(roughness > 0, sds, strict=True), start=1):
        title = name if len(sds) == 1 else f"{name} {number}"
        total = total + columns[:, is_own] @ declare(title, Normal(0, sd), (int(is_own.sum()),))
    return total
