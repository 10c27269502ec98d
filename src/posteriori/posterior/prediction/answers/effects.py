"""Contrasts of marginal means: how the expected outcome changes if one column alone changes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from posteriori.errors import ModelError
from posteriori.graph import Node
from posteriori.inference.fit import Fit
from posteriori.model import Labels
from posteriori.posterior.marginals.algebra import traced
from posteriori.posterior.marginals.contrasts import contrasts
from posteriori.posterior.marginals.marginal import Marginal
from posteriori.posterior.prediction.answers import columns
from posteriori.posterior.prediction.answers.estimability import Estimability
from posteriori.posterior.prediction.answers.means import answer, checked_values, each_scenario
from posteriori.posterior.prediction.answers.question import Question
from posteriori.posterior.prediction.answers.series import scenarios_for
from posteriori.posterior.prediction.answers.slopes import below_and_above
from posteriori.posterior.prediction.one_outcome import about


def effect(
    fit: Fit,
    name: str,
    values: Iterable[object] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    data: object = None,
    weights: str | ArrayLike | None = None,
    balanced: bool = False,
    ratio: bool = False,
    var: str | None = None,
    groups: str | Mapping[str, str] | None = None,
) -> Marginal:
    """The average contrast or slope of the column `name`; `Posterior.effect` has the options."""
    fit, var = about(fit, var)
    compared = _compared_values(fit, name, values, data, ratio)
    question = Question(name, by, data, weights, balanced, var, groups)
    scenarios = scenarios_for(fit, question, None if compared is None else compared[0])
    estimability = Estimability(scenarios)
    if compared is None:
        scale, names = scenarios.scale.after("slope", per=name), ["slope"]
        averages = below_and_above(scenarios, estimability)
    else:
        scale = scenarios.scale.after("ratio" if ratio else "difference")
        names = [f"{value} {'/' if ratio else '-'} {compared[0]}" for value in compared[1:]]
        averages = list(map(scenarios.average, each_scenario(scenarios, compared, estimability)))
    log_base = scenarios.scale.log_base

    def against_the_first(means: Node) -> Node:
        return contrasts(means, 1, [0] * len(names), range(1, len(averages)), ratio, log_base)

    table = traced(Marginal, name, against_the_first, [scenarios.stacked(averages)])
    undetermined = estimability.of_contrasts(are_differences=not ratio or log_base is not None)
    if len(names) == 1:
        return answer(f"{name}: {names[0]}", table, scenarios, scale, None, undetermined)
    labels = Labels(name, np.array(names, object))
    return answer(name, table, scenarios, scale, labels, undetermined)


def _compared_values(
    fit: Fit, name: str, values: Iterable[object] | None, data: object, ratio: bool
) -> list[object] | None:
    """The values to compare, the reference first; None for a column that has a slope."""
    columns.require_predictor(fit, name)
    compared = columns.levels_of(fit, name, data) if values is None else values
    if compared is not None:
        return checked_values(name, compared, fewest=2)
    columns.require_plain(fit, name)
    if ratio:
        raise ModelError(f"A ratio needs two values of {name!r} to compare, as in values=[0, 1].")
    return None
