"""The likelihood of the cox family: a baseline for each stratum, times exp(predictor)."""

from itertools import pairwise
from typing import NamedTuple, TypedDict

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import encode
from posteriori.data.reading import label_array
from posteriori.distributions import NONNEGATIVE, Normal
from posteriori.distributions.regression.hazards import Clock, ProportionalHazards
from posteriori.errors import DataError, ModelError, RowNumber, suggest
from posteriori.formula.design.factors import groups
from posteriori.formula.design.matrix import design
from posteriori.formula.notation.functions import Label
from posteriori.formula.outcomes.censoring import EXACT, RIGHT, WITHIN
from posteriori.formula.outcomes.cox.leverage import Cuts, cuts_for_leverage
from posteriori.formula.outcomes.cox.pieces import (
    FEWEST_EVENTS,
    FollowUp,
    edges_at_events,
    edges_of,
    is_rounded,
)
from posteriori.formula.outcomes.cox.risk_sets import (
    RiskSets,
    Sample,
    first_coefficients,
    jumps_within,
    ratios_of,
)
from posteriori.formula.outcomes.families import OF_ALL_ROWS
from posteriori.formula.outcomes.limits import entry_of, tied_to_outcomes
from posteriori.formula.outcomes.parts import Likelihood, OutcomeParts
from posteriori.formula.outcomes.scales import UNIT_SPREAD
from posteriori.formula.outcomes.stated import LOCATION
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.priors.defaults import Scale
from posteriori.formula.terms.curves import Curve
from posteriori.formula.terms.predictor import offset_of, predictor_without_intercept
from posteriori.formula.terms.strata import Strata
from posteriori.graph import Node, as_node
from posteriori.graph.labels import with_labels
from posteriori.model import Labels
from posteriori.notes import Topic

MOST_STRATA = 200
_KEY = f"the baseline hazard of {OF_ALL_ROWS}"
_CENTRE_KEY = f"the means among the events of {OF_ALL_ROWS}"
_FIRST_ESTIMATE_KEY = f"the partial likelihood's estimate from {OF_ALL_ROWS}"
# The prior sd of a log hazard about the piece's crude rate: as good as flat, as Cox's model has it
_FLAT_SD = 30.0
# The same where the data set a bound on one side only, or none
_UNSETTLED_SD = 2.5
# The same in matched sets, where many such priors would together move the coefficients
_UNSETTLED_SD_IF_MATCHED = 10.0
# Events that a piece without any is taken to have, so that its crude rate has a log
_EVENTS_IF_NONE = 0.5
# Intervals say less than times do, so they get this share of the usual number of pieces.
_FINENESS_OF_INTERVALS = 0.4
# Strata are matched sets, such as pairs, if this share of the events are in strata with few. Priors
# and shared pieces would then add up to information that the partial likelihood does not have.
_MATCHED_SHARE = 0.1


class _Stratum(TypedDict):
    """The edges of its pieces, and the prior of each log hazard. It is saved."""

    label: Label
    edges: list[float]
    centres: list[float]
    sds: list[float]


class _Study(NamedTuple):
    """What all strata share: the first entry and the last exit, and the mean offset."""

    span: tuple[float, float]
    offset: float
    has_intervals: bool
    is_matched: bool


def baseline_parameter(response: Response) -> Parameter:
    """The hazard in each piece of time."""
    return Parameter("other", response, symbol="baseline")


def require_cox_for_strata(parts: OutcomeParts) -> None:
    """Refuse strata() in another family, in which it would do nothing."""
    for strata in parts.sides[LOCATION].called(Strata):
        if not parts.family.predicts_hazards:
            raise ModelError(f'{strata.text} is supported only with family="cox".')


def of_hazards(parts: OutcomeParts) -> Likelihood:
    """Declare the coefficients and the baseline."""
    if parts.sides[LOCATION].called(Curve):
        raise ModelError(
            "The cox family does not support nl=True. Use s(x), or the family weibull."
        )
    labels, codes = _labels_of_strata(parts)
    strata = parts.rows.recall(_KEY, lambda: _settled(parts, labels, codes))
    places = _places(parts, strata, labels, codes)
    context = parts.context(parts.response(), Scale(0.0, UNIT_SPREAD, from_data=False))
    centre = parts.rows.recall(_CENTRE_KEY, lambda: _means_among_events(parts))
    log_ratio = predictor_without_intercept(parts.sides[LOCATION], np.array(centre), context)
    log_rates = _declare_baseline(parts, strata)
    edges = tuple(tuple(stratum["edges"]) for stratum in strata)
    has_times = not parts.predicting and not _has_intervals(parts)
    clock, window = _clock_and_windows(parts, strata, places) if has_times else (None, None)
    stratum = places * 1.0 if len(strata) > 1 else 0.0
    _note(parts, strata, has_windows=window is not None)
    distribution = ProportionalHazards(log_ratio, log_rates, edges, stratum, window, clock)
    return Likelihood(distribution, tied_to_outcomes(parts.outcome.values, parts))


def _labels_of_strata(parts: OutcomeParts) -> tuple[Labels, IntArray]:
    calls = parts.sides[LOCATION].called(Strata)
    variables = tuple(variable for call in calls for variable in call.variables)
    if not variables:
        return Labels("", np.array([""], object)), np.zeros(parts.rows.count, int)
    return groups(variables, parts.rows)


def _places(
    parts: OutcomeParts, strata: list[_Stratum], labels: Labels, codes: IntArray
) -> IntArray:
    """Each row's position among the settled strata."""
    known = [stratum["label"] for stratum in strata]
    places = encode(labels.levels, label_array(known))[1][codes]
    if places.min() < 0:
        row = int(places.argmin())
        label = labels.levels.tolist()[codes[row]]
        raise DataError(
            f"{labels.name!r} is {label!r} in row ",
            RowNumber(parts.rows.row_numbers[row]),
            f" (counting from 0), a stratum whose hazard was not fitted. {suggest(label, known)}",
        )
    return places


def _follow_up(parts: OutcomeParts) -> FollowUp:
    """An event in an interval counts at the upper end, which serves to place the pieces."""
    rows, recorded, times = parts.rows, parts.recorded, parts.outcome.values
    NONNEGATIVE.check_values(parts.outcome.name, times, rows.row_numbers, "the cox family")
    times = tied_to_outcomes(times, parts)
    flags = np.full(rows.count, EXACT) if recorded is None else recorded.flags
    if recorded is not None and recorded.up_to is not None:
        times = np.where(flags == WITHIN, recorded.up_to, times)
    entry = entry_of(parts)
    entry = np.zeros(rows.count) if entry is None else np.maximum(entry, 0)
    weights = np.ones(rows.count) if rows.weights is None else rows.weights
    return FollowUp(entry, times, flags != RIGHT, weights)


def _has_intervals(parts: OutcomeParts) -> bool:
    return parts.recorded is not None and not np.isin(parts.recorded.flags, (EXACT, RIGHT)).all()


def _offsets(parts: OutcomeParts) -> FloatArray:
    return np.broadcast_to(offset_of(parts.sides[LOCATION], parts.rows), parts.rows.count)


def _columns(parts: OutcomeParts) -> FloatArray:
    return design(parts.sides[LOCATION].terms, parts.rows).matrix[:, 1:]


def _means_among_events(parts: OutcomeParts) -> list[float]:
    """The hazard of such a row is near the crude rate, however large the coefficients are."""
    rows = _follow_up(parts)
    weights = rows.weights * rows.is_event
    return list((weights @ _columns(parts) / weights.sum()).tolist())


def _settled(parts: OutcomeParts, labels: Labels, codes: IntArray) -> list[_Stratum]:
    if len(labels) > MOST_STRATA:
        raise ModelError(
            f"{labels.name!r} has {len(labels):,} strata, and the limit is {MOST_STRATA}. Give "
            f"each label a frailty in place of a baseline: (1 | {labels.name})."
        )
    rows = _follow_up(parts)
    counts = rows.weights > 0
    if not (counts & rows.is_event & (rows.exit > rows.entry)).any():
        raise DataError(
            f"No row of {parts.outcome.name!r} has an event after its start, so there is no "
            "baseline hazard to estimate. Check which rows are marked as events."
        )
    span = rows.entry[counts].min(), rows.exit[counts].max()
    offset = float(np.average(_offsets(parts), weights=rows.weights))
    events = np.bincount(codes, rows.weights * rows.is_event)
    is_matched = len(labels) > 1 and (
        events[events < FEWEST_EVENTS].sum() > _MATCHED_SHARE * events.sum()
    )
    has_intervals = _has_intervals(parts)
    samples = _samples(parts, codes, len(labels))
    names, edges = labels.levels.tolist(), []
    for label, (sets, _, _) in zip(names, samples, strict=True):
        if not (sets.rows.exit > sets.rows.entry).any():
            raise DataError(f"The stratum {label!r} has no time at risk. Leave its rows out.")
        if is_matched and not has_intervals and sets.counts.sum() < FEWEST_EVENTS:
            edges.append(edges_at_events(sets.rows))
        else:
            edges.append(edges_of(sets.rows, _FINENESS_OF_INTERVALS if has_intervals else 1.0))
    estimate = np.zeros(0) if has_intervals else _first_estimate(parts, samples)
    cuts = cuts_for_leverage(samples, edges, estimate, np.array(_means_among_events(parts)))
    study = _Study(span, offset, has_intervals, is_matched)
    return [
        _stratum(label, sets.rows, np.union1d(own, cut.times), cut, study)
        for label, (sets, _, _), own, cut in zip(names, samples, edges, cuts, strict=True)
    ]


def _samples(parts: OutcomeParts, places: IntArray, count: int) -> list[Sample]:
    rows, columns, offsets = _follow_up(parts), _columns(parts), _offsets(parts)
    members = ((places == place) & (rows.weights > 0) for place in range(count))
    return [(RiskSets(rows.take(own)), columns[own], offsets[own]) for own in members]


def _first_estimate(parts: OutcomeParts, samples: list[Sample]) -> FloatArray:
    with_events = [sample for sample in samples if sample[0].times.size]
    return np.array(
        parts.rows.recall(_FIRST_ESTIMATE_KEY, lambda: first_coefficients(with_events).tolist())
    )


def _stratum(
    label: Label, rows: FollowUp, own_edges: FloatArray, cuts: Cuts, study: _Study
) -> _Stratum:
    """Where others were followed and this stratum was not, a piece has its prior alone."""
    span, offset, has_intervals, is_matched = study
    times, counts = rows.events()
    edges = np.union1d(own_edges, span)
    events = np.bincount(edges[1:-1].searchsorted(times), counts, len(edges) - 1)
    exposure = np.diff(rows.exposure(edges))
    is_followed = (edges[:-1] >= own_edges[0]) & (edges[1:] <= own_edges[-1]) & (exposure > 0)
    crude = np.log(np.maximum(events, _EVENTS_IF_NONE)[is_followed] / exposure[is_followed])
    centres = np.interp(np.arange(len(events)), np.flatnonzero(is_followed), crude) - offset

    # If all at risk have their event at one rounded time, no hazard is too high for the data.
    is_one_time = np.isin(edges[1:], times[is_rounded(rows)]) & (rows.at_risk(edges[1:]) <= events)
    has_enough = events >= (_EVENTS_IF_NONE if is_matched else FEWEST_EVENTS)
    is_settled = has_enough & ~is_one_time & (not has_intervals)
    unsettled = np.where(is_followed & is_matched, _UNSETTLED_SD_IF_MATCHED, _UNSETTLED_SD)
    sds = np.where(is_settled, _FLAT_SD, unsettled)
    # Beside a cut, the rate makes up for an extreme risk set, whatever the coefficients are.
    is_beside_cut = np.isin(edges[:-1], cuts.times) | np.isin(edges[1:], cuts.times)
    sds[is_beside_cut & ~is_one_time] = _FLAT_SD * max(cuts.reach, 1.0)
    return {
        "label": label,
        "edges": edges.tolist(),
        "centres": centres.tolist(),
        "sds": sds.tolist(),
    }


def _declare_baseline(parts: OutcomeParts, strata: list[_Stratum]) -> Node:
    """The log hazards. The unknowns are their distances from the crude rates, free of any unit."""
    name = baseline_parameter(parts.response()).name
    sds = np.concatenate([stratum["sds"] for stratum in strata])
    centres = np.concatenate([stratum["centres"] for stratum in strata])
    log_rates = parts.priors.declare_hidden(name, Normal(0.0, sds)) + centres
    labels = Labels("pieces", np.array([x for stratum in strata for x in _names(stratum)], object))
    parts.priors.builder.record(name, with_labels(as_node(np.exp(log_rates)), [labels]))
    parts.priors.from_data = True
    return log_rates


def _names(stratum: _Stratum) -> list[str]:
    """Such as "male: 30 to 59", with the digits that tell the edges apart."""
    edges, whose = stratum["edges"], "" if stratum["label"] == "" else f"{stratum['label']}: "
    spellings = ([f"{edge:.{digits}g}" for edge in edges] for digits in (4, 6, 9, 17))
    texts = next(texts for texts in spellings if len(set(texts)) == len(edges))
    return [f"{whose}{start} to {end}" for start, end in pairwise(texts)]


def _clock_and_windows(
    parts: OutcomeParts, strata: list[_Stratum], places: IntArray
) -> tuple[Clock, FloatArray | None]:
    """The window of a row is the clock's jump at its event, if that is at a rounded time."""
    rows, samples = _follow_up(parts), _samples(parts, places, len(strata))
    ratios = ratios_of(_columns(parts) @ _first_estimate(parts, samples) + _offsets(parts))
    clock, windows = Clock([], []), np.zeros(len(places))
    for place, (stratum, (sets, _, _)) in enumerate(zip(strata, samples, strict=True)):
        own = (places == place) & (rows.weights > 0)
        jumps = jumps_within(np.array(stratum["edges"]), sets.times, sets.hazards(ratios[own]))
        clock.times.append(sets.times)
        clock.jumps.append(jumps)
        events = own & rows.is_event
        windows[events] = (jumps * is_rounded(sets.rows))[
            sets.times.searchsorted(rows.exit[events])
        ]
    return clock, windows if windows.any() else None


def _note(parts: OutcomeParts, strata: list[_Stratum], has_windows: bool) -> None:
    edges, name = strata[0]["edges"], parts.outcome.name
    pieces = sum(len(stratum["sds"]) for stratum in strata)
    parts.note("Coefficients are logs of hazard ratios.", Topic.ESTIMATES)
    parts.note(
        f"The baseline is the hazard of a row with each predictor at its mean among the events, "
        f"in {pieces} pieces of time. The prior of its log is nearly flat, or where a piece has "
        f"too few events Normal about the crude rate with an sd of {_UNSETTLED_SD:g}, or in "
        f"matched sets {_UNSETTLED_SD_IF_MATCHED:g}.",
        Topic.PRIORS,
    )
    if has_windows:
        parts.note("Tied events are taken to have come since the event time before theirs.")
    if edges[0] > 0:
        parts.note(
            f"No row was at risk before {edges[0]:g}, so survival is among those who reach that.",
            Topic.ESTIMATES,
        )
    parts.note(
        f"Nothing is known past the last follow-up, so predictions and means are of {name} up to "
        f"{edges[-1]:g}.",
        Topic.ESTIMATES,
    )
