"""One row for each subject, where `Surv(start, stop, event)` splits follow-up into episodes.

Those who live longer have more episodes, so an average over all rows overstates survival. The
formula names no subject. An episode is known by starting where another row stops.
"""

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.distributions.regression.followed import Followed
from posteriori.errors import DataError
from posteriori.graph import evaluate
from posteriori.model import Observation

# Times that agree in so many digits of the longest are one, as ages found by subtraction are.
_DIGITS = 10
# Where more than this share of the candidates are so, it is no accident of tied times.
_BEYOND_CHANCE = 0.5


def are_first_episodes(observed: Observation) -> BoolArray | None:
    """Which rows begin a subject's follow-up; None if all do."""
    family = observed.distribution
    if not isinstance(family, Followed) or family.entry is None:
        return None
    entry, right = evaluate([family.entry, family.right], {})
    longest = np.abs(observed.values).max() or 1.0
    start, stop, is_censored = np.broadcast_arrays(
        np.round(entry / longest, _DIGITS), np.round(observed.values / longest, _DIGITS), right != 0
    )
    is_late = start > start.min()
    linked = _count_of_pairs(start[is_late], stop)  # after an event too, if events recur
    if not linked:
        return None
    if linked == is_late.sum():
        return np.asarray(~is_late)
    # Subjects enter at different times, so only the order of the rows tells who goes on.
    follows_last_row = np.append(False, start[1:] == stop[:-1])
    if follows_last_row.sum() > _BEYOND_CHANCE * linked:
        return np.asarray(~follows_last_row)
    if _count_of_pairs(start[is_late], stop[is_censored]) > _BEYOND_CHANCE * len(start):
        raise DataError(
            "Most rows start where a censored row stops, so subjects may have several, and an "
            "average over them would count long lives more. Give one row a subject as data=."
        )
    return None


def _count_of_pairs(starts: FloatArray, stops: FloatArray) -> int:
    """How many starts can each be given an equal stop of their own."""
    times, counts = np.unique(starts, return_counts=True)
    stops = np.sort(stops)
    equal_stops = stops.searchsorted(times, "right") - stops.searchsorted(times, "left")
    return int(np.minimum(counts, equal_stops).sum())
