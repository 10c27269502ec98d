"""The coefficients of a model with a log or a logit link, as ratios."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from posteriori.distributions import REAL
from posteriori.errors import ModelError
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.posterior.marginals import algebra
from posteriori.posterior.marginals.display import as_frame
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.marginals.quantity import statistics_of
from posteriori.posterior.prediction.answers import scales
from posteriori.posterior.prediction.one_outcome import each_outcome
from posteriori.posterior.prediction.parameters import parameter

if TYPE_CHECKING:
    import pandas as pd

    from posteriori.formula import FormulaRecipe

_BY_LINK = {"logit": "odds ratio", "cloglog": "hazard ratio", "log": "ratio of means"}


def ratio_table(fit: Fit, level: float) -> pd.DataFrame:
    """The summary of exp(coefficient) in each draw. The columns' name says which ratios they are.

    Sds, cutpoints and group effects are left out, since they are no logarithms of ratios.
    """
    if len(fits := each_outcome(fit)) > 1:
        return _of_several(fits, level)
    (fit,), formula = fits, formula_of(fits[0].model)
    if formula is None:
        title, base, names = "exp", math.e, _unbounded_names(fit)
    else:
        title, base = kind_of_ratio(fit, formula)
        names = [
            name
            for name in fit.model.recorded
            if (about := formula.outline.parameters.get(name)) is not None
            and about.kind in ("intercept", "coefficient")
            and about.response.family_parameter is None
        ]
    if not names:
        raise ModelError("The model has no coefficient to take the exp of.")
    logs = [parameter(fit, name) for name in names]
    powers = [log if base == math.e else log * math.log(base) for log in logs]
    ratios = [algebra.applied(Marginal, np.exp, (power,)) for power in powers]
    rows = [name for log in logs for name in log.scalar_names()]
    return as_frame(rows, statistics_of(ratios, level)).rename_axis(columns=title)


def _of_several(fits: list[Fit], level: float) -> pd.DataFrame:
    """The ratios of those outcomes that have any."""
    import pandas as pd

    tables, refusals = [], []
    for fit in fits:
        try:
            tables.append(ratio_table(fit, level))
        except ModelError as error:
            refusals.append(error)
    if not tables:
        raise refusals[0]
    kinds = dict.fromkeys(str(table.columns.name) for table in tables)
    return pd.concat(tables).rename_axis(columns="; ".join(kinds))


def kind_of_ratio(fit: Fit, formula: FormulaRecipe) -> tuple[str, float]:
    """What the ratios are called, and the base of the coefficients' logarithms."""
    stated, observed = formula.statement.main, fit.model.observations[0]
    family, logarithm = stated.family, scales.scale_of(fit, observed, None).logarithm
    truncation = " before truncation" if stated.is_truncated else ""
    if logarithm and family.is_additive:
        centres = "geometric means" if family.quantile is None else f"{family.quantile:g} quantiles"
        return f"ratio of {centres} of {logarithm.of}{truncation}", logarithm.base
    title = family.ratio or _BY_LINK.get(family.link)
    if title is None or (family.outcome == "ordered" and family.link != "logit"):
        raise ModelError(
            f"With the {family.link} link, the exp of a coefficient is no ratio. For a ratio of "
            "means, use effect(column, ratio=True)."
        )
    if family.outcome == "ordered":
        title += f" of a higher {observed.name}"
    if family.outcome == "classes":
        title += f" against {observed.name} = {formula.classes[0]!r}"
    if family.outcome == "events" and family.ratio_is_of_part:
        title += " in the binomial part"
    title += truncation
    return title if formula.event is None else f"{title} of {formula.event}", math.e


def _unbounded_names(fit: Fit) -> list[str]:
    """What a function reports, but for unknowns such as an sd, which cannot be logarithms."""
    bounded = {x.name for x in fit.model.unknowns if x.prior.support is not REAL}
    return [name for name in fit.model.recorded if name not in bounded]
