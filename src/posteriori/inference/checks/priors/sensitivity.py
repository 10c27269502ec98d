"""`Sensitivity`: how much the draws, read in sds of the default priors, owe to those priors."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.graph import Node
from posteriori.inference.plan.plan import Plan
from posteriori.model.defaults import DefaultPrior

# E[z²] is 1 where the likelihood is level. From twice that, the data strain against the prior.
_STRAIN = 2.0
# Posterior sds by which a prior may move a mean. At this shift, 95% intervals still cover 94%.
_HARMLESS_SHIFT = 0.25
# The same for a default that was misjudged once, and whose centre therefore deserves no weight
_HARMLESS_SHIFT_IN_A_TRIAL = 0.15
# The same for wide defaults to stay though their parameters have no bound. Under separation alone,
# no narrow axis lies this many of its sds from 0.
_CLEAR_SHIFT = 2.0
# The share of the prior's variance that is left where the data set no bound. A bound on one side
# leaves 0.36, or less if it is far out, but then there is strain.
_UNBOUNDED_VARIANCE = 0.2
# A parameter is part of a direction if it has this share of the largest squared loading.
_LEAST_LOADING = 0.2
# E[z²] of a widened scale or shape, above which its draws have followed the prior out
_FOLLOWS_THE_PRIOR = 0.7
# The likelihood falls in the far tail if it is this many times lower there than about the median.
_FALL = 2.5
_FAR_TAIL = 0.01
# These many draws measure a variance within a tenth.
_ENOUGH_DRAWS = 1000


class _Direction(NamedTuple):
    """A combination of parameters that the data leave wide, and its draws in the prior's sds."""

    names: set[str]
    z: FloatArray

    @property
    def falls(self) -> bool:
        """Whether the likelihood falls far out, since the draws thin out faster than the prior."""
        median, far = np.quantile(np.abs(self.z), [0.5, 1 - _FAR_TAIL]) / math.sqrt(2)
        return math.erfc(far) > _FALL * (_FAR_TAIL / 0.5) * math.erfc(median)


class Sensitivity:
    """The draws of the parameters that have these defaults, as z: a column for each number."""

    @np.errstate(all="ignore")
    def __init__(self, defaults: Sequence[DefaultPrior], draws: Mapping[Node, FloatArray]) -> None:
        self.defaults = {default.name: default for default in defaults}
        self.locations = [default for default in defaults if default.form == "location"]
        step = max(1, len(draws[defaults[0].symbol]) // _ENOUGH_DRAWS)
        columns = [default.standardised(draws[default.symbol][::step]) for default in defaults]
        self._z = np.hstack(columns)
        self._owners = [default for default in defaults for _ in default.places]
        self._squares = np.mean(self._z**2, axis=0)
        self.is_finite = bool(np.isfinite(self._squares).all())

    @cached_property
    def strained(self) -> set[str]:
        """The defaults whose parameters lie far out, and that hold them back noticeably."""
        is_far = self._squares > _STRAIN
        if not is_far.any():
            return set()
        is_level = self._of_form("levelling shape") & (self._z.mean(axis=0) > 0)
        return self._names(is_far & ~is_level & (self._shifts > _HARMLESS_SHIFT))

    @cached_property
    def unbounded(self) -> set[str]:
        """The locations whose spread owes much to their defaults."""
        return {name for direction in self._wide_directions for name in direction.names}

    def distance(self, name: str) -> float:
        """The root mean square of a parameter's z; of several numbers, the largest."""
        return math.sqrt(self._squares[[owner.name == name for owner in self._owners]].max())

    def level_among(self, widened: Collection[str]) -> set[str]:
        """Those of the widened defaults whose draws have spread out with them, without end."""
        directions = self._spread_out(widened)
        return {name for way in directions if not way.falls for name in way.names} & set(widened)

    def unsettled_among(self, widened: Collection[str]) -> set[str]:
        """Those of the widened defaults that still matter, though the data have a bound."""
        if not widened or self.level_among(widened):
            return set()
        wide = {name for direction in self._spread_out(widened) for name in direction.names}
        is_shifted = self._of_form("location") & (self._shifts > _HARMLESS_SHIFT_IN_A_TRIAL)
        is_shifted &= self._squares > _HARMLESS_SHIFT_IN_A_TRIAL**2  # else another prior moves it
        return (wide | self._names(is_shifted)) & set(widened)

    def must_keep(self, decades: Mapping[str, int]) -> bool:
        """Whether taking back these widenings would move a combination that the data settle."""
        return bool(decades) and self._shift_of_settled(decades) > _CLEAR_SHIFT

    @property
    def shifts_a_settled_combination(self) -> bool:
        """Whether the defaults, as wide as they are now, still move one."""
        return self._shift_of_settled({}) > _HARMLESS_SHIFT

    def _shift_of_settled(self, decades: Mapping[str, int]) -> float:
        """The most sds by which defaults, narrower by `decades`, move a settled principal axis.

        The axes have means m and covariance S in the draws, and covariance P in those defaults,
        which move them by S (S + P)⁻¹ m.
        """
        places = np.flatnonzero(self._of_form("location"))
        narrowing = np.array([10.0 ** -decades.get(self._owners[k].name, 0) for k in places])
        z = self._z[:, places]
        _, singular, axes = np.linalg.svd(z - z.mean(axis=0), full_matrices=False)
        variances = singular**2 / len(z)
        is_settled = (variances > 0) & (variances <= _UNBOUNDED_VARIANCE)
        axes, variances = axes[is_settled], variances[is_settled]
        total = np.diag(variances) + (axes * narrowing**2) @ axes.T
        moves = np.sqrt(variances) * np.linalg.lstsq(total, axes @ z.mean(axis=0))[0]
        return float(np.abs(moves).max(initial=0))

    @cached_property
    def _shifts(self) -> FloatArray:
        """How many of its sds each mean moves per unit of the priors' power: Cov(z, Σz²/2) / sd."""
        centred = self._z - self._z.mean(axis=0)
        covariances = np.sum(self._z**2, axis=1) @ centred / (2 * len(centred))
        return np.abs(covariances) / np.maximum(centred.std(axis=0), np.finfo(float).tiny)

    @cached_property
    def _wide_directions(self) -> list[_Direction]:
        """Principal axes, since a separated reference level shows in no single coefficient."""
        places = np.flatnonzero(self._of_form("location"))
        z = self._z[:, places]
        if z.var(axis=0).sum() <= _UNBOUNDED_VARIANCE:
            return []
        _, singular, axes = np.linalg.svd(z - z.mean(axis=0), full_matrices=False)
        found = []
        for axis in axes[singular**2 / len(z) > _UNBOUNDED_VARIANCE]:
            members = places[axis**2 >= _LEAST_LOADING * np.max(axis**2)]
            found.append(_Direction({self._owners[k].name for k in members}, z @ axis))
        return found

    def _spread_out(self, widened: Collection[str]) -> Iterator[_Direction]:
        yield from (way for way in self._wide_directions if not way.names.isdisjoint(widened))
        follows = ~self._of_form("location") & (self._squares > _FOLLOWS_THE_PRIOR)
        for k in np.flatnonzero(follows):
            if self._owners[k].name in widened:
                yield _Direction({self._owners[k].name}, self._z[:, k])

    def _of_form(self, form: str) -> BoolArray:
        return np.array([owner.form == form for owner in self._owners])

    def _names(self, chosen: BoolArray) -> set[str]:
        return {self._owners[k].name for k in np.flatnonzero(chosen)}


def is_clear_in_closed_form(plan: Plan, defaults: Sequence[DefaultPrior]) -> bool:
    """Whether exact moments show that no default matters, which spares drawing anything."""
    if plan.closed_form is None:
        return False
    symbols = dict.fromkeys(default.symbol for default in defaults)
    marginals = {symbol: plan.closed_form.marginal(plan.model, symbol) for symbol in symbols}
    variance_left = 0.0
    for default in defaults:
        if (marginal := marginals[default.symbol]) is None:
            return False
        z = default.standardised(np.array([marginal.mean, marginal.mean + marginal.sd]))
        variances = (z[1] - z[0]) ** 2
        variance_left += variances.sum()
        if np.any(z[0] ** 2 * variances > _HARMLESS_SHIFT**2):
            return False
    return variance_left <= _UNBOUNDED_VARIANCE
