"""Clear conflicts between a prior and the data, for the printed fit.

A stated prior is never changed, and finding a conflict needs the draws that printing needs. So they
are sought when a fit is shown or saved, and cost the fit itself nothing.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Distribution, MultivariateNormal, Normal
from posteriori.errors import ModelError, listed
from posteriori.graph import Node, as_node, symbols_in, topological
from posteriori.inference.checks.priors.probes import Probe
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.inference.solution import by_symbol
from posteriori.model import Model, Unknown
from posteriori.model.log_density import LogDensity

# A conflict is clear if the data put a parameter this many sds out, at a value beyond which the
# prior has less than the given mass. The second spares skewed and heavy-tailed priors.
_FAR_SDS = 4
_NEGLIGIBLE_TAIL = 1e-4
# The same as a gain in log likelihood, in nats
_CLEAR_RISE = _FAR_SDS**2 / 2
# Draws hide a conflict if they keep this share of the prior's variance. They may do so too if they
# lie this many sds out, at the end of a bounded prior.
_DOMINANT_VARIANCE = 0.5
_TOWARDS_AN_END = 1.5
# Each probe takes some 20 passes over the rows.
_MOST_PROBED = 8
# A closed form with more unknowns is printed without drawing them.
_MOST_DRAWN = 200
# Fewer groups cannot show that their effects agree with each other.
_FEWEST_GROUPS = 3
# These many draws of a grouping's effects measure their common offset.
_DRAWS_OF_EFFECTS = 50


class _Offset(NamedTuple):
    """The mean over groups of one column of effects, whose prior is about 0, and its error."""

    symbol: Node
    column: int
    mean: float
    error: float


def remarks_on(fit: Fit) -> list[str]:
    """What a reader must know beside the estimates: the checks' remarks, and any conflict."""
    return list(dict.fromkeys([*fit.solution.remarks, *_conflict_remarks(fit)]))


def _conflict_remarks(fit: Fit) -> list[str]:
    model = fit.model
    is_loaded_in_part = fit.file is not None  # its remarks were saved with it
    if fit.is_prior or is_loaded_in_part or isinstance(model.recipe, LogDensity):
        return []
    size = sum(unknown.symbol.size for unknown in model.unknowns)
    if fit.solution.closed_form is not None and size > _MOST_DRAWN:
        return []
    if not any(_with_stated_priors(model)):
        return []
    draws = by_symbol(model, fit.solution.draws())
    probe = Probe(model, draws) if fit.missing_rows is None else None
    names = list(dict.fromkeys(in_conflict(model, draws, probe)))
    if not names:
        return []
    return [
        f"The data conflict with the prior of {listed(map(repr, names))}: they point far into its "
        "tail. The prior stands as it was stated, so check its units and its width."
    ]


def in_conflict(
    model: Model, draws: Mapping[Node, FloatArray], probe: Probe | None
) -> Iterator[str]:
    """The names of the parameters whose data point far into the tail of their stated priors."""
    probes_left = _MOST_PROBED
    offsets = list(_common_offsets(model, draws))
    for name, unknown, place, (centre, sd) in _with_stated_priors(model):
        z = (_column(draws, unknown.symbol, place) - centre) / sd
        mean, variance = z.mean(), z.var()
        # With a Gaussian likelihood, mean / √(1 - variance) is its estimate's predictive z-score.
        learnt = 1 - min(variance, _DOMINANT_VARIANCE)
        pointed_at = mean / learnt if abs(mean) > _FAR_SDS * math.sqrt(learnt) else None
        may_hide = variance > _DOMINANT_VARIANCE or abs(mean) > _TOWARDS_AN_END
        if pointed_at is None and may_hide and probe is not None and probes_left:
            probes_left -= 1
            step = sd * (np.arange(unknown.symbol.size) == place)
            rise = probe.rise({unknown.symbol: step}, z[0])
            pointed_at = rise.z if rise.nats > _CLEAR_RISE else None
        # Group effects may all have moved together, to cover the gap that the prior leaves.
        for offset in offsets:
            total = mean + offset.mean / sd
            is_far = abs(total) > _FAR_SDS * math.hypot(1, offset.error / sd)
            if is_far and probe is not None and probes_left:
                probes_left -= 1
                if probe.fits_as_well(_handing_over(offset, unknown.symbol, place)):
                    pointed_at = total
        if pointed_at is not None and _is_in_tail(unknown, place, centre + sd * pointed_at):
            yield name


def _common_offsets(model: Model, draws: Mapping[Node, FloatArray]) -> Iterator[_Offset]:
    """The columns of group effects that lie clearly to one side of their prior's mean."""
    for unknown in model.unknowns:
        prior, shape = unknown.prior, unknown.symbol.shape
        if not isinstance(prior, Normal | MultivariateNormal) or not symbols_in(prior.leaves()):
            continue
        if not shape or shape[0] < _FEWEST_GROUPS or symbols_in([prior.mean]):
            continue
        step = max(1, len(draws[unknown.symbol]) // _DRAWS_OF_EFFECTS)
        effects = draws[unknown.symbol][::step] - prior.mean
        effects = effects.reshape(len(effects), shape[0], -1)
        means = effects.mean(axis=(0, 1))
        errors = np.sqrt(effects.var(axis=1, ddof=1).mean(axis=0) / shape[0])
        for column in np.flatnonzero(np.abs(means) > _FAR_SDS * errors):
            yield _Offset(unknown.symbol, int(column), means[column], errors[column])


def _handing_over(offset: _Offset, symbol: Node, place: int) -> dict[Node, FloatArray]:
    """The step that takes an offset out of the effects, and adds it to one number of `symbol`."""
    taken = np.zeros(offset.symbol.shape)
    taken.reshape(len(taken), -1)[:, offset.column] = offset.mean
    given = offset.mean * (np.arange(symbol.size) == place)
    return {offset.symbol: -taken, symbol: given.reshape(symbol.shape)}


def _with_stated_priors(model: Model) -> Iterator[tuple[str, Unknown, int, tuple[float, float]]]:
    """Each number at the top of the hierarchy whose prior is no default, with its mean and sd."""
    defaults = {(default.symbol, place) for default in model.defaults for place in default.places}
    lower_level, is_formula = scaled_by_unknowns(model), formula_of(model) is not None
    for unknown in model.unknowns:
        prior, size = unknown.prior, unknown.symbol.size
        places = [place for place in range(size) if (unknown.symbol, place) not in defaults]
        is_plain = prior.proper and not prior.event_shape and not prior.support.discrete
        if not places or not is_plain or unknown in lower_level or symbols_in(prior.leaves()):
            continue
        means, sds = (np.broadcast_to(x, unknown.symbol.shape).ravel() for x in _moments(prior))
        for place in places:
            name = _name_of(unknown, place)
            can_be_stated = name in model.priors or not is_formula
            if can_be_stated and 0 < sds[place] < np.inf:
                yield name, unknown, place, (means[place], sds[place])


def scaled_by_unknowns(model: Model) -> list[Unknown]:
    """Standard normal arrays that an unknown multiplies: the lower level of a hierarchy."""
    standard = [unknown for unknown in model.unknowns if _is_standard_normal_array(unknown)]
    if not standard:
        return []
    leaves = [x for observation in model.observations for x in observation.distribution.leaves()]
    roots = [as_node(x) for x in [*leaves, *model.factors] if symbols_in([x])]
    products = [x.args for x in topological(roots) if x.op in ("multiply", "matmul")]
    sides = [[symbols_in([arg]) for arg in args] for args in products]
    return [
        unknown
        for unknown in standard
        if any({unknown.symbol} in pair and all(pair) and pair[0] != pair[1] for pair in sides)
    ]


def _is_standard_normal_array(unknown: Unknown) -> bool:
    prior = unknown.prior
    if not unknown.symbol.shape or type(prior) is not Normal or prior.batch_shape:
        return False
    return not symbols_in(prior.leaves()) and (prior.mean, prior.sd) == (0, 1)


def _moments(prior: Distribution) -> FloatArray:
    """The mean and the sd; NaN for a family that has no formula for them."""
    try:
        return np.array(np.broadcast_arrays(prior.mean, prior.sd))
    except ModelError:
        return np.full(2, np.nan)


def _name_of(unknown: Unknown, place: int) -> str:
    """A formula's coefficient has a name of its own; other arrays are named as a whole."""
    (labels, *_) = unknown.symbol.labels or (None,)
    if labels is not None and labels.name == "coefficients" and unknown.name.startswith("_"):
        return str(list(labels)[place])
    return unknown.name.lstrip("_")


def _column(draws: Mapping[Node, FloatArray], symbol: Node, place: int) -> FloatArray:
    return draws[symbol].reshape(len(draws[symbol]), -1)[:, place]


def _is_in_tail(unknown: Unknown, place: int, value: float) -> bool:
    try:
        below = np.ravel(unknown.prior.cdf(np.full(unknown.symbol.shape, value)))[place]
    except ModelError:  # a family without a distribution function
        return False
    return bool(min(below, 1 - below) < _NEGLIGIBLE_TAIL)
