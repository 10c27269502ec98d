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
from posteriori.posterior.criticism.leverage import given_other_rows
from posteriori.posterior.criticism.outcomes import row_numbers, uses_other_outcomes
from posteriori.posterior.criticism.pointwise import (
    LARGEST_ERROR,
    Points,
    count_of,
    observed,
    thinned,
)
from posteriori.posterior.criticism.scores import Score, announced
from posteriori.posterior.criticism.summed_out import is_affordable, log_ratios
from posteriori.reductions.reduction import Values

_INTEGRATED_DRAWS, _JUDGED_SCALARS, _MOST_NUMBERS = 2000, 16, 1 << 23
_MOST_GROUPED = 300
_QUADRATURE_ERROR = 0.01  # log densities this close have a tail of nothing but that error
_NOTES = {
    "integrated": "had their own effect integrated out",
    "grouped": "had their group's effect integrated out",
    "summed": "had the discrete or Gaussian unknowns summed out",
    "gaussian": "took the exact Gaussian form",
    "refit": "were left out of a new fit",
}


def loo(post: Fit, *, var: str | None = None, refits: int = 5) -> Score:
    """How well each row is predicted from all the others, by Pareto-smoothed importance weights.

    Where plain weights fail, a row's effects are integrated out; if no more than `refits` rows
    still fail, each is left out of a new fit. `var` picks one of several observed variables.
    """
    post.require_outcomes()
    post.require_rows("loo()")
    require_count("refits", refits, 0)
    observations = observed(post.model, var, "loo()")
    values = by_symbol(post.model, post.solution.draws())
    efficiency = relative_efficiency(post.solution)
    parts = [
        _Estimates(Points(post.model, each), values, efficiency, post.settings.threads)
        for each in observations
    ]
    problems = [f"The fit itself is in doubt. {each}" for each in post.problems[:1]]
    if sum(len(each.failing) for each in parts) <= refits:
        for each in parts:
            each.refit(post)
    problems += [each.problem(post) for each in parts if len(each.failing)]

    columns = {
        name: np.concatenate([each.columns[name][each.scored] for each in parts])
        for name in parts[0].columns
    }
    counts = {text: np.sum(columns["how"] == how) for how, text in _NOTES.items()}
    notes = [f"{count} of the rows {text}." for text, count in counts.items() if count]
    if uses_other_outcomes(post.model, post.table):
        notes.append("Outcomes also serve as predictors, and stay known there; see cv(ahead=1).")
    scored = {each.points: each.scored for each in parts}
    return announced(Score("Leave-one-out", post.table, scored, columns, problems, notes))


def relative_efficiency(solution: Solution) -> float:
    """The effective share of the draws, which sets the length of the smoothed tail."""
    if solution.independent:
        return 1.0
    scalars = [
        x.reshape(*solution.shape, -1)[..., :_JUDGED_SCALARS] for x in solution.draws().values()
    ]
    sizes = ess_mean(np.concatenate(scalars[:_JUDGED_SCALARS], axis=-1))
    sizes = sizes[np.isfinite(sizes)]
    return float(sizes.mean()) / math.prod(solution.shape) if sizes.size else 1.0


class _Estimates:
    """The figures for one observed variable, each by the first way that passes."""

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
            found = stream.map(lambda logs, place: self._figures(rows[place], logs), 3)
            self.fitted[rows] = found[2]
            self._keep(rows, found, draws, "weights")
        for block in points.blocks(np.flatnonzero(own), count_of(few)):
            logs = points.own.log_likelihood(block, few, seen=True)
            self.fitted[block] = self._weigh(block, logs, "integrated")
        if len(self.failing):
            self._mend(values)

    def _mend(self, values: Values) -> None:
        """Where some rows fail, others that sway the fit may have passed by chance."""
        points = self.points
        rows, step = self._doubtful, max(1, _MOST_NUMBERS // count_of(values))
        for block in (rows[first : first + step] for first in range(0, len(rows), step)):
            if (exact := given_other_rows(points, block, values)) is None:
                break
            self._weigh(block, exact, "gaussian")
        rows = self._doubtful if is_affordable(self._doubtful, points.model) else self.failing
        rows = rows[(points.weights[rows] >= 1) & (self.how[rows] != "gaussian")]
        if is_affordable(rows, points.model):
            summed = log_ratios(points.model, map(points.model_without, rows), values)
            if summed is not None:
                self._weigh(rows, summed, "summed")
        rows, few = self.failing, thinned(values, _INTEGRATED_DRAWS)
        for row in rows[points.weights[rows] >= 1] if len(rows) <= _MOST_GROUPED else ():
            for logs in points.own.given_its_group(row, few):
                self._weigh(np.array([row]), logs, "grouped")
                if self.passed[row]:
                    break

    @property
    def _doubtful(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            sways = (self.k > 0.5) | (self.fitted - self.elpd > 0.5)
        return np.union1d(
            self.failing,
            np.flatnonzero(sways & (self.how == "weights") & (self.points.weights > 0)),
        )

    @property
    def failing(self) -> np.ndarray:
        return self.scored[~self.passed[self.scored]]

    @property
    def columns(self) -> dict[str, np.ndarray]:
        p_loo = self.fitted - self.elpd
        return {"elpd": self.elpd, "p_loo": p_loo, "pareto_k": self.k, "how": self.how}

    def _figures(self, block: np.ndarray, logs: np.ndarray) -> np.ndarray:
        """A counted row loses one count."""
        return left_out(logs, np.minimum(self.points.weights[block], 1), self.efficiency)

    def _weigh(self, block: np.ndarray, logs: np.ndarray, how: str) -> np.ndarray:
        """Use log densities shaped (draw, row). Gives the rows' log densities in the fit."""
        with np.errstate(invalid="ignore"):
            is_level = np.ptp(logs, axis=0) < _QUADRATURE_ERROR
        found = self._figures(block, logs.T)
        found[1, is_level] = 0
        self._keep(block, found, len(logs), how)
        return found[2]

    def _keep(self, block: np.ndarray, figures: np.ndarray, draws: int, how: str) -> None:
        """Keep these estimates where they pass or improve."""
        elpd, k = figures[0], np.where(np.isfinite(figures[0]), figures[1], np.inf)
        limit = min(0.7, 1 - 1 / math.log10(max(draws, 11)))
        better = (k < limit) | (k <= self.k[block])
        at = block[better]
        self.elpd[at], self.k[at], self.how[at] = elpd[better], k[better], how
        self.passed[at] = k[better] < limit

    def refit(self, post: Fit) -> None:
        """Leave each failing row out of a fit of its own."""
        points = self.points
        for row in self.failing:
            model = points.model_without(row)
            try:
                solution = solve(model, replace(post.settings, progress=False))
            except ValueError:  # as when the other rows leave a flat prior improper
                continue
            elpd, error = points.log_predictive(np.array([row]), by_symbol(model, solution.draws()))
            if not solution.problems and error[0] < LARGEST_ERROR:
                self.elpd[row], self.k[row] = elpd[0], 0.0
                self.how[row], self.passed[row] = "refit", True

    def problem(self, post: Fit) -> str:
        failing = self.failing
        rows = row_numbers(self.points, post.table)[failing[np.argsort(-self.k[failing])]]
        return (
            f"The estimate for {self.points.observation.name!r} is unreliable in {len(failing)} of "
            f"{len(self.scored)} rows (Pareto k up to {self.k[failing].max():.2f}), which sway the "
            f"fit too much: {listed(map(str, rows))}, counting from 0. Use cv(), raise refits= to "
            "leave each out in turn, or give the outcome heavier tails."
        )
