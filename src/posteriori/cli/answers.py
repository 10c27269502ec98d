"""`--means` and `--effect`: their text as a question, and the answer as JSON."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from posteriori.cli import output
from posteriori.errors import ModelError

if TYPE_CHECKING:
    from posteriori.posterior.marginals.marginal import Marginal
    from posteriori.posterior.posterior import Posterior


class _Asked(NamedTuple):
    """What `COLUMN=VALUE,VALUE | BY,BY` says."""

    column: str
    values: list[object] | None = None
    by: list[str] | None = None


def means_of(posterior: Posterior, text: str) -> Marginal:
    """The answer to `--means`."""
    var, question = _with_outcome(posterior, text)
    column, values, by = _read(posterior, question)
    return posterior.means(column or None, values, by=by, var=var)


def effect_of(posterior: Posterior, text: str) -> Marginal:
    """The answer to `--effect`."""
    var, question = _with_outcome(posterior, text)
    column, values, by = _read(posterior, question)
    return posterior.effect(column, values, by=by, var=var)


def as_json(answer: Marginal) -> dict[str, object]:
    """The statistics of each element, with what they are and whom they are about."""
    summary = output.statistics_by_name([answer])
    return {"scale": str(answer.scale), "about": str(answer.about), "summary": summary}


def _with_outcome(posterior: Posterior, text: str) -> tuple[str | None, str]:
    """Of several outcomes, `OUTCOME ~ COLUMN` chooses one."""
    from posteriori.inference.recipes import joint_formula_of

    formula = joint_formula_of(posterior.model)
    outcome, has_outcome, question = (part.strip() for part in text.partition("~"))
    if formula is not None and has_outcome and text not in posterior.table:
        return outcome, question
    if formula is not None and len(formula.outcomes) > 1:
        raise ModelError(f"Say which outcome is meant, as in '{formula.outcomes[0]} ~ {text}'.")
    return None, text


def _read(posterior: Posterior, text: str) -> _Asked:
    """A column's own name needs no quoting, whatever signs it holds."""
    table = posterior.table
    if text in table:
        return _Asked(text)
    setting, _, by = (part.strip() for part in text.partition("|"))
    column, has_values, listed = (part.strip() for part in setting.partition("="))
    kind = table.column(column).dtype.kind if column in table else "O"
    values = [_value(column, kind, word) for word in _split(listed)] if has_values else None
    return _Asked(column, values, _split(by) or None)


def _split(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _value(column: str, kind: str, word: str) -> object:
    """A word as a value of a column with this NumPy kind. Labels and dates stay text."""
    if kind in "OM":
        return word
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    for number in (int, float):
        with suppress(ValueError):
            return number(word)
    raise ModelError(f"{column!r} holds no text, so it cannot be set to {word!r}.")
