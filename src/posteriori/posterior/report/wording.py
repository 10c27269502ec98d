"""A posterior in plain sentences."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.errors import DataError, ModelError
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of, joint_formula_of
from posteriori.posterior.marginals.display import format_number
from posteriori.posterior.prediction.answers.columns import levels_of
from posteriori.posterior.prediction.answers.effects import effect
from posteriori.posterior.prediction.answers.estimability import NotDetermined
from posteriori.posterior.prediction.answers.ratios import kind_of_ratio
from posteriori.posterior.prediction.one_outcome import each_outcome
from posteriori.posterior.prediction.parameters import parameter
from posteriori.posterior.prediction.questions import prob
from posteriori.posterior.report.overview import dropped_rows, rows_used
from posteriori.posterior.report.plot_data import DRAWS, thinned

if TYPE_CHECKING:
    from posteriori.formula import FormulaRecipe, Parameter
    from posteriori.posterior.marginals.marginal import Marginal

_MEDIAN_AND_ENDS = (0.5, 0.025, 0.975)
# Ratios beyond this, or its inverse, are written with an exponent.
_LARGEST_IN_FULL = 1e6
# The exp of more than this overflows.
_LARGEST_LOG_RATIO = math.log(1e300)
# Rows × values × draws behind one average effect, which take a few tenths of a second. The average
# over a population of groups multiplies them by about the second number.
_MOST_PREDICTIONS = 40_000_000
_QUADRATURE_POINTS = 20
# The mean of a Cox model is a sum over about so many pieces of time.
_PIECES = 20
# Levels of a column that each get a sentence on their average effect
_MOST_LEVELS = 6


def title_of(fit: Fit) -> str:
    """A heading that names the outcome."""
    names = _outcomes(fit)
    return f"A model of {', '.join(names[:3])}" if names else "A posterior"


def _outcomes(fit: Fit) -> list[str]:
    formula = formula_of(fit.model)
    joint = joint_formula_of(fit.model)
    names = joint.outcomes if joint else [observed.name for observed in fit.model.observations]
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
    """Sentences on the first single numbers, in the outcome's terms where they allow."""
    fits = each_outcome(fit)
    for own in fits:
        yield from _findings(own, max(most // len(fits), 2))


def _findings(fit: Fit, most: int) -> Iterator[str]:
    formula = formula_of(fit.model)
    recorded = fit.model.recorded
    names = [name for name, node in recorded.items() if not node.shape and node.op != "constant"]
    sentences: Iterator[str]
    if formula is None:
        sentences = (f"{name} is about {_amount(_ends(fit, name))}." for name in names)
    else:
        if len(names) > 2:
            label = formula.statement.main.label
            names = [
                x for x in names if x != ("Intercept" if label is None else f"{label}_Intercept")
            ]
        sentences = _of_a_formula(fit, formula, names)
    yield from islice(sentences, most)
    if len(names) > most and next(sentences, None):
        yield "The table has more."


def rounded(ends: Sequence[float] | FloatArray) -> list[str]:
    """A median and the two ends of its range, to the second digit of the range's width."""
    return [format_number(value, 10 * abs(ends[2] - ends[1])) for value in ends]


def rounded_ratios(ends: Sequence[float] | FloatArray) -> list[str]:
    """The same for ratios, with two decimals or more. Each keeps two digits, however small."""
    width = abs(ends[2] - ends[1]) or 1.0
    texts = []
    for ratio in ends:
        if not 1 / _LARGEST_IN_FULL < ratio < _LARGEST_IN_FULL:
            texts.append(f"{ratio:.1e}")
            continue
        second_digit = 1 - math.floor(math.log10(min(ratio, width)))
        decimals = max(second_digit, 2 if ratio < 10 else 0)
        texts.append(f"{ratio:.{decimals}f}")
    return texts


def scale_of_coefficients(fit: Fit, formula: FormulaRecipe) -> tuple[str, float | None]:
    """The label of an axis of coefficients, and their base if they are shown as ratios."""
    try:
        title, base = kind_of_ratio(fit, formula)
    except ModelError:
        link, outcome = formula.statement.link, formula.event or _outcomes(fit)[0]
        on_link = "" if link == "identity" else f", on the {link} scale"
        return f"Coefficient for {outcome}{on_link}", None
    return title[0].upper() + title[1:], base


def _ends(fit: Fit, name: str) -> FloatArray:
    return np.asarray(parameter(fit, name).quantile(_MEDIAN_AND_ENDS))


def _amount(ends: FloatArray, is_ratio: bool = False) -> str:
    in_order = [ends[0], *sorted(ends[1:])]
    return "{} (95% range {} to {})".format(*(rounded_ratios if is_ratio else rounded)(in_order))


def _of_a_formula(fit: Fit, formula: FormulaRecipe, names: list[str]) -> Iterator[str]:
    """A column's effect is that of its coefficient where one gives it, and else its average."""
    averages: dict[str, list[str]] = {}
    for name in names:
        about = formula.outline.parameters[name]
        if sentence := _of_a_spread(fit, formula, about) or _of_a_coefficient(fit, formula, about):
            yield sentence
            continue
        if formula.statement.main.family.outcome == "classes":
            continue  # each category has every term, and the table shows them better
        is_of_location = about.response.family_parameter is None
        columns = about.columns if is_of_location and about.grouping is None else []
        for column in columns:
            if column not in averages:
                averages[column] = _of_average_effects(fit, formula, column)
                yield from averages[column]
        if not any(averages[column] for column in columns):
            yield f"The parameter {name} is about {_amount(_ends(fit, name))}."


def _of_a_spread(fit: Fit, formula: FormulaRecipe, about: Parameter) -> str | None:
    """The sentence of the residual sd, or of the sd of groups' intercepts."""
    statement, y = formula.statement, _outcomes(fit)[0]
    is_residual = (
        about.kind == "family"
        and about.response.formula == "sigma"
        and statement.family == "gaussian"
    )
    if is_residual and "se" not in statement.given and not statement.main.is_truncated:
        amount = _amount(_ends(fit, about.name))
        return f"In a single row, {y} typically lies {amount} from what the model expects."
    is_of_intercepts = about.kind == "sd" and about.grouping and not about.pieces
    if not is_of_intercepts or about.response.formula or about.response.category is not None:
        return None
    family = statement.main.family
    scale = "" if family.scale == "identity" else f", on the {family.scale} scale"
    what = y if formula.event is None else f"the probability of {_event(formula)}"
    what = "the hazard" if family.predicts_hazards else what
    spread = f"an sd of {_amount(_ends(fit, about.name))}{scale}"
    return f"From one {about.grouping} to another, {what} varies with {spread}."


def _event(formula: FormulaRecipe) -> str:
    is_count = formula.statement.left.is_call("cbind")
    return f"a success ({formula.event})" if is_count else str(formula.event)


def _of_a_coefficient(fit: Fit, formula: FormulaRecipe, about: Parameter) -> str | None:
    """The sentence of a coefficient that is all that a unit or a level of its column does."""
    if about.response.family_parameter is not None or not formula.outline.is_whole_effect(about):
        return None
    ((variable, level, _),) = about.pieces
    column = str(variable.column)
    if level is not None:
        cause = _cause(column, level, variable.levels[0])
    else:
        cause = (
            _cause(column, 1, 0)
            if _is_indicator(fit, formula, column)
            else _cause(column, None, None)
        )
    statement, y = formula.statement, _outcomes(fit)[0]
    coefficient, ends = parameter(fit, about.name), _ends(fit, about.name)
    family = statement.main.family
    if statement.main.is_truncated or family.is_own:
        return None
    if family.is_additive:
        y = y if family.quantile is None else f"the {family.quantile:g} quantile of {y}"
        return f"{cause[0].upper()}{cause[1:]}, {y} {_change(coefficient)}"

    is_ratio = family.scale in ("log", "logit") and not family.ratio_is_of_part
    if not is_ratio or not np.abs(ends).max() < _LARGEST_LOG_RATIO:
        return None
    subject, pronoun = f"{y} is", "it is"
    if family.predicts_hazards:
        subject = "the hazard is"
    if statement.link == "logit":
        subject, pronoun = f"the odds of {_odds_of(formula, about, y)} are", "they are"
    is_conditional = statement.link == "logit" or family.predicts_hazards
    if is_conditional and (groupings := list(formula.outline.groupings)):
        cause = f"within the same {' and '.join(groupings)}, {cause}"  # across them it is nearer 1
    change = f"multiplied by {_amount(np.exp(ends), is_ratio=True)}"
    return f"{cause[0].upper()}{cause[1:]}, {subject} {change}. {_certainty(coefficient, pronoun)}"


def _is_indicator(fit: Fit, formula: FormulaRecipe, column: str) -> bool:
    """Whether a column of numbers is 0 or 1 in every row. A few rows that stand in cannot tell."""
    if fit.missing_rows or formula.fitted is None:
        return False
    return bool(np.isin(formula.fitted.numbers(column), (0, 1)).all())


def _odds_of(formula: FormulaRecipe, about: Parameter, y: str) -> str:
    if (category := about.response.category) is not None:
        return f"{y} being {category} and not {formula.classes[0]}"
    if formula.event is not None:
        return _event(formula)
    is_ordinal = formula.statement.main.family.outcome == "ordered"
    return f"a higher {y}" if is_ordinal else f"the mean of {y}"


def _cause(column: str, level: object, reference: object) -> str:
    if level is None:
        return f"for each further unit of {column}"
    return f"where {column} is {level} and not {reference}"


def _change(difference: Marginal) -> str:
    """Such as "is lower by 2 (95% range 1 to 3).", and how certain that direction is."""
    ends = np.asarray(difference.quantile(_MEDIAN_AND_ENDS))
    direction, size = ("higher", ends) if ends[0] > 0 else ("lower", -ends)
    return f"is {direction} by {_amount(size)}. {_certainty(difference, 'it is')}"


def _certainty(difference: Marginal, pronoun: str) -> str:
    below_zero = float(difference.cdf(0))
    rises = difference.quantile(0.5) > 0
    direction, probability = ("higher", 1 - below_zero) if rises else ("lower", below_zero)
    return f"The probability that {pronoun} {direction} is {chance(probability)}."


def _affordable_draws(fit: Fit, formula: FormulaRecipe, values: int) -> int:
    """The draws at which every row can be predicted, at so many values of a column."""
    outcome = formula.statement.main
    if outcome.expects_its_predictor and formula.statement.curve is None:
        return sys.maxsize  # the rows are summed before the draws come in
    is_cox = outcome.family.predicts_hazards
    has_formula = outcome.family.scale in ("identity", "log") and not is_cox
    needs_quadrature = formula.outline.groupings and not has_formula
    per_draw = fit.rows * values * (_QUADRATURE_POINTS if needs_quadrature else 1)
    per_draw *= _PIECES if is_cox else 1
    return _MOST_PREDICTIONS // max(per_draw, 1)


def _of_average_effects(fit: Fit, formula: FormulaRecipe, column: str) -> list[str]:
    """Sentences on `effect(column)`; none if it has no such effect, or that would take long."""
    undetermined = f"The data do not determine the average effect of {column}, for lack of rows."
    try:
        levels = levels_of(fit, column, None)
        draws = _affordable_draws(fit, formula, len(levels) if levels else 2)
        if draws < DRAWS or len(levels or ()) > _MOST_LEVELS:
            return []
        found = effect(
            fit if draws >= math.prod(fit.solution.shape) else thinned(fit, draws), column
        )
    except NotDetermined:
        return [undetermined]
    except (DataError, ModelError):
        return []
    assert found.scale is not None and found.about is not None
    if found.about.undetermined in ("blank", "prior"):
        return [undetermined]
    if found.about.undetermined:
        return []
    lead = f"On average in {found.about.whom}" if found.about.whom else "On average"
    measure = replace(found.scale, contrasts=())
    causes = [_cause(column, level, levels[0]) for level in levels[1:]] if levels else []
    contrasts = list(found) if found.shape else [found]
    return [
        f"{lead}, {cause}, the {measure} {_change(contrast)}"
        for cause, contrast in zip(causes or [_cause(column, None, None)], contrasts, strict=True)
    ]
