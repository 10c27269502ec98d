"""Which averages the data determine. With an empty cell or tied columns, some only a prior does.

The fitted design X then has directions v with X v = 0, along which the posterior is the prior. A
row x leans on them unless x·v = 0. Where the outcome is linear, only a sum or a contrast needs to.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.errors import ModelError
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.posterior.marginals.meaning import Mark
from posteriori.posterior.prediction.answers.scenarios import Scenario, Scenarios

if TYPE_CHECKING:
    from posteriori.formula import FormulaRecipe

# A singular value of the scaled design below this share of the largest is rounding error.
_NEGLIGIBLE = 1e-9
# In sds of the design's columns: a lean this small is rounding error.
_LEAST_LEAN = 1e-7
# If no eigenvalue of the scaled X'X is below this share of the largest, X plainly has full rank.
_PLAINLY_POSITIVE = 1e-9


class NotDetermined(ModelError):
    """The data determine no part of an answer."""


class Undetermined(NamedTuple):
    """How an answer is marked. `blank` has, for each subgroup and value, whether it is NaN."""

    mark: Mark
    blank: BoolArray | None = None


class _Directions(NamedTuple):
    """The columns v with X v = 0. The first `of_defaults` involve default priors alone."""

    vectors: FloatArray
    of_defaults: int = 0


_FULL_RANK = _Directions(np.zeros((0, 0)))
_DIRECTIONS: WeakKeyDictionary[Fit, _Directions] = WeakKeyDictionary()


class Estimability:
    """Collects how far each scenario's subgroups lean on directions that no fitted row has."""

    def __init__(self, scenarios: Scenarios, may_be_linear: bool = True) -> None:
        fit = scenarios.fit
        self._scenarios = scenarios
        self._formula = formula = formula_of(fit.model)
        self._leans: list[FloatArray] = []
        self._directions = _FULL_RANK
        self._otherwise: Undetermined | None = None
        if formula is None or not fit.rows:
            return
        self._is_linear = may_be_linear and formula.statement.main.expects_its_predictor
        if fit.missing_rows is None:
            if fit not in _DIRECTIONS:
                _DIRECTIONS[fit] = _directions_of(fit, formula)
            self._directions = _DIRECTIONS[fit]
        elif formula.outline.has_tied_columns:
            self._otherwise = Undetermined("unchecked")

    def add(self, scenario: Scenario, scale: FloatArray | float = 1.0) -> None:
        """Note the next scenario. For a slope, `scale` is the inverse of each row's step."""
        if self._directions.vectors.size and self._formula is not None:
            leans = self._formula.design_of(scenario.table).matrix @ self._directions.vectors
            rows = self._scenarios.rows
            terms = leans if self._is_linear else np.abs(leans)
            weights = rows.shares() * (scale if self._is_linear else 1.0)
            sums = [np.bincount(rows.subgroup, weights * column) for column in terms.T]
            self._leans.append(np.stack(sums, 1))

    def of_means(self) -> Undetermined | None:
        """What is undetermined among the scenarios' averages; None if the design has full rank."""
        return self._judged(np.stack(self._leans, 1)) if self._leans else self._otherwise

    def of_contrasts(self, are_differences: bool) -> Undetermined | None:
        """The same for each later scenario against the first."""
        if not self._leans:
            return self._otherwise
        leans = np.stack(self._leans, 1)
        if self._is_linear and are_differences:
            return self._judged(leans[:, 1:] - leans[:, :1])
        return self._judged(np.abs(leans[:, 1:]) + np.abs(leans[:, :1]))

    def _judged(self, leans: FloatArray) -> Undetermined | None:
        leaning = np.abs(leans) > _LEAST_LEAN
        on_defaults = np.asarray(leaning[..., : self._directions.of_defaults].any(-1))
        if on_defaults.all():
            raise NotDetermined(
                "The data do not determine this answer: it needs cells that have no fitted rows, "
                "or terms that follow from each other, so a default prior would decide it. Ask "
                "within subgroups with by=, give rows of the filled cells as data=, fit fewer "
                "terms, or state priors for the coefficients."
            )
        if on_defaults.any():
            return Undetermined("blank", on_defaults)
        return Undetermined("prior") if leaning.any() else None


def _directions_of(fit: Fit, formula: FormulaRecipe) -> _Directions:
    assert formula.fitted is not None
    columns, matrix, _ = formula.design_of(formula.fitted)
    weights = fit.model.observations[0].weights
    if weights is not None and not weights.all():
        matrix = matrix[weights > 0]
    if not columns:
        return _FULL_RANK
    products = matrix.T @ matrix / len(matrix)
    spreads = np.where(products.diagonal() > 0, np.sqrt(products.diagonal()), 1.0)
    eigenvalues = np.linalg.eigvalsh(products / np.outer(spreads, spreads))
    if eigenvalues[0] > _PLAINLY_POSITIVE * eigenvalues[-1]:
        return _FULL_RANK
    triangle = np.asarray(np.linalg.qr(matrix / spreads, mode="r"))
    is_default = ~np.array(formula.has_stated_prior(columns))
    of_defaults, of_all = (_null_space(triangle, x) for x in (is_default, is_default | True))
    return _Directions(np.hstack([of_defaults, of_all]) / spreads[:, None], of_defaults.shape[1])


def _null_space(matrix: FloatArray, chosen: BoolArray) -> FloatArray:
    """Orthonormal directions v with matrix @ v = 0, which are 0 outside the chosen columns."""
    if not chosen.any():
        return np.zeros((len(chosen), 0))
    _, singular, directions = np.linalg.svd(matrix[:, chosen])
    rank = np.count_nonzero(singular > _NEGLIGIBLE * singular[0])
    basis = np.zeros((len(chosen), len(directions) - rank))
    basis[chosen] = directions[rank:].T
    return basis
