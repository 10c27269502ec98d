"""A formula's left side: the observed values, and what they say about the predictor's scale."""

from typing import Any, NamedTuple

import numpy as np

from posteriori.data import encode
from posteriori.distributions import NONNEGATIVE
from posteriori.errors import DataError, ModelError
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.functions import FACTORS, OPERATORS, SUMMARIES, arguments
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.outcomes.families import FAMILIES

MOST_CATEGORIES = 100
_YES, _NO = {"yes", "y", "true", "t", "1", "success"}, {"no", "n", "false", "f", "0", "failure"}
_ONE_TO_ONE = {"I", "log", "log2", "log10", "log1p", "exp", "sqrt", "logit", "center", "scale"}


class Outcome(NamedTuple):
    """The observed `values`; of categories, their positions among the `levels`."""

    name: str
    values: np.ndarray
    trials: np.ndarray | None = None
    levels: Any = None
    notes: tuple[str, ...] = ()


def trials_of(left: Tree) -> Tree | None:
    """The number of trials of `cbind(successes, failures)`; for `cbind(k, n - k)` just n."""
    if not left.is_call("cbind"):
        return None
    successes, failures = (each.bare for each in arguments(left).values())
    parts = list(failures.args) if failures.kind == "+" else [failures]
    if (less := Tree("-", None, (successes,))) in parts:
        parts.remove(less)
    else:
        parts.append(successes)
    return Tree("+", None, tuple(parts), f"the trials of {left.text}")


def read_outcome(left: Tree, family: str, rows: Rows, predicting: bool) -> Outcome:
    """The outcome of these rows. When `predicting`, its values are placeholders."""
    kind, name = FAMILIES[family].outcome, left.text
    if (trials := trials_of(left)) is not None:
        return _successes(left, rows.numbers(trials), rows, predicting)
    if left.is_call(*FACTORS):
        name = left.args[0].text
    if predicting:
        return Outcome(name, np.zeros(rows.count), levels=rows.memory.get(f"levels of {left.text}"))
    if kind == "events":
        return _events(name, left, rows)
    if kind != "numbers":
        return _categories(left, rows, ordered=kind == "ordered")
    if left.kind == "column" and rows.table.column(left.value).dtype.kind == "O":
        try:
            rows.numbers(left)
        except DataError as error:
            raise DataError(
                f"{error} For an outcome of labels, choose the family bernoulli, ordinal or "
                "categorical."
            ) from None
    note = f"The outcome is {name}, so predictions are of {name} too."
    return Outcome(name, rows.numbers(left), notes=() if left.kind == "column" else (note,))


def censoring(tree: Tree, rows: Rows) -> np.ndarray:
    """1 flags a row whose true value is at least the recorded one; -1, at most that."""
    if tree.is_call("Surv"):
        events = rows.numbers(event := arguments(tree)["event"])
        needs = f"1 for an event and 0 for none, or a test such as {event.text} == 2"
        rows.require(event.text, events, np.isin(events, (0, 1)), needs)
        return 1 - events
    if tree.kind == "column" and rows.table.column(tree.value).dtype.kind == "O":
        places = encode(rows.labels(tree), ["left", "none", "right"])[1]
        if places.min() >= 0:
            return places - 1.0
    flags = rows.numbers(tree)
    needs = "1 (at least this), 0 (exact) or -1 (at most this); try a test such as status == 2"
    rows.require(tree.text, flags, np.isin(flags, (-1, 0, 1)), needs)
    return flags


def centre_and_spread(
    outcome: Outcome, family: str, link: str, offset: Any, rows: Rows
) -> dict[str, Any]:
    """Where the predictor lies and how far it varies, and the `noise` in the outcome's units."""
    y, offset = outcome.values, np.broadcast_to(offset, outcome.values.shape)
    positive = FAMILIES[family].support.low == 0
    # Values that the family cannot produce are refused later, by row.
    logs = np.log(np.where(y > 0, y, y.max() if y.max() > 0 else 1.0)) if positive else y
    if FAMILIES[family].support is NONNEGATIVE:
        return _of_amounts_above_zero(y > 0, logs - offset, rows)
    if link == "identity":
        found = rows.moments("the outcome less its offset", logs - offset)
        centre = found.mean
        spread = noise = found.spread or abs(float(centre)) or 1.0
    else:
        of_y = rows.moments("the outcome", y)
        of_offset = rows.moments("the offset", offset, of_exp=link == "log")
        noise = of_y.spread or abs(float(of_y.mean)) or 1.0
        centre, spread = -of_offset.mean, 1.0
    if link == "log":
        typical = rows.moments("the outcome's size", np.abs(y)).mean or 0.5 / of_y.weight
        centre = np.log(typical) - of_offset.log_mean_exp
        if positive:
            spread = max(rows.moments("the outcome less its offset", logs - offset).spread, 1.0)
    from_data = link in ("identity", "log") or bool(centre)
    return {"scale": [float(centre), spread, from_data], "noise": noise}


def _of_amounts_above_zero(above: np.ndarray, logs: np.ndarray, rows: Rows) -> dict[str, Any]:
    """The zeros of a hurdle say nothing about the size of the other values."""
    powers = above[:, None] * logs[:, None] ** np.arange(3)
    share, *sums = rows.moments("the outcome above 0", powers).mean
    centre, square = (float(each / (share or 1.0)) for each in sums)
    spread = max(square - centre**2, 1.0) ** 0.5
    return {"scale": [centre, spread, True], "noise": spread}


def log_jacobian(left: Tree, rows: Rows) -> np.ndarray:
    """log |d outcome / d column| in each row, for the first column of the left side."""
    for each in left.walk():
        smooth = each.kind in ("column", "number", *OPERATORS)
        if not smooth and not each.is_call(*_ONE_TO_ONE, *SUMMARIES):
            raise ModelError(
                f"The outcome {left.text} may give several values of {left.columns[0]!r} the same "
                "value, so its model can be compared only with others of that same outcome."
            )
    name = left.columns[0]
    values = np.broadcast_to(np.ravel(rows.table.numbers(name)), (rows.count,))
    step = 1e-30 * np.where(values == 0, 1.0, np.abs(values))
    # A complex step gives the derivative without a difference, so to full precision.
    with np.errstate(all="ignore"):
        slopes = np.imag(rows.evaluate(left, {name: values + 1j * step})) / step
    if not (np.all(slopes > 0) or np.all(slopes < 0)):
        raise ModelError(
            f"The outcome {left.text} does not steadily rise or fall with {name!r}, so its model "
            "can be compared only with others of that same outcome."
        )
    return np.log(np.abs(slopes))


def _successes(left: Tree, trials: np.ndarray, rows: Rows, predicting: bool) -> Outcome:
    successes, failures = arguments(left).values()
    counts = {} if predicting else {each.text: rows.numbers(each) for each in (successes, failures)}
    for name, values in (counts or {f"the trials of {left.text}": trials}).items():
        rows.require(name, values, (values >= 0) & (values % 1 == 0), "whole numbers from 0 up")
    return Outcome(successes.text, counts.get(successes.text, np.zeros(rows.count)), trials)


def _events(name: str, left: Tree, rows: Rows) -> Outcome:
    if not rows.is_factor(left):
        values = rows.numbers(left)
        needs = f"0 or 1 (name the event, as in {name} == 2, or use cbind(successes, failures))"
        rows.require(name, values, (values == 0) | (values == 1), needs)
        event = f"{name} = 1 (true)" if left.kind == "column" else name
        return Outcome(name, values, notes=(f"The event is {event}.",))
    levels, codes = encode(rows.labels(left))
    words = [str(each).lower() for each in levels]
    yes_or_no = left.kind == "column" and set(words) <= _YES | _NO
    if rows.recall("the outcome is yes or no", lambda: yes_or_no) and yes_or_no:
        is_event = np.array([word in _YES for word in words])
        event = " or ".join(map(repr, levels[is_event].tolist())) or "'yes'"
        return Outcome(name, is_event[codes] * 1.0, notes=(f"The event is {name} = {event}.",))
    _, known, codes = rows.factor(left)
    if len(known) != 2 or rows.memory["the outcome is yes or no"]:
        raise DataError(
            f"{name!r} needs two labels, an event and its absence, but has {len(known)}: "
            f"{', '.join(map(repr, known[:8]))}. Name the event, as in {name} == {known[-1]!r}, "
            "or choose the family categorical."
        )
    note = f"The event is {name} = {known[1]!r}; for the other, write {name} == {known[0]!r}."
    return Outcome(name, codes * 1.0, notes=(note,))


def _categories(left: Tree, rows: Rows, ordered: bool) -> Outcome:
    first_time = f"levels of {left.text}" not in rows.memory
    name, levels, codes = rows.factor(left, by_value=ordered and not rows.declared_order(left))
    if not 2 <= len(levels) <= MOST_CATEGORIES:
        raise DataError(
            f"{name!r} has {len(levels)} different values, but an outcome of categories needs 2 "
            f"to {MOST_CATEGORIES}. For amounts, choose another family."
        )
    if ordered and first_time and isinstance(levels[0], str) and not rows.declared_order(left):
        raise DataError(
            f"The order of the labels of {name!r} is not known. List them from lowest to highest, "
            f"as in C({name}, levels={levels[:12]})."
        )
    if not ordered:
        notes = [
            f"Each category of {name} is compared with {levels[0]!r}. Predictions have a column "
            f"for each of {', '.join(map(repr, levels))}."
        ]
    else:
        notes = [f"The order of {name} is {' < '.join(map(str, levels))}."]
        if not are_numbers(levels):
            notes.append(f"Predictions count from 0 for {levels[0]!r}.")
    return Outcome(name, codes * 1.0, levels=levels, notes=tuple(notes))


def are_numbers(levels: list[Any]) -> bool:
    """Whether the categories are numbers, which predictions then keep."""
    return all(type(level) in (int, float) for level in levels)
