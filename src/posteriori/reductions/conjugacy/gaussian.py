"""Regressions: Gaussian or flat priors and Gaussian rows, with at most one unknown scale σ.

    y ~ Normal(offset + X w, sd σ),    w ~ Normal(0, σ) or flat,    1 / σ² ~ Gamma

`Coefficients` brings the model into this form, and a conjugate belief holds the posterior.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from posteriori import linalg
from posteriori.arrays import FloatArray, IntArray
from posteriori.conjugate import KnownNoiseRegression, UnknownNoiseRegression
from posteriori.distributions import (
    Distribution,
    Gamma,
    LogNormal,
    MultivariateNormal,
    Normal,
    StudentT,
)
from posteriori.graph import Node, Shape, symbols_in
from posteriori.model import Observation, Unknown
from posteriori.reductions.conjugacy.block import (
    BeliefBlock,
    BlockState,
    Mismatch,
    known,
    require,
    weighted_sum,
    weights_of,
)
from posteriori.reductions.conjugacy.coefficients import (
    Coefficients,
    Growth,
    LinearForm,
    common_group,
)
from posteriori.reductions.conjugacy.derived import Exponentiated, distribution_of
from posteriori.reductions.conjugacy.elements import gamma_prior
from posteriori.reductions.conjugacy.powers import read_power
from posteriori.reductions.conjugacy.relabelling import carry_priors
from posteriori.reductions.reduction import Values

_RegressionBelief = KnownNoiseRegression | UnknownNoiseRegression


class _Rows(NamedTuple):
    """Independent rows y ~ Normal(x @ w[group], sd σ), each counted `weights` times."""

    x: FloatArray
    y: FloatArray
    sd: FloatArray
    weights: FloatArray | None
    group: IntArray
    log_jacobian: float = 0.0


class Regression(BeliefBlock[_RegressionBelief]):
    """One regression. σ is the one unknown that is not Gaussian, to the `power`."""

    title = "Normal linear regression"
    per_label = False

    def __init__(
        self, unknowns: Sequence[Unknown], earlier: Self | None = None, power: float = 0
    ) -> None:
        super().__init__(unknowns)
        self.power: float = earlier.power if earlier else power
        before = earlier.coefficients if earlier else None
        self.coefficients: Coefficients = Coefficients(unknowns, self.power, self.per_label, before)
        noise, growth = self.coefficients.noise, self.coefficients.growth

        batch = (self.coefficients.group_count,) if self.per_label else ()
        mean, sd = np.zeros((*batch, self.coefficients.size)), self.coefficients.prior_sds
        if noise is None:
            self.belief = KnownNoiseRegression(mean, sd, noise_sd=1.0)
        else:
            self.precision_prior: FloatArray = gamma_prior(noise, -2 * self.power)
            if earlier and growth:
                carry_priors(self.precision_prior, growth.groups, earlier.precision_prior)
            require(np.isfinite(self.precision_prior))
            shape, scale = self.precision_prior.T.reshape(2, *batch)
            self.belief = UnknownNoiseRegression(mean, sd, shape=shape, scale=scale)
        if earlier and growth:
            self.belief = self._with_data_of(earlier, growth)
            self.constant = earlier.constant

    def observe(self, observed: Observation) -> Self:
        if type(observed.distribution) is MultivariateNormal:
            rows = self._decorrelated_rows(observed)
        else:
            rows = self._scalar_rows(observed)
        require(np.isfinite(rows.x).all() and np.isfinite(rows.y + rows.sd).all())
        require(rows.sd > 0)
        at = rows.group if self.per_label else None
        belief = self.belief.update(
            rows.x, rows.y, noise_scale=rows.sd, weights=rows.weights, at=at
        )
        return self.changed(belief=belief, constant=self.constant + rows.log_jacobian)

    def draw(self, rng: np.random.Generator, count: int) -> Values:
        if isinstance(self.belief, KnownNoiseRegression):
            return self.coefficients.values(self.belief.draw(rng, count), np.ones(count))
        draws = self.belief.draw(rng, count)
        return self.coefficients.values(draws["coefficients"], draws["variance"])

    def mode(self) -> Values:
        own = self.coefficients
        variance: FloatArray = np.ones(1)
        if isinstance(self.belief, UnknownNoiseRegression):
            # At the mode of w, the declared unknowns have the density v^-exponent exp(-scale / v)
            # in v = σ². Each element whose prior sd holds σ adds 1/2 to the exponent.
            centred_count = sum(node.size for node in own.forms if node not in own.noncentred)
            exponent = self.belief.shape + centred_count / own.group_count / 2 + 0.5 / self.power
            variance = np.where(exponent < 0, np.nan, np.divide(self.belief.scale, exponent))[None]
        values = own.values(self.belief.loc[None], variance)
        return {node: only_row for node, (only_row,) in values.items()}

    def marginal(self, expression: Node) -> Distribution:
        noise = self.coefficients.noise
        if noise and symbols_in([expression]) == {noise.symbol}:
            return self._marginal_of_noise(expression, noise.symbol)
        if expression.op == "exp":
            return _exponentiated(self.marginal(expression.args[0]))
        try:
            form = self.coefficients.read(expression, expression.shape)
        except Mismatch:
            require(self.per_label and noise is None)
            return self._marginal_across_groups(expression)
        return self._distribution_of(form, 0.0, expression.shape)

    def predictive(self, observed: Observation, noise: bool) -> Distribution:
        mean, sd = self._mean_and_sd(observed)
        shape = observed.values.shape
        linear = self._distribution_of(mean, sd * noise, shape)
        if type(observed.distribution) is Normal:
            return linear
        # A lognormal row has the expected value exp(mean + sd² / 2).
        require(noise or type(linear) is Normal)
        return _exponentiated(linear, 0.0 if noise else sd.reshape(shape) ** 2 / 2)

    def saved(self) -> BlockState:
        return super().saved()._replace(power=self.power)

    @classmethod
    def _before_data(cls, unknowns: Sequence[Unknown], state: BlockState) -> Self:
        return cls(unknowns, power=state.power or 0)

    def _with_data_of(self, earlier: Self, growth: Growth) -> _RegressionBelief:
        """This block's prior belief, with the earlier one's sufficient statistics."""
        state, old_state = self.belief.state, earlier.belief.state
        size, old_size = self.coefficients.size, earlier.coefficients.size
        if not self.per_label and size > old_size:
            # The old QR triangle serves as rows, with zeros for the new coefficients.
            rows = np.zeros((old_size + 1, size + 1))
            rows[:, [*growth.columns, -1]] = old_state["data.triangle"]
            old_state["data.triangle"] = linalg.add_rows(state["data.triangle"], rows)
        for key, statistics in old_state.items():
            if key.startswith("data."):
                state[key][growth.groups if self.per_label else ...] = statistics
        return self.belief.from_state(state)

    def _mean_and_sd(self, observed: Observation) -> tuple[LinearForm, FloatArray]:
        """Each row's mean, and its sd in units of σ."""
        require(type(observed.distribution) in (Normal, LogNormal))
        mean, sd = observed.distribution.leaves()
        form = self.coefficients.read(mean, observed.values.shape)
        multiples, sigma_group = self.coefficients.in_sigmas(sd, observed.values.shape)
        group = common_group(form.group, sigma_group).clip(min=0)  # any will do for a constant
        return form._replace(group=group), multiples

    def _scalar_rows(self, observed: Observation) -> _Rows:
        mean, sd = self._mean_and_sd(observed)
        y, weights, log_jacobian = observed.values.ravel(), weights_of(observed), 0.0
        if type(observed.distribution) is LogNormal:
            y = np.log(y)
            log_jacobian = -weighted_sum(y, weights)
        return _Rows(mean.loading, y - mean.offset, sd, weights, mean.group, log_jacobian)

    def _decorrelated_rows(self, observed: Observation) -> _Rows:
        """Each component of a vector, less what the earlier ones explain, is independent noise."""
        require(not self.per_label)
        factor = self.coefficients.cholesky_in_sigmas(observed.distribution)
        mean = self.coefficients.read(observed.distribution.mean, observed.values.shape)
        y, order, sds = observed.values.ravel(), len(factor), np.diagonal(factor)
        table = np.column_stack([mean.loading, y - mean.offset])
        by_vector = table.reshape(-1, order, table.shape[1])
        table = np.linalg.solve(factor / sds, by_vector).reshape(len(y), -1)
        weights = weights_of(observed)
        if weights is not None:
            weights = weights.repeat(order)
        row_sds = np.tile(sds, len(y) // order)
        return _Rows(table[:, :-1], table[:, -1], row_sds, weights, mean.group)

    def _distribution_of(
        self, form: LinearForm, noise_sd: FloatArray | float, shape: Shape
    ) -> Distribution:
        """That of the form's elements, plus independent noise of `noise_sd` times σ."""
        require(np.isfinite(form.loading).all() and np.isfinite(form.offset + noise_sd).all())
        require(form.loading.any() or np.any(noise_sd))
        belief = self.belief[form.group.clip(min=0)] if self.per_label else self.belief
        linear = belief.predictive(form.loading, noise=False)
        loc = (linear.loc + form.offset).reshape(shape)
        if isinstance(belief, KnownNoiseRegression):
            return Normal(loc, np.hypot(linear.scale, noise_sd).reshape(shape))
        sigma = np.sqrt(belief.scale / belief.shape)
        scale = np.hypot(linear.scale, noise_sd * sigma).reshape(shape)
        return StudentT(known(linear.df, (loc.size,)).reshape(shape), loc, scale)

    def _marginal_of_noise(self, expression: Node, noise: Node) -> Distribution:
        """A power of the noise is one of the precision, noise^(-2 power), which is gamma."""
        assert isinstance(self.belief, UnknownNoiseRegression)
        form = read_power(expression, {noise: 0}, expression.shape)
        precision = Gamma(np.ravel(self.belief.shape), rate=np.ravel(self.belief.scale))
        of_precision = form._replace(power=form.power / (-2 * self.power))
        return distribution_of(of_precision, precision, expression.shape)

    def _marginal_across_groups(self, expression: Node) -> Distribution:
        """A sum of independent normals, one from each label's regression."""
        offset, loading = self.coefficients.read_across_groups(expression)
        by_group = self.belief.predictive(loading, noise=False)
        mean, sd = offset + by_group.mean.sum(1), np.linalg.norm(by_group.sd, axis=1)
        return Normal(mean.reshape(expression.shape), sd.reshape(expression.shape))


class Regressions(Regression):
    """One regression per label."""

    per_label = True


def _exponentiated(x: Distribution, shift: FloatArray | float = 0.0) -> Distribution:
    """The distribution of exp(x + shift)."""
    if type(x) is StudentT:
        return Exponentiated(StudentT(x.df, x.loc + shift, x.scale))
    require(type(x) is Normal)
    return LogNormal(x.mean + shift, x.sd)
