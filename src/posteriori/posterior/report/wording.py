"""A posterior in plain sentences."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from posteriori.errors import ModelError
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.posterior.marginals.display import format_number
from posteriori.posterior.prediction.parameters import parameter
from posteriori.posterior.prediction.questions import prob
from posteriori.posterior.report.overview import dropped_rows, rows_used

if TYPE_CHECKING:
    from posteriori.formula import FormulaRecipe, Parameter


def title_of(fit: Fit) -> str:
    """A heading that names the outcome."""
    names = _outcomes(fit)
    return f"A model of {', '.join(names[:3])}" if names else "A posterior"


def _outcomes(fit: Fit) -> list[str]:
    formula = formula_of(fit.model)
    names = [observation.name for observation in fit.model.observations]
    return names or ([formula.statement.left.text] if formula else [])


def verdict(fit: Fit) -> tuple[str, str]:
    """Whether the answer can be trusted, and on what that rests."""
    if not fit.ok:
        return "Do not rely on these results.", "The computation failed its checks:"
    if fit.model.observations and not fit.rows:
        return "These are the priors.", "They have seen no data."
    is_said_below = dropped_rows(fit) and fit.tally.count == fit.tally.rows
    rows = f"It used {rows_used(fit)}. " if fit.rows and not is_said_below else ""
    headline = "is exact" if fit.solution.method == "exact" else "passed its checks"
    return f"The computation {headline}.", f"{rows}The results assume the model."


def chance(probability: float) -> str:
    """A percentage that never claims certainty."""
    if not 0.001 <= probability <= 0.999:
        return "over 99.9%" if probability > 0.5 else "under 0.1%"
    decimals = 0 if 0.1 <= probability <= 0.9 else 1
    return f"{probability:.{decimals}%}"


def probability_of(fit: Fit, question: str) -> float:
    """The probability of one event."""
    found = prob(fit, question)
    if np.ndim(found):
        raise ModelError(
            f"{question!r} has {np.size(found)} answers, one for each element. Ask about one of "
            "them, by its name in the table."
        )
    return float(found)


def answer(question: str, probability: float) -> str:
    """The answer to a question such as "Days > 10"."""
    return f"The probability that {question} is {chance(float(probability))}."


def findings(fit: Fit, most: int) -> Iterator[str]:
    """A sentence on each of the first single numbers, in the outcome's terms where they allow."""
    formula = formula_of(fit.model)
    recorded = fit.model.recorded
    names = [name for name, node in recorded.items() if not node.shape and node.op != "constant"]
    if formula is not None and len(names) > 2:
        names = [name for name in names if name != "Intercept"]
    sentences = filter(None, (_finding(fit, formula, name) for name in names))
    yield from (first := list(islice(sentences, most)))
    if len(first) == most < len(names):
        yield f"The table has {len(names) - most} more."


def _finding(fit: Fit, formula: FormulaRecipe | None, name: str) -> str | None:
    ends = np.asarray(parameter(fit, name).quantile([0.5, 0.025, 0.975]))
    if formula is None:
        return f"{name} is about {_amount(ends)}."
    sentence = _of_a_formula(fit, formula, formula.outline.parameters[name], ends)
    # Each category has every term, so only those with a meaning of their own get a sentence.
    if sentence or formula.statement.family == "categorical":
        return sentence
    return f"The parameter {name} is about {_amount(ends)}."


def rounded(ends: Sequence[float] | np.ndarray) -> list[str]:
    """A median and the two ends of its range, to the second digit of the range's width."""
    return [format_number(value, 10 * abs(ends[2] - ends[1])) for value in ends]


def _amount(ends: np.ndarray) -> str:
    return "{} (95% range {} to {})".format(*rounded([ends[0], *sorted(ends[1:])]))


def _of_a_formula(
    fit: Fit, formula: FormulaRecipe, about: Parameter, ends: np.ndarray
) -> str | None:
    """The sentence of a parameter that has a meaning of its own."""
    statement, name, category = formula.statement, about.name, about.response.category
    y, link = _outcomes(fit)[0], statement.link
    is_additive = link == "identity" and statement.family != "lognormal"
    if about.kind == "family" and statement.family == "gaussian" and "se" not in statement.given:
        return f"In a single row, {y} typically lies {_amount(ends)} from what the model expects."
    if about.response.family_parameter is not None:
        return None
    if about.kind == "sd" and about.grouping and not about.pieces and category is None:
        scale = "" if is_additive else f", on the {'log' if link == 'identity' else link} scale"
        spread = f"an sd of {_amount(ends)}{scale}"
        return f"From one {about.grouping} to another, {y} varies with {spread}."
    if not formula.outline.is_whole_effect(about):
        return None
    ((variable, level, _),) = about.pieces
    if level is None:
        cause = f"For each further unit of {variable.column}"
    else:
        cause = f"Where {variable.column} is {level} and not {variable.levels[0]}"
    rises = bool(ends[0] > 0)
    below_zero = float(parameter(fit, name).cdf(0))
    direction = "higher" if rises else "lower"
    probability = 1 - below_zero if rises else below_zero
    certainty = f"The probability that it is {direction} is {chance(probability)}."
    if is_additive:
        return f"{cause}, {y} is {direction} by {_amount(ends if rises else -ends)}. {certainty}"
    if link not in ("identity", "log", "logit") or not np.abs(ends).max() < math.log(1e300):
        return None
    if statement.family in ("hurdle_poisson", "hurdle_negative_binomial"):
        return None  # the mean of a count that cannot be 0 is no multiple of its rate
    what = f"{y} is"
    if link == "logit":
        events = {"ordinal": f"a higher {y}", "beta": f"the mean of {y}"}
        event = formula.event or y
        if category is not None:
            event = f"{y} being {category} and not {formula.classes[0]}"
        what = f"the odds of {events.get(statement.family, event)} are"
    return f"{cause}, {what} multiplied by {_amount(np.exp(ends))}. {certainty}"
