"""`Score`: how well a model predicts rows that it has not seen."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from posteriori.data import Table
from posteriori.errors import ModelError, UnreliableWarning, printable
from posteriori.inference.fit import Fit
from posteriori.posterior.criticism.findings import as_lines
from posteriori.posterior.criticism.outcomes import row_numbers
from posteriori.posterior.criticism.pointwise import Points

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class HeldFit:
    """The fit behind a score, for predictions by stacking. A pickle leaves it out."""

    fit: Fit | None = None

    def require(self) -> Fit:
        if self.fit is None:
            raise ModelError("A pickled score or comparison has no fits. Compare the fits again.")
        return self.fit

    def __reduce__(self) -> tuple[type[HeldFit], tuple[()]]:
        return HeldFit, ()


@dataclass(frozen=True, eq=False, repr=False)
class Score:
    """The expected log predictive density, `elpd`, with its standard error; higher is better.

    `scored` has the positions that were predicted in each observed variable, and `columns` a
    value for each. Points in one of the `clusters` count as one in the standard error.
    """

    title: str
    table: Table
    scored: Mapping[Points, np.ndarray]
    columns: Mapping[str, np.ndarray]
    problems: Sequence[str] = ()
    notes: Sequence[str] = ()
    clusters: np.ndarray | None = None
    held: HeldFit = HeldFit()

    @property
    def ok(self) -> bool:
        """Whether the estimate can be trusted."""
        return not self.problems

    @property
    def pointwise(self) -> np.ndarray:
        """The log predictive density of each row."""
        return self.columns["elpd"]

    @property
    def weights(self) -> np.ndarray:
        """How often each row counts."""
        return np.concatenate([points.weights[at] for points, at in self.scored.items()])

    @property
    def elpd(self) -> float:
        """The sum over rows of the log predictive density."""
        return float(self.weights @ self.pointwise)

    @property
    def se(self) -> float:
        """The standard error of `elpd`."""
        return self.error_of(self.pointwise)

    @property
    def pareto_k(self) -> np.ndarray:
        """For each row, the tail shape of its importance weights; 0 where none were used."""
        return self.columns.get("pareto_k", np.zeros(len(self.pointwise)))

    @property
    def p_loo(self) -> float:
        """The effective number of parameters; NaN for `cv`."""
        return float(self.weights @ self.columns["p_loo"]) if "p_loo" in self.columns else np.nan

    @np.errstate(invalid="ignore")
    def error_of(self, values: np.ndarray) -> float:
        """The standard error of the sum of a value per row."""
        weights = self.weights
        deviations = values - weights @ values / weights.sum()
        if self.clusters is None:
            # A count is that many rows, whose errors are apart. A sampling weight scales one error.
            are_sampled = any(points.are_sampled for points in self.scored)
            return float(np.sqrt((weights**2 if are_sampled else weights) @ deviations**2))
        sums = np.bincount(np.unique(self.clusters, return_inverse=True)[1], weights * deviations)
        return float(np.sqrt(len(sums) * sums.var(ddof=1))) if len(sums) > 1 else np.nan

    def to_frame(self) -> pd.DataFrame:
        """A row per predicted value, with its variable and its row in the data."""
        import pandas as pd

        names = [points.observation.name for points in self.scored]
        rows = [row_numbers(points, self.table)[at] for points, at in self.scored.items()]
        where = {"variable": np.repeat(names, list(map(len, rows))), "row": np.concatenate(rows)}
        return pd.DataFrame({**where, **self.columns})

    def __repr__(self) -> str:
        estimate = f"elpd {self.elpd:.1f} ± {self.se:.1f} over {len(self.pointwise)} rows"
        if "p_loo" in self.columns:
            estimate += f", with {self.p_loo:z.1f} effective parameters"
        return as_lines([self.title, estimate, *self.notes, *self.problems])

    def _repr_html_(self) -> str:
        from posteriori.plots.page import notebook_cell

        cells = {"rows": f"{len(self.pointwise):,}", "elpd": f"{self.elpd:.1f}"}
        cells["standard error"] = f"{self.se:.1f}"
        if "p_loo" in self.columns:
            cells["effective parameters"] = f"{self.p_loo:z.1f}"
        sentences = map(printable, [*self.problems, *self.notes])
        return notebook_cell([printable(self.title)], [[*cells], [*cells.values()]], sentences)


def announced(score: Score) -> Score:
    """The score, with a warning if it has problems."""
    if not score.ok:
        warnings.warn("\n".join(score.problems), UnreliableWarning, stacklevel=3)
    return score
