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
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.outcomes.parts import OutcomeParts
from posteriori.formula.outcomes.stated import LOCATION
from posteriori.formula.terms.correlations import CorrelationTerm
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
    if parts.stated.given.keys() & {"weights", "sampling_weights"}:
        raise ModelError(
            f"Weights count a row several times, but {term.text} has one row for each time of a "
            "group. For rows of unequal precision, write sigma ~ offset(-0.5 * log(w)) or give se=."
        )
    return term


def correlated(distribution: Distribution, parts: OutcomeParts) -> Distribution:
    """The joint distribution of the rows, each of which has this one."""
    term = correlation_term(parts)
    if term is None or parts.predicting:  # `predict` correlates new rows, by the timetable
        return distribution
    if parts.family.name not in ("gaussian", "lognormal"):
        raise ModelError(
            f"{term.text} is not supported for the {parts.family.name} family, only for gaussian "
            "and lognormal. Let the rows of a group share an effect, as in (1 | g)."
        )
    if type(distribution) not in (Normal, LogNormal):
        raise ModelError(
            f"{term.text} is not supported for a censored or truncated outcome, whose rows have no "
            "residuals. Let the rows of a group share an effect, as in (1 | g)."
        )
    rows, errors = parts.rows, parts.options.get("se")
    cells = term.distinct_cells(rows)
    context = parts.context(parts.response(), parts.scale.scale)
    structure, coefficients = term.correlation(context, cells)
    shares = None if errors is None else np.sqrt(1 - (parts.errors / distribution.sd) ** 2)
    parts.note(
        f"Under {term.text}, sigma is the sd of a residual, and not of what is new in it."
        + (" The known errors are independent." if errors else ""),
        Topic.ESTIMATES,
    )
    found = CorrelatedRows.unchecked(
        distribution=distribution,
        group=cells.group.astype(float),
        time=cells.time,
        coefficients=coefficients,
        shares=shares,
        structure=structure,
        timetable=Timetable(term, rows, parts.stated.left.columns, errors),
    )
    _ = found.whitening  # which refuses groups that are too large
    return found
