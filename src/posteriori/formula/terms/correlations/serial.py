"""ar(), ma() and arma(), whose correlations fall with the steps between two times."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions import Distribution, Interval, Uniform
from posteriori.distributions.correlated.structures import (
    ARMA,
)
from posteriori.distributions.correlated.whitening import Cells
from posteriori.errors import DataError, ModelError
from posteriori.formula.design.memory import VariableOf
from posteriori.formula.design.rows import Rows
from posteriori.formula.design.steps import (
    Step,
    elapsed,
    gaps_within,
    in_steps,
    step_of,
)
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.terms.context import Context
from posteriori.formula.terms.correlations.base import (
    Correlation,
    CorrelationTerm,
    declare_correlation,
)
from posteriori.graph import Operand, as_node
from posteriori.notes import Topic

# In steps. A window has at least so many rows, and their code grows with the cube.
MOST_LAGS = 12
# In steps. If the least gap is longer than this, no two times are one step apart.
_OVER_ONE_STEP = 1.5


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
        if self.can_place(rows):
            return None
        return f"The times of {self.text} no longer lie on the steps of the first rows"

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
        is_evident = not positive and (self.time is None or self._length(rows) == "1")
        topic = Topic.ESTIMATES if is_evident else Topic.READING
        context.note(f"A step of {self.text} {step}.{positive}", topic)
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
            is_guess = stated is None and gaps.min() > _OVER_ONE_STEP * step["length"]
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


def _partials(context: Context, kind: str, order: int, lowest: float) -> list[Operand]:
    """The partial autocorrelations of the "ar" or the "ma" part. That of one lag is its weight."""
    priors, shared = context.priors, Parameter("other", context.response, symbol=kind)
    stated = priors.find(shared)
    if order == 1:
        single = shared._replace(symbol=f"{kind}[1]")
        own = priors.find(single)
        return [declare_correlation(context, single.name, stated if own is None else own, lowest)]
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
