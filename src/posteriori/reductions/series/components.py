"""Levels, trends and seasons as components whose law does not change over time, with spectra."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node
from posteriori.graph.traverse import deduplicate
from posteriori.reductions.series.even_rows import EvenRows, step_sd
from posteriori.reductions.series.state_space import StateSpace
from posteriori.reductions.series.stationary import Autoregression, as_autoregression

# A relative difference that rounding explains, also after many powers of a transition.
_TOLERANCE = 1e-9


class Spectra(NamedTuple):
    """For an sd of 1: the `cross` spectrum of what is seen with the state, and its `covariance`."""

    cross: NDArray[np.complexfloating]
    covariance: FloatArray


class Component(NamedTuple):
    """state[t] = transition @ state[t - 1] + sd shocks, seen as loading @ state[t].

    No shock is seen before the time `first_shock`. `spectra` takes a circle's frequencies.
    """

    sd: Node
    first_shock: int
    transition: FloatArray
    loading: FloatArray
    spectra: Callable[[FloatArray], Spectra]

    def spectrum(self, omega: FloatArray) -> FloatArray:
        """That of the value that is seen, for an sd of 1."""
        return (self.spectra(omega).cross @ self.loading).real

    def free_response(self, count: int) -> FloatArray:
        """What is seen of the state at time 0 if no shock follows, with a row for each time."""
        rows, power = self.loading[None], self.transition
        while len(rows) < count:
            rows, power = np.vstack([rows, rows @ power]), power @ power
        return rows[:count]


class Components(NamedTuple):
    """Those whose transitions are `known`, and at most one autoregression whose lags may not be."""

    known: list[Component]
    autoregression: Autoregression | None

    def poles(self) -> NDArray[np.inexact]:
        """The eigenvalues of the known transitions."""
        return np.concatenate([np.linalg.eigvals(part.transition) for part in self.known])


def components_of(space: StateSpace, even: EvenRows) -> Components | None:
    """The paths as components, if none changes its law over time, and one at least is known."""
    known: list[Component] = []
    autoregression = None
    walk_sds: list[Node] = []
    walk_loadings: list[FloatArray] = []
    for path, seen in zip(space.paths, space.seen, strict=True):
        element, loading = seen.element[even.timed], seen.weight[even.timed]
        is_seen_on_time = (path.positions[element] == even.times)[element >= 0].all()
        if not is_seen_on_time:
            return None
        sd = step_sd(path)
        if sd is None:
            if autoregression or len(even.bare) or (loading != 1).any():
                return None
            if (autoregression := as_autoregression(path)) is None:
                return None
        elif np.array_equal(loading, even.times >= len(path.lags)):
            known.append(_with_known_lags(sd, np.concatenate(path.lags)))
        elif path.is_walk:
            walk_sds.append(sd)
            walk_loadings.append(loading)
        else:
            return None
    harmonics = _harmonics(walk_sds, walk_loadings, even.times)
    if harmonics is None or not (known or harmonics):
        return None
    return Components(known + harmonics, autoregression)


def _with_known_lags(sd: Node, lags: FloatArray) -> Component:
    """An autoregression, whose state is its next values. Its spectrum is 1 / |A(ω)|²."""
    identity, ahead = np.eye(len(lags)), np.arange(len(lags))

    def spectra(omega: FloatArray) -> Spectra:
        phases = np.exp(-1j * np.outer(omega, ahead))
        cross = phases / np.abs(np.exp(1j * omega) - phases @ lags)[:, None] ** 2
        autocovariances = cross.mean(0).real
        return Spectra(cross, autocovariances[abs(ahead[:, None] - ahead)])

    return Component(sd, len(lags), np.vstack([identity[1:], lags[::-1]]), identity[0], spectra)


def _harmonics(
    sds: Sequence[Node], loadings: Sequence[FloatArray], times: IntArray
) -> list[Component] | None:
    """A component for each set of walks with one sd, if all are the amplitudes of harmonics."""
    by_sd: dict[Node, list[FloatArray]] = {}
    for sd, loading in zip(deduplicate(sds), loadings, strict=True):
        by_sd.setdefault(sd, []).append(loading)
    is_later = times > 0  # a row at time 0 may see other paths, but no walk
    components = []
    for sd, columns in by_sd.items():
        component = _rotating(sd, times[is_later], np.column_stack(columns)[is_later])
        if component is None:
            return None
        components.append(component)
    return components


def _rotating(sd: Node, times: IntArray, loadings: FloatArray) -> Component | None:
    """Walks of one sd, if their loadings rotate by the same angles at each step."""
    has_next = np.flatnonzero(np.diff(times) == 1)
    rotation = np.linalg.lstsq(loadings[has_next], loadings[has_next + 1])[0]
    eigenvalues, eigenvectors = np.linalg.eig(rotation)
    adjoint = eigenvectors.conj().T
    is_unitary = are_close(adjoint @ eigenvectors, np.eye(len(rotation)))
    if not (is_unitary and are_close(abs(eigenvalues), 1.0)):
        return None
    at_time_zero = loadings[0] @ eigenvectors / eigenvalues ** times[0]

    def spectra(omega: FloatArray) -> Spectra:
        # Along each eigenvector, a random walk's spectrum is shifted to the angle of the rotation.
        shifted = 0.25 / np.sin((omega[:, None] - np.angle(eigenvalues)) / 2) ** 2
        covariance = ((eigenvectors * shifted.mean(0)) @ adjoint).real
        return Spectra((at_time_zero * shifted) @ adjoint, covariance)

    component = Component(sd, 1, rotation, (at_time_zero @ adjoint).real, spectra)
    implied_loadings = component.free_response(times[-1] + 1)[times]
    return component if are_close(implied_loadings, loadings) else None


def are_close(a: NDArray[np.inexact], b: FloatArray | float) -> bool:
    """Relative to the largest value in each column of a matrix b, or to 1."""
    sizes = np.abs(b).max(0, initial=1.0) if np.ndim(b) == 2 else 1.0
    return bool((np.abs(a - b) <= _TOLERANCE * sizes).all())
