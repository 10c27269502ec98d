"""An outcome whose residuals are correlated, by a term such as ar()."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.data import Table, encode
from posteriori.distributions import Distribution, LogNormal, Normal
from posteriori.distributions.correlated.rows import Correlated
from posteriori.distributions.correlated.whitening import Cells
from posteriori.errors import DataError, ModelError
from posteriori.formula.design.factors import grouping_name
from posteriori.formula.design.gaps import missing_rows
from posteriori.formula.design.memory import settled_zones
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.algebra import RightSide
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.outcomes.parts import OutcomeParts
from posteriori.formula.outcomes.stated import LOCATION, WEIGHT_OPTIONS, StatedOutcome
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.terms.correlations.base import CorrelationTerm
from posteriori.graph import Operand
from posteriori.graph.labels import with_labels
from posteriori.model import Labels
from posteriori.notes import Topic


class Located(NamedTuple):
    """The cells of the fitted rows and of `new` ones, and any known `errors` of the latter."""

    fitted: Cells
    new: Cells
    errors: FloatArray | None


@dataclass(frozen=True, eq=False)
class Timetable:
    """Places new rows among the fitted `rows` of a term.

    `outcomes` are the columns of the left side, and `errors` is the option `se=`.
    """

    term: CorrelationTerm
    rows: Rows
    outcomes: tuple[str, ...]
    errors: Tree | None

    @property
    def grouping(self) -> str:
        """The name by which `groups=` knows the term's groups."""
        return grouping_name(self.term.group)

    def located(self, new: Table | None) -> Located | None:
        """By default for the fitted rows. None if new ones do not tell their groups or times."""
        if new is None:
            cells = self.term.cells(self.rows)
            return Located(cells, cells, self._errors_of(self.rows))
        if not all(name in new for name in self.term.columns):
            return None
        count = new.rows or 1
        for name, missing in missing_rows(new.select(self.term.columns), count).items():
            raise DataError(
                f"{name!r} is missing in row {missing.argmax()} (counting from 0) of the new rows. "
                "Fill it in, or leave the column out to predict rows of no particular group."
            )
        rows = Rows(new.in_zones(settled_zones(self.rows.memory)), count, self.rows.memory)
        if self.term.time is None and (fitted := self._as_fitted(new)) is not None:
            return Located(self.term.cells(self.rows), fitted, self._errors_of(rows))
        cells, places = self.term.cells(self.rows, rows), np.arange(self.rows.count + count)
        return Located(cells.at(places[:-count]), cells.at(places[-count:]), self._errors_of(rows))

    def _as_fitted(self, new: Table) -> Cells | None:
        """Without times, new rows follow the fitted ones, unless they are those very rows.

        They are if they agree with the rows in their places, and have the table's length or all
        its columns. Where they have its length and its outcomes, the predictors may differ.
        """
        planned = self.term.planned(self.rows)
        shared = [name for name in planned.table.names if name in new]
        is_comparable = new.rows == planned.count or len(shared) == len(planned.table.names)
        if not (shared and is_comparable and new.rows):
            return None
        if new.rows == planned.count and all(name in new for name in self.outcomes):
            shared = [*self.outcomes, *self.term.columns]
        places = encode(new.row_numbers, planned.row_numbers)[1]
        fitted = planned.table.take(np.maximum(places, 0))
        are_equal = all(np.array_equal(new.labels(name), fitted.labels(name)) for name in shared)
        return self.term.cells(planned).at(places) if are_equal and places.min() >= 0 else None

    def _errors_of(self, rows: Rows) -> FloatArray | None:
        if self.errors is None or not all(name in rows.table for name in self.errors.columns):
            return None
        return rows.numbers(self.errors)


class CorrelatedRows(Correlated):
    """The rows of a formula, with the `timetable` that places new ones among them."""

    settings = ("structure", "timetable")

    timetable: Timetable


def correlation_term(parts: OutcomeParts) -> CorrelationTerm | None:
    """The outcome's term, once it is known to suit the options."""
    terms = parts.sides[LOCATION].called(CorrelationTerm)
    if not terms:
        return None
    term, *others = terms
    if others:
        raise ModelError(
            f"Residuals have one correlation, but the formula has {term.text} and "
            f"{others[0].text}. Use arma() for ar() with ma(), and (1 | g) in place of cosy()."
        )
    if parts.stated.given.keys() & WEIGHT_OPTIONS:
        raise ModelError(
            f"Weights count a row several times, but {term.text} has one row for each time of a "
            "group. For rows of unequal precision, write sigma ~ offset(-0.5 * log(w)) or give se=."
        )
    return term


def correlated(distribution: Distribution, parts: OutcomeParts) -> Distribution:
    """The joint distribution of the rows, each of which has this one."""
    term = correlation_term(parts)
    if term is None:
        return distribution
    if not parts.family.has_normal_noise:
        # Beside a continuous noise of its own, the data could hardly tell a latent one apart.
        is_discrete = parts.family.outcome != "numbers" or distribution.support.discrete
        if not is_discrete or _sderr(parts.response()).name not in parts.priors.builder.named:
            raise ModelError(
                f"{term.text} is not supported for the {parts.family.name} family, only for "
                "gaussian, lognormal, ordinal and those of counts and events. Transform the "
                "outcome, or write (1 | g) or rw(time)."
            )
        return distribution
    if type(distribution) not in (Normal, LogNormal):
        raise ModelError(
            f"{term.text} is not supported for a censored or truncated outcome of this family, "
            "whose rows have no residuals. Let the rows of a group share an effect, as in (1 | g)."
        )
    errors = parts.options.get("se")
    parts.note(
        f"Under {term.text}, sigma is the sd of a residual, and not of what is new in it."
        + (" The known errors are independent." if errors else ""),
        Topic.ESTIMATES,
    )
    return _joined(distribution, term, parts, errors)


def latent_residuals(parts: OutcomeParts) -> Operand:
    """What the term adds to the predictor of a family that has no Gaussian residuals of its own."""
    term = correlation_term(parts)
    if term is None or parts.family.has_normal_noise:
        return 0.0
    response, positions = parts.response(), np.arange(parts.rows.count)
    sd = parts.context(response, parts.scale.scale).declare_sd(_sderr(response))
    parts.note(
        f"{term.text} adds normal residuals with the sd sderr to the linear predictor. Expected "
        "values average over them.",
        Topic.ESTIMATES,
    )
    # New rows have labels that the fit has not seen, and so residuals of their own.
    labels = Labels(response.prefix + term.text, -1 - positions if parts.predicting else positions)
    prior = _joined(Normal(0.0, sd), term, parts, None)
    residuals = parts.priors.declare_hidden(f"{response.prefix}residuals", prior, labels)
    return with_labels(residuals, [None])


def latent_parameters(stated: StatedOutcome, side: RightSide) -> list[Parameter]:
    """The sd of the outcome's latent residuals, if it has any."""
    is_latent = side.called(CorrelationTerm) and not stated.family.has_normal_noise
    return [_sderr(Response(outcome=stated.label))] if is_latent else []


def _sderr(response: Response) -> Parameter:
    return Parameter("other", response, symbol="sderr")


def _joined(
    distribution: Distribution, term: CorrelationTerm, parts: OutcomeParts, errors: Tree | None
) -> Distribution:
    """Declare the term's coefficients, and correlate rows that each have this distribution."""
    rows, context = parts.rows, parts.context(parts.response(), parts.scale.scale)
    if parts.predicting:  # `predict` correlates new rows, by the timetable of the fitted ones
        for symbol in term.symbols_with_priors:
            parts.priors.find(Parameter("other", context.response, symbol=symbol))  # it is in use
        return distribution
    cells = term.distinct_cells(rows)
    structure, coefficients = term.correlation(context, cells)
    found = CorrelatedRows.unchecked(
        distribution=distribution,
        group=cells.group.astype(float),
        time=cells.time,
        coefficients=coefficients,
        shares=None if errors is None else np.sqrt(1 - (parts.errors / distribution.sd) ** 2),
        structure=structure,
        timetable=Timetable(term, rows, parts.stated.left.columns, errors),
    )
    _ = found.whitening  # which refuses groups that are too large
    return found
