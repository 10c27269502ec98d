"""The likelihood far from the draws, where a prior may have kept them from going."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph import Node, evaluate_draws, symbols_in
from posteriori.inference.checks.flat_directions import stretches_about_ties
from posteriori.inference.plan.plan import Plan
from posteriori.inference.solution import Solution, by_symbol
from posteriori.methods.threads import Workers
from posteriori.model import Model
from posteriori.model.coordinates import add_up
from posteriori.model.defaults import DefaultPrior

# With more unknowns than this, only a few draws of them are restored for a check.
_MOST_RESTORED_IN_FULL = 200
_FEW_DRAWS = 250
# Distances in the prior's sds: those that it allows, and ever further ones
_WITHIN = np.linspace(-2, 2, 9)
_BEYOND = 3.0 ** np.arange(1, 28)
_PROBES_AT_A_TIME = 3
# Nats below its top at which the likelihood counts as falling; above that it has arrived.
_NEAR_THE_TOP = 0.5
# Under separation, a predictor this many times as large fits no worse.
_STRETCH = 1e4
_DRAWS_STRETCHED = 32


class Rise(NamedTuple):
    """The `nats` that the likelihood gains beyond a prior, at `z` of its sds from its centre."""

    nats: float
    z: float

    @property
    def distance(self) -> float:
        return abs(self.z)


class Probe:
    """Evaluates the likelihood, uncompiled, along lines through the draws of all unknowns."""

    def __init__(self, model: Model, draws: Mapping[Node, FloatArray]) -> None:
        self._model = model
        self._draws = draws

    @cached_property
    def _log_likelihood(self) -> Node:
        terms = [observed.log_likelihood() for observed in self._model.observations]
        return add_up([*terms, *self._model.factors])

    @cached_property
    def _few_draws(self) -> dict[Node, FloatArray]:
        step = max(1, len(next(iter(self._draws.values()))) // _DRAWS_STRETCHED)
        return {symbol: draws[::step] for symbol, draws in self._draws.items()}

    def typical_log_likelihood(self) -> float:
        """Its median over the draws."""
        return float(np.median(_evaluated(self._log_likelihood, self._few_draws)))

    def rise_beyond_default(self, default: DefaultPrior) -> Rise:
        """The rise along a location, with the predictor at 0 held as it is."""
        step = {default.symbol: np.zeros(default.symbol.size)}
        step[default.symbol][list(default.places)] = default.sd
        for other in self._model.defaults:
            if other.name in default.intercepts:
                moved = step.setdefault(other.symbol, np.zeros(other.symbol.size))
                moved[list(other.places)] = default.shift * default.sd
        start = default.standardised(self._draws[default.symbol][:1]).mean()
        return self.rise(step, float(start))

    def rise(self, step: Mapping[Node, FloatArray], start: float) -> Rise:
        """The rise on the line through the first draw, which lies `start` steps from the centre.

        The priors of lower levels count as likelihood of the unknowns that they depend on.
        """
        unknowns = self._model.unknowns
        lower = [x.log_prior() for x in unknowns if symbols_in(x.prior.leaves()) & step.keys()]
        total = add_up([self._log_likelihood, *lower])

        def along(z: FloatArray) -> FloatArray:
            values = {symbol: draws[:1] for symbol, draws in self._draws.items()}
            for symbol, unit in step.items():
                values[symbol] = values[symbol] + np.outer(z - start, unit).reshape(
                    -1, *symbol.shape
                )
            return _evaluated(total, values)

        within = along(np.append(_WITHIN, np.clip(start, -2, 2))).max()
        return max(_outwards(along, side, within) for side in (-1, 1))

    def fits_as_well(self, step: Mapping[Node, FloatArray]) -> bool:
        """Whether the first draw loses no likelihood by this step."""
        before = {symbol: draws[:1] for symbol, draws in self._draws.items()}
        after = before | {symbol: before[symbol] + move for symbol, move in step.items()}
        loss = _evaluated(self._log_likelihood, before) - _evaluated(self._log_likelihood, after)
        return bool(loss[0] < _NEAR_THE_TOP)

    def has_open_end(self, default: DefaultPrior) -> bool:
        """Whether an outer one of several ordered numbers fits as well however far out it goes.

        So it is with the cutpoint beside an end category that no row has.
        """
        if len(default.places) < 2:
            return False
        for place, side in ((default.places[0], -1), (default.places[-1], 1)):
            step = np.zeros(default.symbol.size)
            step[place] = side * _STRETCH * default.sd
            if self.fits_as_well({default.symbol: step.reshape(default.symbol.shape)}):
                return True
        return False

    def separates(self, locations: Sequence[DefaultPrior]) -> bool:
        """Whether a predictor fits no worse however far it is stretched, about any tied rows."""
        values = self._few_draws
        stretched = {default.symbol: _STRETCH * values[default.symbol] for default in locations}
        after = _evaluated(self._log_likelihood, values | stretched)
        if np.any(after >= _evaluated(self._log_likelihood, values)):
            return True
        means = {symbol: draws.mean(axis=0) for symbol, draws in values.items()}
        return any(
            self.fits_as_well({symbol: _STRETCH * move for symbol, move in direction.items()})
            for direction in stretches_about_ties(self._log_likelihood, list(stretched), means)
        )


def some_draws(plan: Plan, solution: Solution, needed: set[Node]) -> dict[Node, FloatArray]:
    """Joint draws of at least these unknowns, restoring as little as will do."""
    is_large = sum(x.symbol.size for x in plan.model.unknowns) > _MOST_RESTORED_IN_FULL
    rng = plan.settings.generator("restore", 0)
    if plan.closed_form is not None:
        return by_symbol(plan.model, plan.closed_form.draw(rng, _FEW_DRAWS))
    if solution.reduced_draws is None:
        return by_symbol(plan.model, solution.draws())
    values = by_symbol(plan.reduced_model, solution.reduced_draws())
    if needed <= values.keys():
        return values
    if not is_large:
        return by_symbol(plan.model, solution.draws())
    total = solution.shape[0] * solution.shape[1]
    chosen = np.linspace(0, total - 1, min(total, _FEW_DRAWS), dtype=int)
    values = {symbol: draws[chosen] for symbol, draws in values.items()}
    with Workers(plan.settings.threads) as workers:
        for change in reversed(plan.changes_of_form):
            if not needed <= values.keys():
                values |= change.restore(values, len(chosen), rng, workers)
    return values


def _outwards(along: Callable[[FloatArray], FloatArray], side: int, within: float) -> Rise:
    """Go out on one side until the likelihood falls."""
    z = side * _BEYOND
    found = np.empty(0)
    for first in range(0, len(z), _PROBES_AT_A_TIME):
        found = np.append(found, along(z[first : first + _PROBES_AT_A_TIME]))
        if not found[-1] > max(found.max(), within) - _NEAR_THE_TOP:
            break
    if not np.isfinite([found.max(), within]).all():
        return Rise(0.0, 0.0)
    arrival = np.argmax(found > found.max() - _NEAR_THE_TOP)
    return Rise(float(found.max() - within), float(z[arrival]))


def _evaluated(log_density: Node, values: Mapping[Node, FloatArray]) -> FloatArray:
    (found,) = evaluate_draws([log_density], values)
    return np.where(np.isnan(found), -np.inf, found)
