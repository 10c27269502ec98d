"""An outcome that is truncated or censored."""

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.distributions import Censored, Distribution, Truncated
from posteriori.distributions.regression.followed import Followed
from posteriori.formula.outcomes.censoring import LEFT, RIGHT, WITHIN, Recorded, bounds_of
from posteriori.formula.outcomes.parts import OutcomeParts
from posteriori.formula.outcomes.stated import BOUNDS
from posteriori.notes import Topic

# Times within this share of each other are tied, as are ages that were found by subtraction.
_ROUNDING = 1e-10


def limited(distribution: Distribution, parts: OutcomeParts) -> Distribution:
    """The distribution of what was recorded."""
    if parts.stated.is_truncated:
        distribution = _truncated(distribution, parts)
    if parts.predicting:
        return distribution
    recorded, entry = parts.recorded, entry_of(parts)
    if recorded is None:
        return distribution if entry is None else Followed(distribution, entry=entry)
    _note_censoring(recorded, parts)
    right, left, within = (recorded.flags == flag for flag in (RIGHT, LEFT, WITHIN))
    sides = {"right": right, "left": left if left.any() else None}
    if recorded.up_to is None and entry is None:
        return Censored(distribution, **sides)
    if recorded.up_to is None:
        return Followed(distribution, **sides, entry=entry)
    _require_room(distribution, recorded, parts)
    return Followed(distribution, **sides, within=within, up_to=recorded.up_to, entry=entry)


def entry_of(parts: OutcomeParts) -> FloatArray | None:
    """When each row came to be at risk. In a Cox model, that is what a lower bound means too."""
    entry = _stated_entry(parts)
    if entry is None or not parts.family.predicts_hazards:
        return entry
    return tied_to_outcomes(entry, parts)


def tied_to_outcomes(times: FloatArray, parts: OutcomeParts) -> FloatArray:
    """Each time, or the last of the outcomes that differ from it by rounding alone."""
    distinct = np.unique(parts.outcome.values)
    is_last = np.diff(distinct, append=np.inf) > _ROUNDING * distinct
    last = distinct[is_last]
    nearest = last[np.minimum(last.searchsorted(times * (1 - _ROUNDING)), len(last) - 1)]
    return np.where(np.isclose(times, nearest, rtol=_ROUNDING, atol=0), nearest, times)


def _stated_entry(parts: OutcomeParts) -> FloatArray | None:
    entry = None if parts.recorded is None else parts.recorded.entry
    if parts.stated.is_truncated or "lb" not in parts.options:
        return entry
    bound, times = bounds_of(parts.options["lb"], parts.rows), parts.outcome.values
    parts.rows.require(parts.options["lb"].text, bound, bound <= times, "times up to the outcome")
    return bound if entry is None else np.maximum(entry, bound)


def _truncated(distribution: Distribution, parts: OutcomeParts) -> Distribution:
    """A bound that is one number stays one, so that its tail is computed as that of a number."""
    trees = {name: parts.options[name] for name in BOUNDS if name in parts.options}
    bounds = {name: bounds_of(tree, parts.rows) for name, tree in trees.items()}
    if len(bounds) == len(BOUNDS):
        needs = f"values below the upper bound {trees['ub'].text}"
        has_room = _has_room(distribution, bounds["lb"], bounds["ub"])
        parts.rows.require(trees["lb"].text, bounds["lb"], has_room, needs)
    given = " and ".join(f"{name} = {tree.text}" for name, tree in trees.items())
    parts.note(
        f"The outcome is truncated at {given}, and so are predictions and means. The parameters "
        "are those of the distribution before truncation.",
        Topic.ESTIMATES,
    )
    bounds = {name: x if trees[name].columns else x[0] for name, x in bounds.items()}
    return Truncated(distribution, bounds.get("lb"), bounds.get("ub"))


def _has_room(distribution: Distribution, low: FloatArray, high: FloatArray) -> BoolArray:
    """Both ends are included, so those of counts may be equal."""
    return low <= high if distribution.support.discrete else low < high


def _require_room(distribution: Distribution, recorded: Recorded, parts: OutcomeParts) -> None:
    assert recorded.up_to is not None
    values, is_interval = parts.outcome.values, recorded.flags == WITHIN
    has_room = _has_room(distribution, values, recorded.up_to)
    needs = "values below the upper ends of their intervals"
    parts.rows.require(parts.outcome.name, values, has_room | ~is_interval, needs)


def _note_censoring(recorded: Recorded, parts: OutcomeParts) -> None:
    kinds = np.equal.outer(recorded.flags, [RIGHT, LEFT, WITHIN]) * 1.0
    moments = parts.rows.moments("the censored rows", kinds, weighted=False)
    above, below, within = np.rint(moments.mean * moments.count).astype(int)
    note = f"{above} of {moments.count} rows are at least their recorded value"
    note += f", and {below} at most that" if below else ""
    note += f", and {within} lie in an interval" if within else ""
    parts.note(f"By {parts.options['censored'].text}, {note}. Predictions are uncensored.")
    if recorded.entry is not None:
        parts.note("Each row is at risk from its start on. Predictions take no account of starts.")
    if recorded.note is not None:
        parts.note(recorded.note, Topic.ESTIMATES)
