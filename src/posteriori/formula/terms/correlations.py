"""The terms that correlate the residuals of a group: ar(), ma(), arma(), cosy() and unstr()."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import ClassVar, NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import encode
from posteriori.data.reading import label_array
from posteriori.distributions import LKJ, Distribution, Interval, Uniform
from posteriori.distributions.correlated.structures import (
    ARMA,
    CorrelationStructure,
    Exchangeable,
    Unstructured,
)
from posteriori.distributions.correlated.whitening import Cells
from posteriori.errors import DataError, ModelError, RowNumber, suggest
from posteriori.formula.design.factors import factor_of, groups
from posteriori.formula.design.memory import VariableOf, settled_levels
from posteriori.formula.design.rows import Rows
from posteriori.formula.design.steps import (
    Step,
    elapsed,
    gaps_within,
    in_steps,
    positions_within,
    step_of,
)
from posteriori.formula.notation.calls import Term
from posteriori.formula.notation.functions import Label
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.priors.text import Prior
from posteriori.formula.terms.called import CalledTerm
from posteriori.formula.terms.context import Context
from posteriori.graph import Node, Operand, as_node
from posteriori.graph.structure import take
from posteriori.notes import Topic

MOST_LAGS = 12
# Times of unstr(), which then has 435 correlations
MOST_TIMES = 30


class Correlation(NamedTuple):
    """A structure with its declared coefficients."""

    structure: CorrelationStructure
    coefficients: Node


class CorrelationTerm(CalledTerm):
    """Gives each row a cell: a group and a time. Without a time, the table's order counts."""

    signature = "time? gr?"
    value_arguments: ClassVar[tuple[str, ...]] = ()
    label_arguments: ClassVar[tuple[str, ...]] = ("time", "gr")
    needs_main_formula = True
    is_needed_to_predict = False
    is_row_wise = False
    # The names by which `priors=` may reach its coefficients
    symbols_with_priors: ClassVar[tuple[str, ...]] = ()

    def listed(self, name: str) -> list[Tree]:
        return [tree for tree in super().listed(name) if tree.text != "NA"]  # brms's default

    @property
    def time(self) -> Tree | None:
        """The variable that holds the times."""
        return next(iter(self.listed("time")), None)

    @property
    def group(self) -> Term:
        """The variables whose labels make a group; none if all rows are one."""
        return self.labels[-1] if self.listed("gr") else ()

    @property
    def columns(self) -> list[str]:
        """The columns that it reads."""
        return list(dict.fromkeys(name for tree in self.variables for name in tree.columns))

    def check(self) -> None:
        if len(self.listed("time")) > 1:
            raise ModelError(f"In {self.text}, the time is one column.")
        if self.listed("gr") and self.given["gr"].bare.kind in ("/", "+", "*", "|", "list"):
            raise ModelError(f"In {self.text}, gr is one grouping, such as g or a:b.")

    def correlation(self, context: Context, cells: Cells) -> Correlation:
        """Declare the coefficients, for rows with these cells."""
        raise NotImplementedError

    def times_of(self, lots: Sequence[Rows], group: IntArray) -> FloatArray:
        """The times of some lots of rows, as the structure takes them, if the term has a time."""
        raise NotImplementedError

    def cells(self, fitted: Rows, new: Rows | None = None) -> Cells:
        """Those of the fitted rows, and then those of any new ones."""
        if self.time is not None:
            lots = [fitted] if new is None else [fitted, new]
            group = self.groups_of(lots)
            return Cells(group, self.times_of(lots, group))
        # A row that was dropped for a missing value still takes up its step.
        planned = self.planned(fitted)
        group = self.groups_of([planned] if new is None else [planned, new])
        is_kept = np.ones(len(group), bool)
        is_kept[: planned.count] = np.isin(planned.row_numbers, fitted.row_numbers)
        return Cells(group, positions_within(group)).at(is_kept)

    def distinct_cells(self, rows: Rows) -> Cells:
        """The cells of rows to fit, of which no two may be the same."""
        cells = self.cells(rows)
        distinct, places = cells.distinct()
        if len(distinct.time) < rows.count:
            first, second = np.flatnonzero(places == np.argmax(np.bincount(places) > 1))[:2]
            assert self.time is not None
            within = "".join(f"{x.text} = {rows.labels(x)[first]}, " for x in self.group)
            remedy = "name a finer grouping as gr=a:b" if self.group else "name the groups as gr="
            raise DataError(
                f"{self.text} needs one row for each time of a group, but row ",
                RowNumber(rows.row_numbers[second]),
                f" (counting from 0) repeats {within}{self.time.text} = "
                f"{rows.labels(self.time)[first]} of an earlier row. Average such rows, or "
                f"{remedy}.",
            )
        return cells

    def planned(self, rows: Rows) -> Rows:
        """The rows with a known group and time, whether or not they are complete."""
        table = rows.with_gaps
        if table.rows is None:
            return rows
        is_known = np.ones(table.rows, bool)
        for name in self.columns:
            is_known &= ~table.missing(name)
        return Rows(table.take(is_known), int(is_known.sum()), rows.memory)

    def groups_of(self, lots: Sequence[Rows]) -> IntArray:
        """A number for the group of each row in these lots."""
        return _codes(self.group, lots)

    def require_pairs(self, has_pairs: bool) -> None:
        """Refuse first rows in which no group has two."""
        if not has_pairs:
            raise DataError(
                f"No group of {self.text} has two complete rows at different times, so there is no "
                "correlation to estimate. Check that the time comes first, and then the group."
            )


class SerialTerm(CorrelationTerm):
    """arma(), and so ar() and ma(). `cov` is brms's choice of an algorithm, and changes nothing."""

    signature = "time? gr? p? q? cov? step?"
    value_arguments = ("time",)
    label_arguments = ("gr",)
    symbols_with_priors = ("ar", "ar[1]", "ma", "ma[1]")

    @cached_property
    def structure(self) -> ARMA:
        """The orders."""
        p = 0 if self.call.name == "ma" else self.whole("p", 0, MOST_LAGS, 1)
        return ARMA(p, 0 if self.call.name == "ar" else self.whole("q", 0, MOST_LAGS, 1))

    def check(self) -> None:
        super().check()
        if not self.structure.p + self.structure.q:
            raise ModelError(f"{self.text} has no lag. Leave it out, or give it an order from 1.")
        step = self.setting("step")
        is_positive = isinstance(step, int | float) and 0 < step < np.inf
        if step is not None and (not is_positive or self.time is None):
            raise ModelError(f"In {self.text}, step= needs a time, and a positive number.")

    def parameters(self, response: Response, variable_of: VariableOf) -> list[Parameter]:
        """One lag has its own prior. Several share one, for their partial autocorrelations."""
        symbols = (f"{kind}[1]" if order == 1 else kind for kind, order in self._orders if order)
        return [Parameter("other", response, symbol=symbol) for symbol in symbols]

    def derived(self, response: Response, variable_of: VariableOf) -> list[Parameter]:
        several = ((kind, order) for kind, order in self._orders if order > 1)
        symbols = (f"{kind}[{lag}]" for kind, order in several for lag in range(1, order + 1))
        return [Parameter("other", response, symbol=symbol) for symbol in symbols]

    def times_of(self, lots: Sequence[Rows], group: IntArray) -> FloatArray:
        step = self._step(lots[0])
        times = np.concatenate([self._elapsed(rows)[0] for rows in lots])
        steps = in_steps(group, times, step)
        if (steps % 1).any() and not self._is_positive(lots[0], Cells(group, steps)):
            raise DataError(self._off_steps(lots[0]))
        return steps

    def why_outgrown(self, rows: Rows) -> str | None:
        try:
            self.cells(rows)
        except DataError:
            return f"The times of {self.text} no longer lie on the steps of the first rows"
        return None

    def correlation(self, context: Context, cells: Cells) -> Correlation:
        rows, priors = context.rows, context.priors
        lowest = 0.0 if self._is_positive(rows, cells) else -1.0
        partials: list[Operand] = []
        for kind, order in self._orders:
            partials += _partials(context, kind, order, lowest) if order else []
        coefficients = as_node(np.stack(partials))
        for (kind, order), weights in zip(
            self._orders, self.structure.weights(coefficients), strict=True
        ):
            for lag, weight in enumerate(weights if order > 1 else (), 1):
                priors.builder.record(f"{context.response.prefix}{kind}[{lag}]", weight)
        step = "is a row of a group, in the table's order"
        if self.time is not None:
            step = f"is {self._length(rows)} in {self.time.text}"
        positive = " Its correlation is taken to be positive." if lowest == 0 else ""
        context.note(f"A step of {self.text} {step}.{positive}", Topic.ESTIMATES)
        return Correlation(self.structure, coefficients)

    @property
    def _orders(self) -> tuple[tuple[str, int], ...]:
        return ("ar", self.structure.p), ("ma", self.structure.q)

    def _elapsed(self, rows: Rows) -> tuple[FloatArray, str]:
        assert self.time is not None
        return elapsed(self.time, rows, f"the calendar of {self.text}", "step" in self.given)

    def _step(self, rows: Rows) -> Step:
        def first_step() -> Step:
            planned, stated = self.planned(rows), self.setting("step")
            gaps = gaps_within(self.groups_of([planned]), self._elapsed(planned)[0])
            self.require_pairs(gaps.size > 0)
            step = step_of(gaps, float(stated) if isinstance(stated, int | float) else None)
            # A common divisor that is no gap is a guess, on which higher orders would depend.
            is_guess = stated is None and gaps.min() > 1.5 * step["length"]
            if self.structure.order != 1 and is_guess:
                return {"length": float(gaps.min()), "whole": False}
            return step

        return rows.recall(f"the step of {self.text}", first_step)

    def _is_positive(self, rows: Rows, cells: Cells) -> bool:
        """A negative correlation has no fractional powers, and even ones do not show its sign."""

        def of_first_rows() -> bool:
            gaps = gaps_within(*cells)
            self.require_pairs(gaps.size > 0)
            hides_sign = bool((gaps % 1).any() or not (gaps % 2).any())
            return self.structure.order == 1 and hides_sign

        return rows.recall(f"{self.text} is positive", of_first_rows)

    def _length(self, rows: Rows) -> str:
        return f"{self._step(rows)['length']:.6g} {self._elapsed(rows)[1]}".strip()

    def _off_steps(self, rows: Rows) -> str:
        assert self.time is not None
        remedy = "Give the step as step=, or use ar() of order 1, which allows any times"
        if self.structure.order == 1:
            remedy = "To allow for such times, fit it with a finer step="
        return (
            f"{self.text} needs the times of a group to be whole steps apart, but with steps of "
            f"{self._length(rows)}, some of {self.time.text!r} are not. {remedy}."
        )


class AutoregressiveTerm(SerialTerm):
    """ar()."""

    signature = "time? gr? p? cov? step?"


class MovingAverageTerm(SerialTerm):
    """ma()."""

    signature = "time? gr? q? cov? step?"


class ExchangeableTerm(CorrelationTerm):
    """cosy(), for compound symmetry."""

    symbols_with_priors = ("cosy",)

    def parameters(self, response: Response, variable_of: VariableOf) -> list[Parameter]:
        return [Parameter("other", response, symbol="cosy")]

    def times_of(self, lots: Sequence[Rows], group: IntArray) -> FloatArray:
        return _codes(self.labels[0], lots).astype(float)

    def correlation(self, context: Context, cells: Cells) -> Correlation:
        size = int(np.bincount(cells.group).max())
        size = max(size, context.rows.recall(f"the largest group of {self.text}", lambda: size))
        self.require_pairs(size > 1)
        lowest = -1 / (size - 1)  # below which a group of that size has no correlation matrix
        cosy = Parameter("other", context.response, symbol="cosy")
        value = _declared(context, cosy.name, context.priors.find(cosy), lowest)
        return Correlation(Exchangeable(), as_node(np.stack([value])))


class UnstructuredTerm(CorrelationTerm):
    """unstr(), with a correlation for each pair of times."""

    signature = "time gr"
    symbols_with_priors = ("cortime",)

    def check(self) -> None:
        super().check()
        if self.time is None or not self.group:
            raise ModelError(f"{self.text} needs a time and a group.")

    def parameters(self, response: Response, variable_of: VariableOf) -> list[Parameter]:
        return [Parameter("other", response, symbol="cortime")]

    def derived(self, response: Response, variable_of: VariableOf) -> list[Parameter]:
        return list(_pairs(response, variable_of(self._factor).levels).values())

    def times_of(self, lots: Sequence[Rows], group: IntArray) -> FloatArray:
        levels = settled_levels(lots[0].memory, self._factor)
        levels = levels or factor_of(self._factor, lots[0]).levels
        return np.concatenate([self._positions(rows, levels) for rows in lots]).astype(float)

    def why_outgrown(self, rows: Rows) -> str | None:
        try:
            self.cells(rows)
        except DataError:
            return f"{self.text} has a time that the first rows lacked"
        return None

    def correlation(self, context: Context, cells: Cells) -> Correlation:
        priors, levels = context.priors, settled_levels(context.rows.memory, self._factor)
        size, matrix = len(levels), Parameter("other", context.response, symbol="cortime")
        has_pairs = size > 1 and bool(np.bincount(cells.group).max() > 1)
        self.require_pairs(context.rows.recall(f"{self.text} has pairs", lambda: has_pairs))
        if size > MOST_TIMES:
            raise ModelError(
                f"{self.text} has {size:,} distinct times, and the limit is {MOST_TIMES}. Give "
                "each row the label of its visit, or use ar()."
            )
        stated = priors.find(matrix)
        if stated is not None and not isinstance(stated, LKJ):
            raise ModelError(f"{matrix.name!r} needs a prior such as LKJ({size}, 2).")
        prior = priors.shown[matrix.name] = LKJ(size, 1.0 if stated is None else stated.eta)
        correlations = priors.declare_hidden(matrix.name, prior)
        for (j, k), pair in _pairs(context.response, levels).items():
            priors.builder.record(pair.name, take(correlations, k * size + j))
        return Correlation(Unstructured(size), correlations.reshape(-1))

    @cached_property
    def _factor(self) -> Tree:
        """The time as a factor. Its text puts the levels among what is settled for this call."""
        assert self.time is not None
        return Tree("call", "C", (self.time,), f"the times of {self.text}")

    def _positions(self, rows: Rows, levels: list[Label]) -> IntArray:
        assert self.time is not None
        labels = rows.labels(self.time)
        positions = encode(labels, label_array(levels))[1]
        if positions.min() < 0:
            row = int(positions.argmin())
            (label,) = labels[row : row + 1].tolist()
            raise DataError(
                f"{self.time.text!r} is {label!r} in row ",
                RowNumber(rows.row_numbers[row]),
                f" (counting from 0), and {self.text} has no correlations for that time. "
                f"{suggest(label, levels)} To forecast other times, use ar() or cosy().",
            )
        return positions


def _codes(variables: Term, lots: Sequence[Rows]) -> IntArray:
    """A number for each row's labels, in one or two lots. The first's are as if it were alone."""
    if not variables:
        return np.zeros(sum(rows.count for rows in lots), int)
    (known, codes), *later = (groups(variables, rows) for rows in lots)
    for labels, own in later:
        places = encode(labels.levels, known.levels)[1]
        places = np.where(places < 0, len(known) + np.arange(len(places)), places)
        codes = np.append(codes, places[own])
    return codes


def _pairs(response: Response, levels: Sequence[Label]) -> dict[tuple[int, int], Parameter]:
    return {
        (j, k): Parameter("other", response, symbol=f"cortime({levels[j]},{levels[k]})")
        for j, k in combinations(range(len(levels)), 2)
    }


def _declared(context: Context, name: str, stated: Prior | None, lowest: float) -> Operand:
    """A correlation from `lowest` up, which by default is uniform."""
    prior = Uniform(lowest, 1.0) if stated is None else stated
    return context.priors.declare(name, prior, Interval(lowest, 1.0, strict=True))


def _partials(context: Context, kind: str, order: int, lowest: float) -> list[Operand]:
    """The partial autocorrelations of the "ar" or the "ma" part. That of one lag is its weight."""
    priors, shared = context.priors, Parameter("other", context.response, symbol=kind)
    stated = priors.find(shared)
    if order == 1:
        single = shared._replace(symbol=f"{kind}[1]")
        own = priors.find(single)
        return [_declared(context, single.name, stated if own is None else own, lowest)]
    if stated is not None and not isinstance(stated, Distribution):
        raise ModelError(
            f"The prior of {shared.name!r} is for each of {order} partial autocorrelations, so it "
            "needs a distribution such as Normal(0, 0.5)."
        )
    allowed = Interval(-1.0, 1.0, strict=True)
    prior = priors.settle(shared.name, stated or Uniform(-1.0, 1.0), allowed)
    assert isinstance(prior, Distribution)
    context.note(
        f"The prior of {shared.name} is that of each partial autocorrelation.", Topic.PRIORS
    )
    return list(priors.declare_hidden(shared.name, prior, (order,)))
