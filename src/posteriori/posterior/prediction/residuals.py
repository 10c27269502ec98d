"""The correlated residuals of predicted rows, given the fitted residuals of their groups."""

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
from posteriori.model import Observation
from posteriori.posterior.marginals.streaming import require_room
from posteriori.posterior.prediction.populations import KINDS, groupings
from posteriori.reductions.reduction import Values

# The option `groups=`
Groups: TypeAlias = str | Mapping[str, str]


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


@dataclass(frozen=True)
class PredictedResiduals:
    """Those of some rows, which have `places` among the distinct `cells`, and known `errors`.

    A cell that `is_forecast` follows the fitted residuals of its group. The others are a fresh
    copy of the data, since the fitted residual of a row would only give back its outcome.
    """

    fit: Fit
    observed: Observation
    target: Observation
    seen: Cells
    cells: Cells
    places: IntArray
    is_forecast: BoolArray
    errors: FloatArray | None

    @classmethod
    def of(
        cls, fit: Fit, target: Node | Observation, new: Table | None, groups: Groups
    ) -> "PredictedResiduals | None":
        """None unless the observed variable is correlated, and the rows have groups and times."""
        if isinstance(target, Node):
            return None
        observed = next((x for x in fit.model.observations if x.name == target.name), None)
        if observed is None or not isinstance(rows := observed.distribution, CorrelatedRows):
            return None
        timetable = rows.timetable
        located = timetable.located(new)
        if located is None:
            return None
        seen, wanted, errors = located
        kind = groups if isinstance(groups, str) else groups.get(timetable.grouping, "known")
        follows_fit = kind == "known" and not fit.is_prior
        if follows_fit and fit.missing_rows is not None:
            fit.require_rows('A forecast of correlated residuals, unlike groups="new",')
        cells, places = wanted.distinct()
        joint = seen.followed_by(cells).distinct()[1]
        is_fitted = np.isin(joint[len(seen.time) :], joint[: len(seen.time)])
        return cls(fit, observed, target, seen, cells, places, ~is_fitted & follows_fit, errors)

    def outcomes(
        self, noise_at: Callable[[int], np.random.Generator] | None
    ) -> tuple[Node | Observation, Values]:
        """What has the outcomes, or without noise their means, as its expected value.

        It is in the target's symbols and in some more, whose draws come with it.
        """
        rows, gaussian = self.observed.distribution, Gaussian.of(self.target.distribution)
        assert isinstance(rows, Correlated)
        if noise_at is None and not self.is_forecast.any():
            return self.target, {}
        values = by_symbol(self.fit.model, self.fit.solution.draws())
        shape = (max(map(len, values.values())), len(self.cells.time))
        require_room(*shape)
        ahead, copied = np.flatnonzero(self.is_forecast), np.flatnonzero(~self.is_forecast)
        kriging = Kriging(rows.structure, self.seen, self.cells.at(ahead), rows.shares is not None)
        seen = seen_residuals(rows, self.observed.values, kriging.needed, values)
        shares = 1.0 if self.errors is None else np.sqrt(1 - (self.errors / gaussian.sd) ** 2)
        if noise_at is None:
            means, variances = np.zeros(shape), np.ones(shape)
            means[:, ahead], variances[:, ahead] = kriging.moments(*seen)
            _require_defined(np.where(variances > 0, variances, np.nan))
            distribution, drawn = _given_moments(gaussian, shares, (means, variances), self.places)
            return replace(self.target, distribution=distribution), drawn

        rng = noise_at(zlib.crc32(np.column_stack(self.cells).tobytes()))
        residuals, correlated = np.empty(shape), symbol("residuals", shape[1:])
        if ahead.size:
            residuals[:, ahead] = kriging.draw(*seen, rng)
        if copied.size:
            whitening = Whitening(rows.structure, self.cells.at(copied), has_shares=False)
            residuals[:, copied] = whitening.draw(seen.coefficients, rng)
        _require_defined(residuals)
        drawn = {correlated: residuals}
        normal = gaussian.centre + gaussian.sd * shares * take(correlated, self.places)
        if self.errors is not None:
            own = symbol("errors", self.places.shape)
            drawn[own] = rng.standard_normal((shape[0], own.size))
            normal = normal + self.errors * own
        return as_node(np.exp(normal) if gaussian.is_logged else normal), drawn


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
    distributions = (observed.distribution for observed in fit.model.observations)
    own = {x.timetable.grouping for x in distributions if isinstance(x, CorrelatedRows)}
    own -= groupings(fit.model).keys()
    return {name: kind for name, kind in groups.items() if name not in own or kind not in KINDS}
