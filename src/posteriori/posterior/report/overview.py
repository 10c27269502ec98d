"""A whole fit at a glance: its summary table, its printed form, and what was done."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from posteriori.inference.fit import Fit
from posteriori.posterior.marginals.display import as_frame, format_table, printable, table_cells
from posteriori.posterior.marginals.quantity import statistics_of
from posteriori.posterior.prediction.parameters import parameters

if TYPE_CHECKING:
    import pandas as pd

_DROPPED = re.compile(r"Dropped for missing values|rows, which were left out|holds totals and was")


def summary(fit: Fit, level: float) -> pd.DataFrame:
    """A row per scalar: mean, sd, median, the ends of an interval, and diagnostics."""
    marginals = parameters(fit)
    names = [name for marginal in marginals for name in marginal.scalar_names()]
    return as_frame(names, statistics_of(marginals, level))


def explain(fit: Fit) -> str:
    """The priors, what was done with the data, and each step of the fit."""
    sections = {
        "Priors": [f"{name} ~ {prior!r}" for name, prior in fit.model.priors.items()],
        "Model and data": fit.model.notes,
        "Steps": fit.solution.steps,
        "Problems": fit.problems,
    }
    return "\n".join(
        "\n  ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines
    )


def as_text(fit: Fit) -> str:
    """The verdict, the estimates and any problems."""
    notes = [*dropped_rows(fit), *fit.problems]
    return "\n".join([_heading(fit), format_table(parameters(fit)), *map(printable, notes)])


def as_html(fit: Fit) -> str:
    """The same for a notebook, which styles the table."""
    from posteriori.plots.page import table, tag

    heading = tag("strong", _heading(fit), style="" if fit.ok else "color:#c62828")
    notes = [tag("p", note) for note in [*fit.problems, *dropped_rows(fit)]]
    return str(tag("div", tag("p", heading), *notes, table(table_cells(parameters(fit)))))


def dropped_rows(fit: Fit) -> list[str]:
    """The model's notes on rows that it did not use."""
    return [note for note in fit.model.notes if _DROPPED.search(note)]


def _heading(fit: Fit) -> str:
    method = fit.solution.method
    verdict = "passed its checks" if fit.ok else "FAILED its checks"
    how = "exact" if method == "exact" else f"by {method}, {verdict}"
    rows = f" from {fit.rows} row{'' if fit.rows == 1 else 's'}" if fit.rows else ""
    return f"Posterior{rows} ({how})"
