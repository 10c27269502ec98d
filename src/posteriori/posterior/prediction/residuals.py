"""The correlated residuals of predicted rows, given the fitted residuals of their groups."""

import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from posteriori.arrays import BoolArray, FloatArray, IntArray
from posteriori.data import Table
from posteriori.distributions import Distribution
from posteriori.distributions.correlated.kriging import Kriging
from posteriori.distributions.correlated.rows import Correlated, Gaussian
from posteriori.distributions.correlated.whitening import Cells, Whitening
from posteriori.errors import ModelError
from posteriori.formula.outcomes.residuals import CorrelatedRows
from posteriori.graph import Node, Tensor, as_node, evaluate_draws, symbol, symbols_in
from posteriori.graph.slicing import elements
from posteriori.graph.structure import broadcast_to, take
from posteriori.inference.fit import Fit
from posteriori.inference.solution import by_symbol
from posteriori.model import Model, Observation, Unknown
from posteriori.model.model import with_values
from posteriori.posterior.marginals.streaming import require_room
from posteriori.posterior.prediction.averaging import population_average
from posteriori.posterior.prediction.populations import (
    KINDS,
    Kinds,
    expected,
    groupings,
    residual_groupings,
)
from posteriori.reductions.reduction import Values

# The option `groups=`
Groups: TypeAlias = str | Mapping[str, str]
# Above the position of any element, by which its block's noise is seeded
_FIRST_SEED = 1 << 40


class SeenResiduals(NamedTuple):
    """The arguments of `Kriging.moments`, with a row for each draw."""

    coefficients: FloatArray
    residuals: FloatArray
    shares: FloatArray | None


def seen_residuals(rows: Correlated, x: Tensor, chosen: IntArray, values: Values) -> SeenResiduals:
    """The standardised residuals of some rows whose values are x."""
    count = max(map(len, values.values()))

    def drawn(expression: Tensor, positions: IntArray | None = None) -> FloatArray:
        node = as_node(expression)
        if positions is not None:
            node = elements(broadcast_to(node, rows.time.shape), positions)
        (found,) = evaluate_draws([node], {key: values[key] for key in symbols_in([node])})
        return np.broadcast_to(found, (count, node.size))

    require_room(count, len(chosen))
    if not len(chosen):
        return SeenResiduals(drawn(rows.coefficients), np.empty((count, 0)), None)
    residuals = drawn(Gaussian.of(rows.distribution).standardised(x), chosen)
    shares = None if rows.shares is None else drawn(rows.shares, chosen)
    return SeenResiduals(drawn(rows.coefficients), residuals, shares)


def log_densities_given(
    observed: Observation, seen: IntArray, unseen: IntArray, values: Values
) -> FloatArray:
    """The log density of each of some correlated rows given just the `seen`, shaped (draw, row)."""
    rows = observed.distribution
    assert isinstance(rows, Correlated)
    cells = rows.cells
    kriging = Kriging(rows.structure, cells.at(seen), cells.at(unseen), rows.shares is not None)
    moments = kriging.moments(*seen_residuals(rows, observed.values, seen[kriging.needed], values))
    chosen = rows.map_rows(
        lambda leaf, axes: leaf if axes or np.size(leaf) == 1 else elements(as_node(leaf), unseen)
    )
    shares = 1.0 if chosen.shares is None else chosen.shares
    gaussian, places = Gaussian.of(chosen.distribution), np.arange(len(unseen))
    distribution, drawn = _given_moments(gaussian, shares, moments, places)
    terms, drawn = as_node(distribution.log_density(observed.values[unseen])), values | drawn
    return evaluate_draws([terms], {key: drawn[key] for key in symbols_in([terms])})[0]


def _given_moments(
    gaussian: Gaussian,
    shares: Tensor | float,
    moments: tuple[FloatArray, FloatArray],
    places: IntArray,
) -> tuple[Distribution, Values]:
    """The rows' distribution, given the moments of their residuals' correlated parts."""
    mean, variance = (symbol(name, moments[0].shape[1:]) for name in ("mean", "variance"))
    explained = shares**2 * (1 - take(variance, places))
    distribution = gaussian.given(shares * take(mean, places), 1 - explained)
    return distribution, {mean: moments[0], variance: moments[1]}


class _Source(NamedTuple):
    """Fitted correlated `rows` with their `values`: outcomes, or the symbol of latent residuals.

    The latter are the unknown `latent` in the model of the rows to predict.
    """

    rows: CorrelatedRows
    values: Tensor
    latent: Unknown | None


def _source(fitted: Model, model: Model, target: Observation) -> _Source | None:
    for observed in fitted.observations:
        if observed.name == target.name and isinstance(observed.distribution, CorrelatedRows):
            return _Source(observed.distribution, observed.values, None)
    for unknown in fitted.unknowns:
        if isinstance(unknown.prior, CorrelatedRows):
            (latent,) = (other for other in model.unknowns if other.name == unknown.name)
            if latent.symbol in symbols_in(target.distribution.leaves()):
                return _Source(unknown.prior, unknown.symbol, latent)
    return None


@dataclass(frozen=True)
class PredictedResiduals:
    """Those of some rows, which have `places` among the distinct `cells`, and known `errors`.

    A cell that `is_forecast` follows the fitted residuals of its group. The others are a fresh
    copy of the data, since the fitted residual of a row would only give back its outcome.
    """

    fit: Fit
    source: _Source
    seen: Cells
    cells: Cells
    places: IntArray
    is_forecast: BoolArray
    errors: FloatArray | None

    @classmethod
    def of(
        cls, fit: Fit, model: Model, target: Node | Observation, new: Table | None, groups: Groups
    ) -> "PredictedResiduals | None":
        """None unless the target is correlated, and its rows have groups and times."""
        source = None if isinstance(target, Node) else _source(fit.model, model, target)
        asked = [groups] if isinstance(groups, str) else list(groups.values())
        if source is None or "average" in asked:
            return None
        timetable = source.rows.timetable
        if (located := timetable.located(new)) is None:
            return None
        seen, wanted, errors = located
        kind = groups if isinstance(groups, str) else groups.get(timetable.grouping, "known")
        follows_fit = kind == "known" and not fit.is_prior
        if follows_fit:
            fit.require_rows('A forecast of correlated residuals, unlike groups="new",')
        cells, places = wanted.distinct()
        joint = seen.followed_by(cells).distinct()[1]
        is_fitted = np.isin(joint[len(seen.time) :], joint[: len(seen.time)])
        return cls(fit, source, seen, cells, places, ~is_fitted & follows_fit, errors)

    def expected(self, target: Observation) -> tuple[Node | Observation, Values]:
        """What has the rows' means as its expected value, and the draws of its further symbols."""
        latent, gaussian = self.source.latent, self._gaussian(target)
        distribution = gaussian.distribution()
        drawn: Values = {}
        if self.is_forecast.any():
            kriging, seen = self._kriging()
            means, variances = np.zeros(self._shape), np.ones(self._shape)
            means[:, self.is_forecast], variances[:, self.is_forecast] = kriging.moments(*seen)
            _require_defined(np.where(variances > 0, variances, np.nan))
            moments, shares = (means, variances), self._shares(gaussian)
            distribution, drawn = _given_moments(gaussian, shares, moments, self.places)
        if latent is None:
            return replace(target, distribution=distribution), drawn
        return population_average(expected(target), [replace(latent, prior=distribution)]), drawn

    def outcomes(
        self, target: Observation, noise_at: Callable[[int], np.random.Generator]
    ) -> tuple[Node | Observation, Values]:
        """The outcomes, or their independent rows given latent residuals, with further draws."""
        # Other cells have other noise, and it is apart from that of any block of outcomes.
        rng = noise_at(_FIRST_SEED + zlib.crc32(np.column_stack(self.cells).tobytes()))
        kriging, seen = self._kriging()
        residuals, is_copy = np.empty(self._shape), ~self.is_forecast
        if self.is_forecast.any():
            residuals[:, self.is_forecast] = kriging.draw(*seen, rng)
        if is_copy.any():
            whitening = Whitening(kriging.structure, self.cells.at(is_copy), has_shares=False)
            residuals[:, is_copy] = whitening.draw(seen.coefficients, rng)
        _require_defined(residuals)

        gaussian, correlated = self._gaussian(target), symbol("residuals", self._shape[1:])
        drawn: Values = {correlated: residuals}
        sd = gaussian.sd * self._shares(gaussian)
        normal = gaussian.centre + sd * take(correlated, self.places)
        if (latent := self.source.latent) is not None:
            distribution = with_values(target.distribution, {latent.symbol: normal})
            return replace(target, distribution=distribution), drawn
        if self.errors is not None:
            own = symbol("errors", self.places.shape)
            drawn[own] = rng.standard_normal((len(residuals), own.size))
            normal = normal + self.errors * own
        return as_node(np.exp(normal) if gaussian.is_logged else normal), drawn

    @property
    def _shape(self) -> tuple[int, int]:
        return math.prod(self.fit.solution.shape), len(self.cells.time)

    def _gaussian(self, target: Observation) -> Gaussian:
        latent = self.source.latent
        distribution = target.distribution if latent is None else latent.prior
        is_joint = isinstance(distribution, Correlated)
        return Gaussian.of(distribution.distribution if is_joint else distribution)

    def _shares(self, gaussian: Gaussian) -> Tensor | float:
        return 1.0 if self.errors is None else np.sqrt(1 - (self.errors / gaussian.sd) ** 2)

    def _kriging(self) -> tuple[Kriging, SeenResiduals]:
        require_room(*self._shape)
        rows, ahead = self.source.rows, self.cells.at(self.is_forecast)
        kriging = Kriging(rows.structure, self.seen, ahead, rows.shares is not None)
        values = by_symbol(self.fit.model, self.fit.solution.draws())
        return kriging, seen_residuals(rows, self.source.values, kriging.needed, values)


def _require_defined(draws: FloatArray) -> None:
    if np.isnan(draws).any():
        raise ModelError(
            "With these rows a group is too large for the negative correlations that the fit "
            'allows. Predict fewer rows of a group, or fit with priors={"cosy": "Uniform(0, 1)"}.'
        )


def of_group_effects(fit: Fit, groups: Groups) -> Groups:
    """The option `groups=`, without the groupings that only have correlated residuals."""
    if not isinstance(groups, Mapping):
        return groups
    distributions = [observed.distribution for observed in fit.model.observations]
    distributions += [unknown.prior for unknown in fit.model.unknowns]
    own = {x.timetable.grouping for x in distributions if isinstance(x, CorrelatedRows)}
    own -= groupings(fit.model).keys()
    return {name: kind for name, kind in groups.items() if name not in own or kind not in KINDS}


def with_latent_kinds(
    kinds: Kinds, fitted: Model, residuals: PredictedResiduals | None, noise: bool
) -> Kinds:
    """Latent residuals are left to `residuals`, or else drawn with the noise, or averaged over."""
    latent = residual_groupings(fitted)
    others = {name: kind for name, kind in kinds.items() if name not in latent}
    if residuals is not None:
        return others
    is_drawn = noise and "average" not in others.values()
    return others | dict.fromkeys(latent, "new" if is_drawn else "average")
