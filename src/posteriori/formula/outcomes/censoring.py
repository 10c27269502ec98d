"""Which rows are censored and how, by `censored=`, brms's `cens()` or survival's `Surv()`."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.data import encode
from posteriori.errors import DataError
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.dialects import Surv
from posteriori.formula.notation.syntax import Tree, as_typed

# The true value is at most the recorded one, equal to it, at least that, or from there to an end.
LEFT, EXACT, RIGHT, WITHIN = -1.0, 0.0, 1.0, 2.0
_WORDS = ["left", "none", "right", "interval"]
# The flag for each event code of Surv(type="interval")
_OF_CODE = np.array([RIGHT, EXACT, LEFT, WITHIN])


class Recorded(NamedTuple):
    """A flag for each row, with the upper end of any interval and the time of any delayed entry.

    `values` replace the outcome's own where that column may be empty. A `note` tells how event
    codes were read.
    """

    flags: FloatArray
    up_to: FloatArray | None = None
    entry: FloatArray | None = None
    values: FloatArray | None = None
    note: str | None = None


def read_recorded(options: Mapping[str, Tree], rows: Rows) -> Recorded | None:
    """The censoring that these options describe; None if they describe none."""
    tree, upper = options.get("censored"), options.get("censored_to")
    if tree is None:
        return None
    if tree.is_call("Surv"):
        rows.require_one_origin(tree)
        return _of_surv(Surv.of(tree), rows)
    flags = _flags(tree, rows, has_intervals=upper is not None)
    return Recorded(flags) if upper is None else _with_intervals(flags, upper, rows)


def refuse_missing_limits(left: Tree, options: Mapping[str, Tree], rows: Rows) -> None:
    """Rows below a limit of detection often have no value. Dropping just those biases the fit."""
    tree, table = options.get("censored"), rows.with_gaps
    if tree is None or tree.is_call("Surv") or table.rows in (None, rows.count):
        return
    lacks_value = np.any([table.missing(name) for name in left.columns], axis=0)
    has_flag = ~np.any([table.missing(name) for name in tree.columns], axis=0)
    dropped = table.take(lacks_value & has_flag)
    if not dropped.rows or _flags(tree, rows, has_intervals=True).any():
        return
    try:
        flags = _flags(tree, Rows(dropped, dropped.rows, dict(rows.memory)), has_intervals=True)
    except DataError:
        return  # what is no flag says nothing of these rows
    if flags.all():
        raise DataError(
            f"{left.text!r} is missing in all {len(flags)} censored rows, which would be dropped. "
            "Give each the limit at which it is censored, such as the limit of detection."
        )


def bounds_of(tree: Tree, rows: Rows) -> FloatArray:
    """A number for each row, which may be infinite."""
    with np.errstate(all="ignore"):
        values = np.broadcast_to(np.ravel(rows.evaluate(tree)), rows.count)
    rows.require(tree.text, values, ~np.isnan(values), "numbers")
    return values


def _end(tree: Tree, rows: Rows, open_end: float) -> FloatArray:
    """One end of each interval. It is open where one of its columns is, as in log(lo)."""
    numeric = (name for name in tree.columns if rows.table.column(name).dtype.kind == "f")
    is_open = np.logical_or.reduce([rows.table.numbers(name) == open_end for name in numeric])
    with np.errstate(all="ignore"):
        values = np.broadcast_to(np.where(is_open, open_end, rows.evaluate(tree)), rows.count)
    rows.require(tree.text, values, ~np.isnan(values), "numbers")
    return values


def _flags(tree: Tree, rows: Rows, has_intervals: bool) -> FloatArray:
    allowed = (LEFT, EXACT, RIGHT, WITHIN) if has_intervals else (LEFT, EXACT, RIGHT)
    places = encode(rows.labels(tree), _WORDS)[1] if rows.is_text(tree) else None
    flags = rows.numbers(tree) if places is None or places.min() < 0 else places + LEFT
    needs = (
        "1 (at least this), 0 (exact) or -1 (at most this), or in cens(flags, upper) 2 (up to the "
        "upper end); try a test such as status == 2"
    )
    rows.require(tree.text, flags, np.isin(flags, allowed), needs)
    return flags


def _with_intervals(flags: FloatArray, upper: Tree, rows: Rows) -> Recorded:
    up_to = np.where(flags == WITHIN, _end(upper, rows, np.inf), 0.0)
    rows.require(upper.text, up_to, np.isfinite(up_to), "the upper end of each interval")
    return Recorded(flags, up_to)


def _of_surv(surv: Surv, rows: Rows) -> Recorded:
    if surv.type == "interval2":
        return _of_two_ends(surv, rows)
    if surv.event is None:
        return Recorded(np.full(rows.count, EXACT))
    if surv.type == "interval":
        assert surv.time2 is not None
        codes = rows.numbers(surv.event)
        needs = "0 (right-censored), 1 (exact), 2 (left-censored) or 3 (an interval)"
        rows.require(surv.event.text, codes, np.isin(codes, range(len(_OF_CODE))), needs)
        return _with_intervals(_OF_CODE[codes.astype(int)], surv.time2, rows)
    events, note = _events(surv.event, rows)
    flags = (1 - events) * (LEFT if surv.type == "left" else RIGHT)
    if surv.type != "counting":
        return Recorded(flags, note=note)
    start, stop = bounds_of(surv.time, rows), rows.numbers(surv.outcome)
    rows.require(surv.time.text, start, start < stop, f"times before {surv.outcome.text!r}")
    return Recorded(flags, entry=start, note=note)


def _events(event: Tree, rows: Rows) -> tuple[FloatArray, str | None]:
    """1 for an event and 0 for none. As in R, codes that are all 1 or 2 stand for those."""
    try:
        codes = rows.numbers(event)
    except DataError as error:
        if not rows.is_text(event):
            raise
        labels = encode(rows.labels(event))[0].tolist()
        raise DataError(
            f"{event.text!r} holds labels, such as {', '.join(map(repr, labels[:4]))}. Name the "
            f"event by a test, as in {as_typed(event)} == 'its label'; other rows are censored."
        ) from error
    key = f"{event.text} has the codes 1 and 2"
    counts_from_one = rows.recall(key, lambda: bool(codes.min() >= 1 and codes.max() == 2))
    none = int(counts_from_one)
    needs = f"{none + 1} for an event and {none} for none, or a test such as {as_typed(event)} == 2"
    rows.require(event.text, codes, np.isin(codes, (none, none + 1)), needs)
    note = f"The event is {event.text} = 2, and 1 marks a censored row."
    return codes - none, note if counts_from_one else None


def _of_two_ends(surv: Surv, rows: Rows) -> Recorded:
    """An infinite end is an open one, and equal ends are an exact value."""
    assert surv.time2 is not None
    low, high = _end(surv.time, rows, -np.inf), _end(surv.time2, rows, np.inf)
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    needs = f"a value up to that of {surv.time2.text!r}, and one of the two finite"
    rows.require(surv.time.text, low, (low <= high) & (has_low | has_high), needs)
    flags = np.select([~has_low, ~has_high, low == high], [LEFT, RIGHT, EXACT], WITHIN)
    up_to = np.where(flags == WITHIN, high, 0.0)
    return Recorded(flags, up_to, values=np.where(has_low, low, high))
