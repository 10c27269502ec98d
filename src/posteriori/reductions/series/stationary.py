"""A stationary autoregression on the circle of time, where its coefficients may be unknown.

The true path is the cyclic one plus H t, where H is the response to shocks in the first p steps.
A flat t frees the first p values from the last ones, and p more rows give them their true prior.
"""

from typing import Any, NamedTuple

import numpy as np

from posteriori.graph import Node, as_node
from posteriori.graph.matrices import product
from posteriori.graph.structure import take


class Wrapped(NamedTuple):
    """Over the real and then the imaginary parts of the waves: the spectrum, and rows of columns.

    `responses` is H. The path's first p shocks are standard normal; `crosses` has the covariances
    of the cyclic ones with the path, `spread` those with each other, and `slopes` their slopes in
    t. `change` is that of the log determinant.
    """

    power: Any
    responses: Any
    crosses: Any
    spread: Any
    slopes: Any
    change: Any


class Stationary(NamedTuple):
    """A path whose `lags` and `sd` are the same at every step but the first p."""

    path: Any
    lags: list[Node]
    sd: Node

    @classmethod
    def of(cls, path: Any) -> "Stationary | None":
        order = len(path.lags)
        if path.groups or path.is_walk or path.positions[0] or len(path.positions) <= order:
            return None
        sd, *lags = (_steady(as_node(each), order) for each in (path.scale, *path.lags))
        if sd is None or any(each is None for each in lags) or np.diff(path.positions).max() > 1:
            return None
        return cls(path, lags, sd)  # type: ignore[arg-type]

    def wrapped(self, omega: np.ndarray, copies: np.ndarray, weight: float) -> Wrapped:
        """At frequencies that each stand for some `copies`, for rows of that weight."""
        order, root, sizes = len(self.lags), np.sqrt(weight), np.tile(copies / copies.sum(), 2)
        terms: list[Any] = [1.0, *(-each for each in self.lags)]

        def turns(time: int) -> np.ndarray:
            return np.r_[np.cos(omega * time), -np.sin(omega * time)] * np.sqrt(sizes)

        # With A = Σ terms[j] e^(-iωj), a shock at time k gives e^(-iωk) conj(A) / |A|².
        cosines, sines = (
            sum(x * np.tile(wave(omega * j), 2) for j, x in enumerate(terms))
            for wave in (np.cos, np.sin)
        )
        unit = 1 / (cosines * cosines + sines * sines)
        responses: Any = as_node(
            [unit * sum(x * turns(k - j) for j, x in enumerate(terms)) for k in range(order)]
        )
        scales, shocks = [_at(self.path.scale, k) for k in range(order)], []
        for k, scale in enumerate(scales):
            lags = enumerate(self.path.lags[:k], 1)
            shocks.append((turns(k) - sum(_at(x, k) * turns(k - j) for j, x in lags)) / scale)
        first: Any = as_node(shocks)
        power = self.sd**2 * unit
        crosses = first * power
        # The Jacobian from t to the first values is 1 / Π |A|.
        change = 2 * sum(map(np.log, scales)) - np.sum(np.tile(copies, 2) * np.log(unit)) / 2
        spread, slopes = (product(first, each, False, True) for each in (crosses, responses))
        return Wrapped(power * weight, responses * root, crosses * root, spread, slopes, change)


def _at(values: Any, step: int) -> Node:
    return take(as_node(values), min(step, values.size - 1))


def _steady(values: Node, first: int) -> Node | None:
    """The one value from that step on, if it can be seen to be one."""
    if values.size > 1 and (values.op not in ("take", "constant") or np.ptp(values.value[first:])):
        return None
    return _at(values, first)
