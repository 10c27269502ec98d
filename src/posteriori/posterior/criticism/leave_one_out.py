"""Leave-one-out cross-validation from one fit.

Vehtari, Gelman and Gabry (2017), Statistics and Computing 27(5).
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from posteriori.diagnostics import ess_mean
from posteriori.diagnostics.pareto import left_out
from posteriori.errors import listed
from posteriori.inference.fit import Fit
from posteriori.inference.pipeline import solve
from posteriori.inference.solution import Solution, by_symbol
from posteriori.posterior.criticism.findings import require_count
from posteriori.posterior.criticism.leverage import blocks_given_other_rows
from posteriori.posterior.criticism.outcomes import row_numbers, uses_other_outcomes
from posteriori.posterior.criticism.pointwise import (
    LARGEST_ERROR,
    Points,
    count_of,
    observed,
    thinned,
)
from posteriori.posterior.criticism.scores import HeldFit, Score, announced
from posteriori.posterior.criticism.summed_out import is_affordable, log_ratios
from posteriori.posterior.prediction.one_outcome import as_scored
from posteriori.reductions.reduction import Values

# Draws at which effects are integrated out; each costs a quadrature for each row.
_INTEGRATED_DRAWS = 2000
# Scalars whose effective sample size stands for that of all
_JUDGED_SCALARS = 16
# Failing rows up to which each one's group effect is integrated out, a row at a time
_MOST_GROUPED_ROWS = 300
# Log densities this close have a tail of nothing but the quadrature's error.
_QUADRATURE_ERROR = 0.01
# Pareto k: importance sampling is unreliable from the first, and has no variance from the second.
_UNRELIABLE_K = 0.7
_DOUBTFUL_K = 0.5
# A row whose own effective number of parameters is this large sways the fit.
_INFLUENTIAL_P_LOO = 0.5
# What the report says of rows that plain weights did not serve, by their entry in the column "how"
_NOTES = {
    "integrated": "had their own effect integrated out",
    "grouped": "had their group's effect integrated out",
    "summed": "had the discrete or Gaussian unknowns summed out",
    "gaussian": "took the exact Gaussian form",
    "refit": "were left out of a new fit",
}


def loo(fit: Fit, *, var: str | None = None, refits: int = 5) -> Score:
    """How well each row is predicted from all the others, by Pareto-smoothed importance weights.

    Where plain weights fail, a row's effects are integrated out; if no more than `refits` rows
    still fail, each is left out of a new fit. `var` picks one of several observed variables.
    """
    fit.require_outcomes()
    fit.require_rows("loo()")
    require_count("refits", refits, 0)
    whole = fit
    fit, var = as_scored(fit, var)
    observations = observed(fit.model, var, "loo()")
    values = by_symbol(fit.model, fit.solution.draws())
    efficiency = relative_efficiency(fit.solution)
    variables = [
        _Estimates(Points(fit.model, observation), values, efficiency, fit.settings.threads)
        for observation in observations
    ]
    problems = [f"The fit itself is in doubt. {problem}" for problem in fit.problems[:1]]
    if sum(len(variable.failing) for variable in variables) <= refits:
        for variable in variables:
            variable.refit(fit)
    problems += [variable.problem(fit) for variable in variables if len(variable.failing)]

    columns = {
        name: np.concatenate([variable.columns[name][variable.scored] for variable in variables])
        for name in variables[0].columns
    }
    counts = {text: np.sum(columns["how"] == how) for how, text in _NOTES.items()}
    notes = [f"{count} of the rows {text}." for text, count in counts.items() if count]
    if uses_other_outcomes(fit.model, fit.table):
        notes.append("Outcomes also serve as predictors, and stay known there; see cv(ahead=1).")
    scored = {variable.points: variable.scored for variable in variables}
    score = Score("Leave-one-out", fit.table, scored, columns, problems, notes, held=HeldFit(whole))
    return announced(score)


def relative_efficiency(solution: Solution) -> float:
    """The effective share of the draws, which sets the length of the smoothed tail."""
    if solution.independent:
        return 1.0
    draws = solution.draws()
    judged = (draws[name] for name in draws if name not in solution.thinned)
    scalars = [x.reshape(*solution.shape, -1)[..., :_JUDGED_SCALARS] for x in judged]
    sizes = ess_mean(np.concatenate(scalars[:_JUDGED_SCALARS], axis=-1))
    sizes = sizes[np.isfinite(sizes)]
    return float(sizes.mean()) / math.prod(solution.shape) if sizes.size else 1.0


class _Estimates:
    """The estimates for one observed variable, each by the first way that passes."""

    def __init__(
        self, points: Points, values: Values, efficiency: float, threads: int | None
    ) -> None:
        self.points, self.efficiency = points, efficiency
        size, draws = points.term.size, count_of(values)
        self.scored = np.flatnonzero(points.weights)
        self.elpd, self.k, self.fitted = np.zeros(size), np.full(size, np.inf), np.zeros(size)
        self.passed, self.how = np.zeros(size, bool), np.full(size, "weights", object)
        own, few = points.own.covers, thinned(values, _INTEGRATED_DRAWS)
        if len(rows := self.scored[~own[self.scored]]):
            stream = points.stream(rows, values, threads)
            found = stream.map(
                lambda log_densities, place: self._smoothed(rows[place], log_densities), 3
            )
            self.fitted[rows] = found[2]
            self._keep(rows, found, draws, "weights")
        for block in points.blocks(np.flatnonzero(own), count_of(few)):
            log_densities = points.own.log_likelihood(block, few, seen=True)
            self.fitted[block] = self._weigh(block, log_densities, "integrated")
        if len(self.failing):
            self._mend(values)

    def _mend(self, values: Values) -> None:
        """Where some rows fail, others that sway the fit may have passed by chance."""
        self._try_gaussian_form(values)
        self._try_summing_out(values)
        self._try_integrating_groups(values)

    def _try_gaussian_form(self, values: Values) -> None:
        for block, log_densities in blocks_given_other_rows(self.points, self._doubtful, values):
            self._weigh(block, log_densities, "gaussian")

    def _try_summing_out(self, values: Values) -> None:
        points = self.points
        rows = self._doubtful if is_affordable(self._doubtful, points.model) else self.failing
        rows = rows[(points.unit_weights[rows] == 1) & (self.how[rows] != "gaussian")]
        if not is_affordable(rows, points.model):
            return
        log_densities = log_ratios(points.model, map(points.model_without, rows), values)
        if log_densities is not None:
            self._weigh(rows, log_densities, "summed")

    def _try_integrating_groups(self, values: Values) -> None:
        rows, few_draws = self.failing, thinned(values, _INTEGRATED_DRAWS)
        if len(rows) > _MOST_GROUPED_ROWS:
            return
        for row in rows[self.points.unit_weights[rows] == 1]:
            for log_densities in self.points.own.given_its_group(row, few_draws):
                self._weigh(np.array([row]), log_densities, "grouped")
                if self.passed[row]:
                    break

    @property
    def _doubtful(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            is_influential = (self.k > _DOUBTFUL_K) | (self.fitted - self.elpd > _INFLUENTIAL_P_LOO)
        return np.union1d(
            self.failing,
            np.flatnonzero(is_influential & (self.how == "weights") & (self.points.weights > 0)),
        )

    @property
    def failing(self) -> np.ndarray:
        return self.scored[~self.passed[self.scored]]

    @property
    def columns(self) -> dict[str, np.ndarray]:
        p_loo = self.fitted - self.elpd
        return {"elpd": self.elpd, "p_loo": p_loo, "pareto_k": self.k, "how": self.how}

    def _smoothed(self, block: np.ndarray, log_densities: np.ndarray) -> np.ndarray:
        """Rows of elpd, Pareto k and the fitted log density. A counted row loses one count."""
        return left_out(log_densities, self.points.unit_weights[block], self.efficiency)

    def _weigh(self, block: np.ndarray, log_densities: np.ndarray, how: str) -> np.ndarray:
        """Use log densities shaped (draw, row). Gives the rows' log densities in the fit."""
        with np.errstate(invalid="ignore"):
            is_constant = np.ptp(log_densities, axis=0) < _QUADRATURE_ERROR
        found = self._smoothed(block, log_densities.T)
        found[1, is_constant] = 0
        self._keep(block, found, len(log_densities), how)
        return found[2]

    def _keep(self, block: np.ndarray, estimates: np.ndarray, draws: int, how: str) -> None:
        """Keep these estimates where they pass or improve."""
        elpd, k = estimates[0], np.where(np.isfinite(estimates[0]), estimates[1], np.inf)
        # With few draws the limit is lower: 1 - 1 / log10(draws).
        limit = min(_UNRELIABLE_K, 1 - 1 / math.log10(max(draws, 11)))
        better = (k < limit) | (k <= self.k[block])
        at = block[better]
        self.elpd[at], self.k[at], self.how[at] = elpd[better], k[better], how
        self.passed[at] = k[better] < limit

    def refit(self, fit: Fit) -> None:
        """Leave each failing row out of a fit of its own."""
        points = self.points
        for row in self.failing:
            model = points.model_without(row)
            try:
                solution = solve(model, replace(fit.settings, progress=False))
            except ValueError:  # as when the other rows leave a flat prior improper
                continue
            elpd, error = points.log_predictive(np.array([row]), by_symbol(model, solution.draws()))
            if not solution.problems and error[0] < LARGEST_ERROR:
                self.elpd[row], self.k[row] = elpd[0], 0.0
                self.how[row], self.passed[row] = "refit", True

    def problem(self, fit: Fit) -> str:
        failing = self.failing
        rows = row_numbers(self.points, fit.table)[failing[np.argsort(-self.k[failing])]]
        return (
            f"The estimate for {self.points.observation.name!r} is unreliable in {len(failing)} of "
            f"{len(self.scored)} rows (Pareto k up to {self.k[failing].max():.2f}), which sway the "
            f"fit too much: {listed(map(str, rows))}, counting from 0. Use cv(), raise refits= to "
            "leave each out in turn, or give the outcome heavier tails."
        )
