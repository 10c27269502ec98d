"""`LatentSampler`: the chains, their warm-up, and the reviews of their tuning."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posteriori.arrays import FloatArray
from posteriori.blas import one_blas_thread
from posteriori.methods.latent.chain import Chain, LatentTarget
from posteriori.methods.latent.copula import Copula, fitted_copula
from posteriori.methods.latent.effort import (
    Effort,
    allowed_time,
    needed_multiple,
    needed_overrun,
    time_of_effects,
    time_of_hyperparameters,
)
from posteriori.methods.latent.sweeps import INFO, LEAST_METROPOLIS_ACCEPTANCE, WIDEST_ANGLE
from posteriori.methods.latent.whitening import Quadratic
from posteriori.methods.sampler import Report, Run, by_name, new_signals
from posteriori.methods.threads import Workers

# Chains start further apart than the posterior is wide, so that R-hat can tell if they fail to mix.
_START_IN_SDS = 2.0
_START_ATTEMPTS = 8  # each halves the distance from the pilot's point
# A point is implausible if it lies this many nats below another, and one more for each effect.
_IMPLAUSIBLE_NATS = 50
_FIRST_STEP_SIZE = 0.5
# Trajectories are short and a rejection loses little, so these are lower than for NUTS.
_ACCEPTANCE = 0.77
_CAREFUL_ACCEPTANCE = 0.95


class _Window(NamedTuple):
    """Its `sweeps`, with a further `widening` of the copula.

    The quadratic is then fitted to so many of its `points`, unless the warm-up ends.
    """

    sweeps: int
    widening: float
    points: int


_WINDOWS = (
    _Window(6, 1.5, 8),
    _Window(10, 1.25, 16),
    _Window(16, 1.1, 40),
    *(_Window(sweeps, 1.0, 40) for sweeps in (30, 60, 120, 240, 400)),
)
_FEWEST_WINDOWS = 4
_ENOUGH_EFFECTIVE_DRAWS = 25  # of every hyperparameter, in the last two windows
_ENOUGH_IF_CAREFUL = 200
_ADAPTATIONS_PER_WINDOW = 5  # each window begins as if the step size had had this many more
_WARM_UP_METROPOLIS_STEPS = 1.3  # in a sweep
# Proposals this much wider than the draws leave the tails sooner, for few more rejections.
_WIDENING = 1.13

# After so many draws the copula and the effort are set again, which spares a long warm-up. Every
# such setting leaves the posterior invariant, and the last one stands.
_REVIEWS = (80, 240, 520)
_MOST_OVERRUNS = 4
_WORTH_MERGING = 0.9  # of the cost; rejections then come in longer runs
# The effects whose mixing is measured: coefficients, and those that are eliminated last
_MOST_WATCHED_COEFFICIENTS = 60
_WATCHED_LAST = 4

# Draws of more coordinates are kept in single precision, if rounding stays below a thousandth of
# each one's sd, as it does within so many sds of 0.
_MOST_IN_DOUBLE_PRECISION = 20_000
_FURTHEST_IN_SINGLE_PRECISION = 1e4
_DRAWS_PER_CONVERSION = 25


class Start(NamedTuple):
    """What a pilot fit found, and how to fit the quadratic again to rows of points.

    `refit` also takes about each hyperparameter's sd.
    """

    quadratic: Quadratic
    copula: Copula
    refit: Callable[[FloatArray, FloatArray], Quadratic | None]


class LatentSampler:
    """Chains of sweeps, as a `Sampler`. They share one approximation, and one tuning."""

    def __init__(
        self, latent: LatentTarget, start: Start, generators: list[np.random.Generator]
    ) -> None:
        self.latent, self.size = latent, latent.target.size
        self.quadratic, self.copula, self._refit = start
        self.chains = [Chain(latent, rng) for rng in generators]
        for chain in self.chains:
            self._disperse(chain)
        self._tune(step_size=_FIRST_STEP_SIZE, angle=WIDEST_ANGLE)
        self._precision: type[np.floating] = np.float64
        self._hyperparameters = latent.layout.hyperparameters
        in_order = latent.layout.coordinates[latent.layout.coordinates < self.size]
        coefficients = latent.coefficients[:_MOST_WATCHED_COEFFICIENTS]
        self._watched = np.union1d(coefficients, in_order[-_WATCHED_LAST:])
        self._effort, self._may_merge = Effort(1.0, 0.0), False
        self._has_run = False  # since the warm-up

    @property
    def divergence_positions(self) -> FloatArray:
        return np.array([chain.state.divergence_position for chain in self.chains])

    @property
    def _step_size(self) -> float:
        return float(self.chains[0].tuning["step_size"])

    @one_blas_thread()
    @np.errstate(all="ignore")
    def prepare(self, workers: Workers, report: Report, careful: bool) -> list[str]:
        count = len(self._hyperparameters)
        self._tune(target_acceptance=_CAREFUL_ACCEPTANCE if careful else _ACCEPTANCE, merges=0)
        self._set_effort(Effort(1.0, _WARM_UP_METROPOLIS_STEPS if count else 0.0))
        needed = _ENOUGH_IF_CAREFUL if careful else _ENOUGH_EFFECTIVE_DRAWS
        last, sweeps = self._warm_up(workers, lambda _: report(0.0), needed)

        later_steps = _settled(last.statistics["step"])
        self._tune(step_size=float(np.exp(np.log(later_steps).mean())), adaptations=0)
        self._widen_angle(_share_accepted(last.statistics))
        self._choose_precision(last.draws)
        self._has_run, self._may_merge = False, not careful
        others = f", and Metropolis steps moved {count} other unknowns with the effects following"
        return [
            f"Ran {len(self.chains)} chains, after {sweeps} warm-up sweeps each: "
            f"HMC moved {self.size - count} effects, whitened by a sparse Gaussian approximation"
            f"{others if count else ''}."
        ]

    @one_blas_thread()
    @np.errstate(all="ignore")
    def run(self, count: int, workers: Workers, report: Report) -> Run:
        """The first run after a warm-up also reviews the tuning, and makes up for slow draws."""
        draws, infos = self._room_for(count)
        reviews = [] if self._has_run else [review for review in _REVIEWS if review < count]
        for first, end in pairwise([0, *reviews, count]):

            def report_part(share: float, first: int = first, end: int = end) -> None:
                report((first + share * (end - first)) / count)

            self._fill(draws[:, first:end], infos[:, first:end], workers, report_part)
            if end < count:
                self._review(draws[:, :end], infos[:, first:end], allowed_time(infos.size))
        for _ in range(_MOST_OVERRUNS if reviews else 0):
            watched = draws[..., np.r_[self._hyperparameters, self._watched]].astype(float)
            if not (overrun := needed_overrun(watched)):
                break
            self._tune(merges=0)  # a merged step can hold a chain for long in a stiff tail
            later_draws, later_infos = self._room_for(round(overrun * count))
            self._fill(later_draws, later_infos, workers, lambda _: report(1.0))
            _thin_into(draws, infos, later_draws, later_infos)
            acceptance = _share_accepted(by_name(infos))
            self._set_effort(
                self._effort.scaled(1 + overrun, 1 + overrun, self._step_size, acceptance)
            )
        self._has_run = True
        return Run(draws, draws[:, :0], by_name(infos))

    def _room_for(self, count: int) -> tuple[FloatArray, NDArray[np.void]]:
        draws = np.empty((len(self.chains), count, self.size), self._precision)
        return draws, np.zeros(draws.shape[:2], INFO)

    def _fill(
        self, draws: FloatArray, infos: NDArray[np.void], workers: Workers, report: Report
    ) -> None:
        signals = new_signals(len(self.chains))
        workers.run(
            [
                partial(self._fill_chain, chain, draws[k], infos[k], signals[k])
                for k, chain in enumerate(self.chains)
            ],
            infos.size * self._effort.cost(self.latent, self._step_size),
            stop=lambda: signals["stop"].fill(1),
            tick=lambda: report(by_name(signals)["done"].mean() / infos.shape[1]),
        )

    def _fill_chain(
        self, chain: Chain, draws: FloatArray, infos: NDArray[np.void], signals: np.void
    ) -> None:
        if draws.dtype == np.float64:
            return chain.run(self.quadratic, self.copula, draws, infos, signals)
        exact = np.empty((_DRAWS_PER_CONVERSION, self.size))
        for first in range(0, len(draws), len(exact)):
            part = slice(first, first + len(exact))
            chain.run(self.quadratic, self.copula, exact[: len(infos[part])], infos[part], signals)
            if signals["stop"]:
                break
            draws[part] = exact[: len(infos[part])]
        return None

    def _disperse(self, chain: Chain) -> None:
        """Place the chain at random, where its density is not far below that of a typical point."""
        order, copula = len(chain.state.z), self.copula
        offset = copula.spread * (copula.cholesky @ chain.rng.standard_normal(len(copula.median)))
        z = chain.rng.standard_normal(order)
        least = self._least_plausible(chain.place(self.quadratic, copula.median, np.zeros(order)))
        for share in 0.5 ** np.arange(_START_ATTEMPTS):
            hyperparameters = copula.median + share * _START_IN_SDS * offset
            if chain.place(self.quadratic, hyperparameters, share * z) > least:
                return
        chain.place(self.quadratic, copula.median, np.zeros(order))

    def _least_plausible(self, log_density: float) -> float:
        return log_density - len(self.latent.layout.signs) - _IMPLAUSIBLE_NATS

    def _warm_up(self, workers: Workers, report: Report, needed: int) -> tuple[Run, int]:
        """Fit the quadratic and the copula to windows of draws, until one has `needed` effective.

        Gives the last window, and the number of sweeps.
        """
        windows: list[FloatArray] = []
        for number, window in enumerate(_WINDOWS):
            self._tune(adaptations=1 + _ADAPTATIONS_PER_WINDOW * number)
            self.copula = self.copula.widened(window.widening)
            points = np.empty((len(self.chains), window.sweeps, self.size))
            infos = np.zeros(points.shape[:2], INFO)
            self._fill(points, infos, workers, report)
            for name in ("step_size", "angle"):
                shared = float(np.median([chain.tuning[name] for chain in self.chains]))
                self._tune(**{name: shared})

            windows.append(points[..., self._hyperparameters])
            recent = np.concatenate(windows[max(number - 1, 1) :] or windows, axis=1)
            effective = self._refit_copula(recent)
            is_last = window is _WINDOWS[-1]
            if is_last or (len(windows) >= _FEWEST_WINDOWS and effective >= needed):
                break
            self._refit_quadratic(_settled(points), window.points)
        sweeps = sum(draws.shape[1] for draws in windows)
        return Run(points, points[:, :0], by_name(infos)), sweeps

    def _refit_copula(self, draws: FloatArray) -> float:
        """Gives the effective number of these draws of the hyperparameters."""
        rows = np.concatenate(draws)
        effective = len(rows) / time_of_hyperparameters(draws)
        self.copula = fitted_copula(rows, effective, self.copula).widened(_WIDENING)
        return effective

    def _refit_quadratic(self, points: FloatArray, count: int) -> None:
        """The chains keep their z, so the new map stands only if it takes each to a fair point."""
        chosen = np.linspace(0, points[..., 0].size - 1, count).astype(int)
        refitted = self._refit(points[np.divmod(chosen, points.shape[1])], self.copula.spread)
        if refitted is None:
            return
        for chain in self.chains:
            least = self._least_plausible(chain.log_density)
            if not chain.place(refitted, chain.hyperparameters, chain.state.z) > least:
                return
        self.quadratic = refitted

    def _review(self, draws: FloatArray, infos: NDArray[np.void], allowed: float) -> None:
        """Fit the copula to all draws so far, and the effort to the latest, which have `infos`."""
        hyperparameters, latest = draws[..., self._hyperparameters].astype(float), -infos.shape[1]
        self._refit_copula(hyperparameters)
        effects = draws[:, latest:, self._watched].astype(float)
        for_effects = needed_multiple(time_of_effects(effects), allowed)
        for_hyperparameters = needed_multiple(
            time_of_hyperparameters(hyperparameters[:, latest:]), allowed
        )
        acceptance = _share_accepted(by_name(infos))
        self._widen_angle(acceptance)
        scaled = partial(self._effort.scaled, step_size=self._step_size, acceptance=acceptance)
        effort = scaled(for_effects, for_hyperparameters)
        if self._may_merge and acceptance:
            # Merged, each kind of move is also rejected whenever the other is.
            merged = scaled(
                for_effects / acceptance, for_hyperparameters / infos["acceptance"].mean()
            )
            if self._is_cheaper_merged(merged, effort):
                self._tune(merges=1)
                effort, self._may_merge = merged, False  # the separate rates can no longer be seen
        self._set_effort(effort)

    def _widen_angle(self, acceptance: float) -> None:
        """As far as the acceptance allows. Chance, or a poorer copula, has narrowed it."""
        angle = self.chains[0].tuning["angle"] * max(acceptance / LEAST_METROPOLIS_ACCEPTANCE, 1)
        self._tune(angle=min(angle, WIDEST_ANGLE))

    def _is_cheaper_merged(self, merged: Effort, separate: Effort) -> bool:
        cost = merged.cost(self.latent, self._step_size, merges=True)
        return cost < _WORTH_MERGING * separate.cost(self.latent, self._step_size)

    def _choose_precision(self, points: FloatArray) -> None:
        if self.size > _MOST_IN_DOUBLE_PRECISION:
            last = points[:, -_DRAWS_PER_CONVERSION:]
            sds = np.maximum(last.std((0, 1)), np.finfo(np.float32).tiny)
            is_near = (np.abs(last[0, -1]) < _FURTHEST_IN_SINGLE_PRECISION * sds).all()
            self._precision = np.float32 if is_near else np.float64

    def _set_effort(self, effort: Effort) -> None:
        self._effort = effort
        self._tune(**effort.tuning())

    def _tune(self, **values: float) -> None:
        for chain in self.chains:
            for name, value in values.items():
                chain.tuning[name] = value


def _share_accepted(statistics: dict[str, FloatArray]) -> float:
    """Of the proposals for the hyperparameters."""
    return float(
        statistics["accepted_proposals"].sum() / max(statistics["factorisations"].sum(), 1)
    )


def _settled(values: FloatArray) -> FloatArray:
    """Those of a window without its first third, in which the chains get used to its tuning."""
    return values[:, values.shape[1] // 3 :]


def _thin_into(
    draws: FloatArray,
    infos: NDArray[np.void],
    later_draws: FloatArray,
    later_infos: NDArray[np.void],
) -> None:
    """Keep evenly spaced draws of both parts in the room of the first, with all their records."""
    count, all_infos = draws.shape[1], np.concatenate([infos, later_infos], axis=1)
    firsts = np.arange(count) * all_infos.shape[1] // count
    kept = np.r_[firsts[1:], all_infos.shape[1]] - 1
    for place, draw in enumerate(kept):
        draws[:, place] = draws[:, draw] if draw < count else later_draws[:, draw - count]
    infos[:] = all_infos[:, kept]
    for name in ("gradients", "factorisations", "accepted_proposals"):
        infos[name] = np.add.reduceat(all_infos[name], firsts, axis=1)
    infos["divergence"] = np.maximum.reduceat(all_infos["divergence"], firsts, axis=1)
