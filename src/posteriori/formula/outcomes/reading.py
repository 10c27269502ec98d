"""A formula's left side on some rows: the observed values."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.data import Table, encode
from posteriori.errors import DataError
from posteriori.formula.design.factors import (
    declared_order,
    factor_of,
    is_factor,
    settle_rising_levels,
)
from posteriori.formula.design.memory import levels_key, settled_levels
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.functions import Label, arguments, inside_factor
from posteriori.formula.notation.syntax import Tree, as_typed
from posteriori.formula.outcomes.families import Family
from posteriori.notes import Note, Topic

MOST_CATEGORIES = 100
_YES = {"yes", "y", "true", "t", "1", "success"}
_NO = {"no", "n", "false", "f", "0", "failure"}
_YES_OR_NO_KEY = "the outcome is yes or no"


class Outcome(NamedTuple):
    """The observed `values`; of categories, their positions among the `levels`."""

    name: str
    values: FloatArray
    trials: FloatArray | None = None
    levels: Sequence[Label] = ()
    notes: tuple[str, ...] = ()


def trials_of(left: Tree) -> Tree | None:
    """The number of trials of `cbind(successes, failures)`; for `cbind(k, n - k)` just n."""
    if not left.is_call("cbind"):
        return None
    successes, failures = (count.bare for count in arguments(left).values())
    parts = list(failures.args) if failures.kind == "+" else [failures]
    if (less := Tree("-", None, (successes,))) in parts:
        parts.remove(less)
    else:
        parts.append(successes)
    return Tree("+", None, tuple(parts), f"the trials of {left.text}")


def read_outcome(left: Tree, family: Family, rows: Rows, predicting: bool) -> Outcome:
    """The outcome of these rows. When `predicting`, its values are placeholders."""
    if (trials := trials_of(left)) is not None:
        return _successes(left, rows.numbers(trials), rows, predicting)
    name = inside_factor(left).text
    if predicting:
        return Outcome(name, np.zeros(rows.count), levels=settled_levels(rows.memory, left))
    match family.outcome:
        case "events":
            return _events(name, left, rows)
        case "ordered":
            return _ordered_categories(left, family.link, rows)
        case "classes":
            return _classes(left, rows)
    return _amounts(name, left, rows)


def event_of(left: Tree, memory: Mapping[str, object], fitted: Table | None) -> str:
    """What a binary or binomial outcome counts, as it would be said: "weight = 'Normal'"."""
    if left.is_call("cbind"):
        successes, _ = arguments(left).values()
        return successes.text
    outcome = inside_factor(left)
    if memory.get(_YES_OR_NO_KEY):
        present = [] if fitted is None else encode(fitted.labels(outcome.name))[0].tolist()
        return f"{outcome.text} = {_spellings_of_yes(present)}"
    if levels := settled_levels(memory, left):
        return f"{outcome.text} = {levels[1]!r}"
    return f"{outcome.text} = 1" if left.kind == "column" else outcome.text


def _spellings_of_yes(labels: Sequence[object]) -> str:
    return " or ".join(repr(label) for label in labels if str(label).lower() in _YES) or "'yes'"


def are_numbers(levels: Sequence[Label]) -> bool:
    """Whether the categories are numbers, which predictions then keep."""
    return all(type(level) in (int, float) for level in levels)


def _amounts(name: str, left: Tree, rows: Rows) -> Outcome:
    is_text = rows.is_text(left)
    try:
        values = rows.numbers(left)
    except DataError as error:
        if not is_text:
            raise
        raise DataError(
            f"{error} For an outcome of labels, choose the family bernoulli, ordinal or "
            "categorical."
        ) from None
    note = f"The outcome is {name}, so predictions are of {name} too."
    return Outcome(name, values, notes=() if left.kind == "column" else (note,))


def _successes(left: Tree, trials: FloatArray, rows: Rows, predicting: bool) -> Outcome:
    def counts(name: str, values: FloatArray) -> FloatArray:
        rows.require(name, values, (values >= 0) & (values % 1 == 0), "whole numbers from 0 up")
        return values

    successes, failures = arguments(left).values()
    if predicting:
        counts(f"the trials of {left.text}", trials)
        return Outcome(successes.text, np.zeros(rows.count), trials)
    values = counts(successes.text, rows.numbers(successes))
    counts(failures.text, rows.numbers(failures))
    return Outcome(successes.text, values, trials)


def _events(name: str, left: Tree, rows: Rows) -> Outcome:
    typed = as_typed(inside_factor(left))
    if not is_factor(left, rows):
        values = rows.numbers(left)
        needs = f"0 or 1 (name the event, as in {typed} == 2, or use cbind(successes, failures))"
        rows.require(name, values, (values == 0) | (values == 1), needs)
        event = f"{name} = 1 (true)" if left.kind == "column" else name
        return Outcome(name, values, notes=(Note(f"The event is {event}.", Topic.EVENT),))
    present, codes = encode(rows.labels(left))
    words = [str(label).lower() for label in present]
    is_yes_or_no = left.kind == "column" and set(words) <= _YES | _NO
    was_yes_or_no = rows.recall(_YES_OR_NO_KEY, lambda: is_yes_or_no)
    if was_yes_or_no and is_yes_or_no:
        is_event = np.array([word in _YES for word in words])
        note = f"The event is {name} = {_spellings_of_yes(present.tolist())}."
        return Outcome(name, is_event[codes] * 1.0, notes=(Note(note, Topic.EVENT),))
    _, levels, codes = factor_of(left, rows, is_outcome=True)
    if len(levels) != 2 or was_yes_or_no:
        raise DataError(
            f"{name!r} needs two labels, an event and its absence, but has {len(levels)}: "
            f"{', '.join(map(repr, levels[:8]))}. Name the event, as in {typed} == {levels[-1]!r}, "
            "or choose the family categorical."
        )
    note = f"The event is {name} = {levels[1]!r}; for the other, write {typed} == {levels[0]!r}."
    return Outcome(name, codes * 1.0, notes=(Note(note, Topic.EVENT),))


def _classes(left: Tree, rows: Rows) -> Outcome:
    name, levels, codes = factor_of(left, rows, is_outcome=True)
    _require_few(name, levels)
    note = (
        f"Each category of {name} is compared with {levels[0]!r}. Predictions have a column "
        f"for each of {', '.join(map(repr, levels))}."
    )
    scale = "Coefficients are on the logit scale."
    notes = (Note(note, Topic.ESTIMATES), Note(scale, Topic.ESTIMATES))
    return Outcome(name, codes * 1.0, levels=levels, notes=notes)


def _ordered_categories(left: Tree, link: str, rows: Rows) -> Outcome:
    if levels_key(left) not in rows.memory:
        settle_rising_levels(left, rows)
    by_value = not declared_order(left, rows)
    name, levels, codes = factor_of(left, rows, by_value, is_outcome=True)
    _require_few(name, levels)
    order = f"The order of {name} is {' < '.join(map(str, levels))}."
    notes: list[str] = [
        Note(order, Topic.ESTIMATES),
        Note(f"Coefficients and cutpoints are on the {link} scale.", Topic.ESTIMATES),
    ]
    if not are_numbers(levels):
        notes.append(f"Predictions count from 0 for {levels[0]!r}.")
    return Outcome(name, codes * 1.0, levels=levels, notes=tuple(notes))


def _require_few(name: str, levels: Sequence[Label]) -> None:
    if not 2 <= len(levels) <= MOST_CATEGORIES:
        raise DataError(
            f"{name!r} has {len(levels)} different values, but an outcome of categories needs 2 "
            f"to {MOST_CATEGORIES}. For amounts, choose another family."
        )
