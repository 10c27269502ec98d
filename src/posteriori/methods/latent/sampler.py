"""`LatentSampler`: the chains, and their warm-up."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from posteriori.arrays import FloatArray
from posteriori.blas import one_blas_thread
from posteriori.methods.hmc.warmup import target_acceptance
from posteriori.methods.latent.chain import Chain, LatentTarget
from posteriori.methods.latent.copula import Copula, fitted_copula
from posteriori.methods.latent.sweeps import INFO
from posteriori.methods.latent.whitening import Quadratic
from posteriori.methods.sampler import Report, Run, by_name, new_signals
from posteriori.methods.threads import Workers

# Chains start further apart than the posterior is wide, so that R-hat can tell if they fail to mix.
_START_IN_SDS = 2.0
_START_ATTEMPTS = 8  # each halves the distance from the pilot's point
_FIRST_STEP_SIZE = 0.4

# The sweeps of each window, and how much wider than its draws the copula that it uses is
_WINDOWS = ((10, 2.5), (15, 2.0), (25, 1.3), (50, 1.1), (100, 1.0), (200, 1.0), (400, 1.0))
_FEWEST_WINDOWS = 4
_ENOUGH_EFFECTIVE_DRAWS = 50  # of every hyperparameter, in the last two windows
_POINTS_FOR_A_REFIT = 40
_FINAL_SWEEPS = 60
_ADAPTATIONS_PER_WINDOW = 6  # each window begins as if the step size had had this many more

# The lag-one correlation of the slowest hyperparameter's draws. It makes a third of them effective.
_AIMED_CORRELATION = 0.45
_HOPELESS_CORRELATION = 0.97  # more sweeps would only put off the failure
_EXPENSIVE_DRAW = 3_000_000  # instructions, from which slice steps beyond that aim are saved
_THRIFTY_ACCEPTANCE = 0.75  # of expensive trajectories, which then take fewer steps
_FEWEST_SLICE_STEPS = 0.75  # in a sweep
_MOST_SWEEPS_PER_DRAW = 8
_MOST_SLICE_STEPS = 3
_TRIALS_PER_SLICE_STEP = 2

# Draws of more coordinates are kept in single precision, if rounding stays below a thousandth of
# each one's sd, as it does within so many sds of 0.
_MOST_IN_DOUBLE_PRECISION = 20_000
_FURTHEST_IN_SINGLE_PRECISION = 1e4
_DRAWS_PER_CONVERSION = 20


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
        self._tune(step_size=_FIRST_STEP_SIZE)
        self._precision: type[np.floating] = np.float64

    @property
    def divergence_positions(self) -> FloatArray:
        return np.array([chain.state.divergence_position for chain in self.chains])

    @property
    def cost_per_draw(self) -> float:
        """About how many instructions a draw takes."""
        tuning = self.chains[0].tuning
        sweep = self._trajectory_cost() + tuning["slice_steps"] * self._slice_cost()
        return float(tuning["sweeps"] * sweep)

    @one_blas_thread()
    @np.errstate(all="ignore")
    def prepare(self, workers: Workers, report: Report, careful: bool) -> list[str]:
        is_thrifty = not careful and self._trajectory_cost() > _EXPENSIVE_DRAW
        acceptance = _THRIFTY_ACCEPTANCE if is_thrifty else target_acceptance(careful)
        self._tune(target_acceptance=acceptance, sweeps=1)
        self._share_tuning()
        sweeps = self._fit_approximations(workers, report, careful)
        self._tune(adaptations=_ADAPTATIONS_PER_WINDOW * _FEWEST_WINDOWS)
        final = self.run(_FINAL_SWEEPS, workers, lambda _: report(0.0))
        later_steps = final.statistics["step"][:, _FINAL_SWEEPS // 3 :]
        self._tune(step_size=float(np.exp(np.log(later_steps).mean())), adaptations=0)
        self._aim_at_correlation(self._slowest_correlation(self._hyperparameters(final.draws)))
        count = len(self.latent.layout.hyperparameters)
        others = f", and slice sampling moved {count} other unknowns with the effects following"
        return [
            f"Ran {len(self.chains)} chains, after {sweeps + _FINAL_SWEEPS} warm-up sweeps each: "
            f"HMC moved {self.size - count} effects, whitened by a sparse Gaussian approximation"
            f"{others if count else ''}."
        ]

    def run(self, count: int, workers: Workers, report: Report) -> Run:
        draws = np.empty((len(self.chains), count, self.size), self._precision)
        infos = np.zeros((len(self.chains), count), INFO)
        signals = new_signals(len(self.chains))
        jobs = [
            partial(self._fill, chain, draws[k], infos[k], signals[k])
            for k, chain in enumerate(self.chains)
        ]
        workers.run(
            jobs,
            infos.size * self.cost_per_draw,
            stop=lambda: signals["stop"].fill(1),
            tick=lambda: report(by_name(signals)["done"].mean() / count),
        )
        return Run(draws, draws[:, :0], by_name(infos))

    def _fill(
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
        offset = copula.spread * (copula.root @ chain.rng.standard_normal(len(copula.median)))
        z = chain.rng.standard_normal(order)
        least = chain.place(self.quadratic, copula.median, np.zeros(order)) - order - 50
        for share in 0.5 ** np.arange(_START_ATTEMPTS):
            hyperparameters = copula.median + share * _START_IN_SDS * offset
            if chain.place(self.quadratic, hyperparameters, share * z) > least:
                return
        chain.place(self.quadratic, copula.median, np.zeros(order))

    def _fit_approximations(self, workers: Workers, report: Report, careful: bool) -> int:
        """Fit the quadratic and the copula to windows of draws, and count the sweeps."""
        windows: list[FloatArray] = []
        for window, (count, width) in enumerate(_WINDOWS):
            self._tune(adaptations=1 + _ADAPTATIONS_PER_WINDOW * window)
            self.copula = self.copula.widened(width)
            points = self.run(count, workers, lambda _: report(0.0)).draws
            windows.append(self._hyperparameters(points))
            recent = np.concatenate(windows[max(window - 1, 1) :] or windows, axis=1)
            correlation = self._slowest_correlation(recent)
            effective = len(self.chains) * recent.shape[1] * (1 - correlation) / (1 + correlation)
            self.copula = fitted_copula(np.concatenate(recent), effective, self.copula)
            self._refit_quadratic(points[:, count // 3 :])
            self._share_tuning()
            self._choose_precision(points)
            needed = _ENOUGH_EFFECTIVE_DRAWS * (4 if careful else 1)
            if window + 1 >= _FEWEST_WINDOWS and effective >= needed:
                break
        return sum(draws.shape[1] for draws in windows)

    def _refit_quadratic(self, points: FloatArray) -> None:
        """The chains keep their z, so the new map stands only if it takes each to a fair point."""
        chosen = np.linspace(0, points[..., 0].size - 1, _POINTS_FOR_A_REFIT).astype(int)
        refitted = self._refit(
            points[np.divmod(chosen, points.shape[1])].astype(float), self.copula.spread
        )
        if refitted is None:
            return
        for chain in self.chains:
            position = chain.hyperparameters, chain.state.z
            least = chain.place(self.quadratic, *position) - len(chain.state.z) - 50
            if not chain.place(refitted, *position) > least:
                return
        self.quadratic = refitted

    def _share_tuning(self) -> None:
        """One step size, and as many slice steps as cost no more than a trajectory."""
        self._tune(step_size=float(np.median([chain.tuning["step_size"] for chain in self.chains])))
        affordable = self._trajectory_cost() // self._slice_cost()
        most = _MOST_SLICE_STEPS if len(self.latent.layout.hyperparameters) else 0
        self._tune(slice_steps=min(max(affordable, 1), most))

    def _choose_precision(self, points: FloatArray) -> None:
        if self.size > _MOST_IN_DOUBLE_PRECISION:
            last = points[:, -_DRAWS_PER_CONVERSION:]
            sds = np.maximum(last.std((0, 1)), np.finfo(np.float32).tiny)
            is_near = (np.abs(last[0, -1]) < _FURTHEST_IN_SINGLE_PRECISION * sds).all()
            self._precision = np.float32 if is_near else np.float64

    def _aim_at_correlation(self, correlation: float) -> None:
        """Take more sweeps for each draw, or where that saves much, fewer slice steps."""
        if correlation > _HOPELESS_CORRELATION:
            return
        if correlation > _AIMED_CORRELATION:
            sweeps = np.log(_AIMED_CORRELATION) / np.log(correlation)
            self._tune(sweeps=min(sweeps, _MOST_SWEEPS_PER_DRAW))
        elif self.cost_per_draw > _EXPENSIVE_DRAW and self.chains[0].tuning["slice_steps"] == 1:
            share = (1 - _AIMED_CORRELATION) / (1 - correlation)
            self._tune(slice_steps=max(share, _FEWEST_SLICE_STEPS))

    def _hyperparameters(self, points: FloatArray) -> FloatArray:
        return points[..., self.latent.layout.hyperparameters].astype(float)

    def _slowest_correlation(self, hyperparameters: FloatArray) -> float:
        """From one draw to the next, in (chain, draw, k). Chains that lie apart have nearly 1."""
        squared_moves = np.square(np.diff(hyperparameters, axis=1)).mean((0, 1))
        correlations = 1 - squared_moves / (2 * hyperparameters.var((0, 1)))
        return float(np.nan_to_num(correlations, nan=1.0).clip(max=0.999).max(initial=0))

    def _trajectory_cost(self) -> float:
        steps = max(1.0, np.pi / 2 / self.chains[0].tuning["step_size"])
        return float(steps * self.latent.gradient_cost)

    def _slice_cost(self) -> float:
        return _TRIALS_PER_SLICE_STEP * (self.latent.factor_cost + self.latent.gradient_cost)

    def _tune(self, **values: float) -> None:
        for chain in self.chains:
            for name, value in values.items():
                chain.tuning[name] = value
