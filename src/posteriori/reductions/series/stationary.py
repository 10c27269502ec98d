"""A stationary autoregression on the circle of time, where its coefficients may be unknown.

With A(ω) = 1 - Σ_j lag_j e^(-iωj), the cyclic path has the spectrum sd² / |A|². The true path is
the cyclic one plus H t, where H is the response to shocks in the first p steps. A flat t frees the
first p values from the last ones, and p more rows give them their true prior.
"""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions.paths import Path
from posteriori.graph import Node, Operand, Tensor, as_node
from posteriori.graph.matrices import product
from posteriori.graph.structure import take
from posteriori.reductions.gaussian.entries import add_up, sum_elements


class WrappedAutoregression(NamedTuple):
    """Its `spectrum`, and p rows each, over the real and then the imaginary parts of a transform.

    `responses` is H. The path's first p shocks are standard normal. `cross_spectra` has the
    covariances of the cyclic ones with the path, `covariance` those with each other, and `slopes`
    their slopes in t. `log_determinant` is to be added to that of the rows.
    """

    spectrum: Node
    responses: Node
    cross_spectra: Node
    covariance: Node
    slopes: Node
    log_determinant: Operand


class Autoregression(NamedTuple):
    """A stationary path whose `lags` and `sd` are the same at every step but the first p."""

    path: Path
    lags: list[Node]
    sd: Node

    def wrapped(
        self, omega: FloatArray, copies: FloatArray, weight: float
    ) -> WrappedAutoregression:
        """At frequencies that each stand for some `copies`, for rows of that weight."""
        order = len(self.lags)
        shares = np.tile(copies / copies.sum(), 2)
        polynomial = list(enumerate([as_node(1.0), *(-lag for lag in self.lags)]))

        def impulse(time: int) -> FloatArray:
            """The transform of a 1 at that time."""
            return np.r_[np.cos(omega * time), -np.sin(omega * time)] * np.sqrt(shares)

        real = add_up(term * np.tile(np.cos(omega * j), 2) for j, term in polynomial)
        imaginary = add_up(term * np.tile(np.sin(omega * j), 2) for j, term in polynomial)
        unit_spectrum = as_node(1 / (real * real + imaginary * imaginary))
        spectrum = self.sd**2 * unit_spectrum

        def response(time: int) -> Node:
            """The transform of the response to a shock at that time: e^(-iωt) conj(A) / |A|²."""
            return unit_spectrum * add_up(term * impulse(time - j) for j, term in polynomial)

        first_sds = [_at_step(self.path.scale, time) for time in range(order)]

        def first_shock(time: int) -> Operand:
            """The transform of the weights that read one of the first shocks off the path."""
            lags = enumerate(self.path.lags[:time], 1)
            expected = add_up(_at_step(lag, time) * impulse(time - j) for j, lag in lags)
            return (impulse(time) - expected) / first_sds[time]

        responses = as_node([response(time) for time in range(order)])
        shocks = as_node([first_shock(time) for time in range(order)])
        cross_spectra = shocks * spectrum
        # The Jacobian from t to the first values is 1 / Π |A|.
        log_jacobian = sum_elements(np.tile(copies, 2) * np.log(unit_spectrum)) / 2
        return WrappedAutoregression(
            spectrum=spectrum * weight,
            responses=responses * np.sqrt(weight),
            cross_spectra=cross_spectra * np.sqrt(weight),
            covariance=product(shocks, cross_spectra, flip_b=True),
            slopes=product(shocks, responses, flip_b=True),
            log_determinant=2 * add_up(np.log(sd) for sd in first_sds) - log_jacobian,
        )


def as_autoregression(path: Path) -> Autoregression | None:
    """The path as an autoregression, if it has a value at every step from time 0 on."""
    order = len(path.lags)
    if path.groups or path.is_walk or len(path.positions) <= order:
        return None
    if path.positions[0] != 0 or np.diff(path.positions).max() > 1:
        return None
    if not all(_is_steady(as_node(values), order) for values in (path.scale, *path.lags)):
        return None
    lags = [_at_step(lag, order) for lag in path.lags]
    return Autoregression(path, lags, _at_step(path.scale, order))


def _at_step(values: Tensor, step: int) -> Node:
    return take(as_node(values), min(step, values.size - 1))


def _is_steady(values: Node, first: int) -> bool:
    """Whether the values can be seen to be equal from that step on."""
    if values.size == 1:
        return True
    # The `value` of a `take` holds its positions, so equal ones mean equal elements.
    return values.op in ("take", "constant") and not np.ptp(values.value[first:])
