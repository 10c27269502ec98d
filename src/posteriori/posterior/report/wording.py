"""A posterior in plain sentences."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from posteriori.errors import ModelError
from posteriori.inference.fit import Fit
from posteriori.posterior.marginals.display import format_number
from posteriori.posterior.prediction.parameters import parameter
from posteriori.posterior.prediction.predictive import classes_of
from posteriori.posterior.prediction.questions import prob
from posteriori.posterior.report.overview import dropped_rows

if TYPE_CHECKING:
    from posteriori.formula.statement import Statement

_LEVEL = re.compile(r"([^:\[]+)\[T\.(.*)\]", re.DOTALL)


def title_of(post: Fit) -> str:
    """A heading that names the outcome."""
    names = _outcomes(post)
    return f"A model of {', '.join(names[:3])}" if names else "A posterior"


def _outcomes(post: Fit) -> list[str]:
    statement = getattr(post.model.recipe, "statement", None)
    names = [each.name for each in post.model.observations]
    return names or ([statement.left.text] if statement else [])


def verdict(post: Fit) -> tuple[str, str]:
    """Whether the answer can be trusted, and on what that rests."""
    if not post.ok:
        return "Do not rely on these results.", "The computation failed its checks:"
    if post.model.observations and not post.rows:
        return "These are the priors.", "They have seen no data."
    rows = f"It used {post.rows:,} row{'s' * (post.rows != 1)}. "
    rows = rows if post.rows and not dropped_rows(post) else ""
    headline = "is exact" if post.solution.method == "exact" else "passed its checks"
    return f"The computation {headline}.", f"{rows}The results assume the model."


def chance(probability: float) -> str:
    """A percentage that never claims certainty."""
    if not 0.001 <= probability <= 0.999:
        return "over 99.9%" if probability > 0.5 else "under 0.1%"
    return f"{probability:.{int(not 0.1 <= probability <= 0.9)}%}"


def probability_of(post: Fit, question: str) -> float:
    """The probability of one event."""
    found = prob(post, question)
    if np.ndim(found):
        raise ModelError(
            f"{question!r} has {np.size(found)} answers, one for each element. Ask about one of "
            "them, by its name in the table."
        )
    return float(found)


def answer(question: str, probability: float) -> str:
    """The answer to a question such as "Days > 10"."""
    return f"The probability that {question} is {chance(float(probability))}."


def findings(post: Fit, most: int) -> Iterator[str]:
    """A sentence on each of the first single numbers, in the outcome's terms where they allow."""
    statement = getattr(post.model.recipe, "statement", None)
    recorded = post.model.recorded
    names = [name for name, node in recorded.items() if not node.shape and node.op != "constant"]
    if statement is not None and len(names) > 2:
        names = [name for name in names if name != "Intercept"]
    sentences = filter(None, (_finding(post, statement, name) for name in names))
    yield from (first := list(islice(sentences, most)))
    if len(first) == most < len(names):
        yield f"The table has {len(names) - most} more."


def _finding(post: Fit, statement: Statement | None, name: str) -> str | None:
    ends = np.asarray(parameter(post, name).quantile([0.5, 0.025, 0.975]))
    if statement is None:
        return f"{name} is about {_amount(ends)}."
    if statement.family != "categorical":
        sentence = _of_a_formula(post, statement, name, ends)
        return sentence or f"The parameter {name} is about {_amount(ends)}."
    # Each category has every term, so only those with a meaning of their own get a sentence.
    reference, *others = classes_of(post.model)
    for each in (each for each in others if name.startswith(f"{each}_")):
        event = f"{_outcomes(post)[0]} being {each} and not {reference}"
        if sentence := _of_a_formula(post, statement, name, ends, f"{each}_", event):
            return sentence
    return None


def rounded(ends: Any) -> list[str]:
    """A median and the two ends of its range, to the second digit of the range's width."""
    return [format_number(each, 10 * abs(ends[2] - ends[1])) for each in ends]


def _amount(ends: np.ndarray) -> str:
    return "{} (95% range {} to {})".format(*rounded([ends[0], *sorted(ends[1:])]))


def _of_a_formula(
    post: Fit,
    statement: Statement,
    name: str,
    ends: np.ndarray,
    prefix: str = "",
    event: str = "",
) -> str | None:
    """A category's coefficient has its `prefix`, and multiplies the odds of its `event`."""
    recipe: Any = post.model.recipe
    y, link = _outcomes(post)[0], statement.link
    plain = link == "identity" and statement.family != "lognormal"
    if name == "sigma" and statement.family == "gaussian" and "se" not in statement.given:
        return f"In a single row, {y} typically lies {_amount(ends)} from what the model expects."
    if group := re.fullmatch(r"sd\(1\|(.+)\)", name):
        scale = "" if plain else f", on the {'log' if link == 'identity' else link} scale"
        return f"From one {group[1]} to another, {y} varies with an sd of {_amount(ends)}{scale}."
    level = _LEVEL.fullmatch(term := name.removeprefix(prefix))
    column = level[1] if level else term
    # A column that enters another term too has no effect that one coefficient could state.
    trees = [each for tree in statement.rights.values() for each in tree.walk()]
    uses = sum(each.kind == "column" and each.value == column for each in trees)
    varying = sum(each.startswith(f"{name}|") for each in post.model.recorded)
    joint = any(each.kind in (":", "*", "/", "^") and column in each.columns for each in trees)
    joint |= any(each.is_call("s") and column in each.columns for each in trees)
    if column not in recipe.columns or joint or uses - varying > 1 or term == "Intercept":
        return None
    if level:
        key = re.compile(rf"levels of (\w+\()?`?{re.escape(column)}`?($|[,)])")
        known = (levels for each, levels in recipe.memory.items() if key.match(each))
        cause = f"Where {column} is {level[2]} and not {next(known, ['the reference'])[0]}"
    else:
        cause = f"For each further unit of {column}"
    rises = bool(ends[0] > 0)
    sure = float(parameter(post, name).cdf(0))
    direction = "higher" if rises else "lower"
    certainty = f"The probability that it is {direction} is {chance(1 - sure if rises else sure)}."
    if plain:
        return f"{cause}, {y} is {direction} by {_amount(ends if rises else -ends)}. {certainty}"
    if link not in ("identity", "log", "logit") or not np.abs(ends).max() < math.log(1e300):
        return None
    if statement.family in ("hurdle_poisson", "hurdle_negative_binomial"):
        return None  # the mean of a count that cannot be 0 is no multiple of its rate
    what = f"{y} is"
    if link == "logit":
        events = {"ordinal": f"a higher {y}", "beta": f"the mean of {y}"}
        event = event or ("a success" if statement.left.is_call("cbind") else y)
        what = f"the odds of {events.get(statement.family, event)} are"
    return f"{cause}, {what} multiplied by {_amount(np.exp(ends))}. {certainty}"
