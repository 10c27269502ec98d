"""A whole fit at a glance: its summary table, its printed form, and what was done."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from posteriori.errors import printable
from posteriori.inference.checks.priors.conflicts import remarks_on
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of, joint_formula_of
from posteriori.notes import Topic, notes_about
from posteriori.posterior.marginals.display import as_frame, format_table, table_cells
from posteriori.posterior.marginals.quantity import statistics_of
from posteriori.posterior.prediction.parameters import parameters

if TYPE_CHECKING:
    import pandas as pd

    from posteriori.formula import JointRecipe

_RELABELLED = "The mixture's components can trade places, so the draws are relabelled to one order."
_IN_ALL_ORDERS = (
    "These rows cannot tell the mixture's components apart, though others could, so each "
    "component's figures cover all orders."
)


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
        "Remarks": remarks_on(fit),
        "Problems": fit.problems,
    }
    return "\n".join(
        "\n  ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines
    )


def as_text(fit: Fit) -> str:
    """The verdict and any problems, the model, the estimates, and any remarks."""
    header = [_heading(fit), *fit.problems, *description(fit), *data_warnings(fit)]
    table = format_table(parameters(fit))
    return "\n".join([*map(printable, header), table, *map(printable, remarks_on(fit))])


def as_html(fit: Fit) -> str:
    """The same for a notebook, which styles the table."""
    from posteriori.plots.page import notebook_cell, tag
    from posteriori.plots.palette import ALARM

    heading = tag("strong", _heading(fit), style="" if fit.ok else f"color:{ALARM}")
    about = [*fit.problems, *remarks_on(fit), *description(fit), *data_warnings(fit)]
    return notebook_cell([heading, *map(printable, about)], table_cells(parameters(fit)))


def dropped_rows(fit: Fit) -> list[str]:
    """The model's notes on rows that it did not use."""
    return notes_about(fit.model.notes, Topic.DROPPED_ROWS)


def data_warnings(fit: Fit) -> list[str]:
    """The notes that a reader must see before any estimate: dropped rows, and similar labels."""
    return notes_about(fit.model.notes, Topic.DROPPED_ROWS, Topic.SIMILAR_LABELS)


def rows_used(fit: Fit) -> str:
    """Such as "32 rows that count as 2,201"; nothing if there are none."""
    tally = fit.tally
    if not tally.rows:
        return ""
    rows = f"{tally.rows:,} row{'' if tally.rows == 1 else 's'}"
    if math.isclose(tally.count, tally.rows):
        return rows
    count = f"{tally.count:,.0f}" if tally.count >= 100 else f"{tally.count:.3g}"
    return f"{rows} that {'counts' if tally.rows == 1 else 'count'} as {count}"


def description(fit: Fit) -> list[str]:
    """A line on the family, the link and the file, and one on the event of a binary outcome."""
    formula, sentences = formula_of(fit.model), []
    joint = joint_formula_of(fit.model)
    if joint is not None and joint.about is None:
        return _of_several(joint, fit)
    if formula is not None:
        sentences.append(f"Family {formula.statement.family}, {formula.statement.link} link.")
    if any(fit.files):
        sources = [name or "memory" for name in fit.files]
        sentences.append(f"Data from {' and '.join(sources)}.")
    lines = [" ".join(sentences)] if sentences else []
    lines += notes_about(fit.model.notes, Topic.READING)
    if fit.solution.copies > 1 and fit.ok:
        lines.append(_RELABELLED if fit.solution.is_in_one_order else _IN_ALL_ORDERS)
    if formula is None or formula.event is None:
        return lines
    if formula.statement.left.is_call("cbind"):
        return [*lines, f"The events are those that {formula.event} counts."]
    return [*lines, *notes_about(fit.model.notes, Topic.EVENT)]


def _of_several(formula: JointRecipe, fit: Fit) -> list[str]:
    """Each outcome's family, and then the lines that are about the whole fit."""
    members = sorted(formula.members, key=lambda member: member.is_predictor)
    statements = [(member.name, member.statement) for member in members]
    families = "; ".join(f"{name} is {x.family}, {x.link} link" for name, x in statements)
    errors = " Their errors are correlated." if formula.is_correlated else ""
    plain = replace(fit, model=replace(fit.model, recipe=None))
    return [f"{families}.{errors}", *description(plain), *notes_about(fit.model.notes, Topic.EVENT)]


def _heading(fit: Fit) -> str:
    method = fit.solution.method
    verdict = "passed its checks" if fit.ok else "FAILED its checks"
    how = "exact" if method == "exact" and fit.ok else f"by {method}, {verdict}"
    rows = rows_used(fit)
    return f"Posterior from {rows} ({how})" if rows else f"Posterior ({how})"
