"""`GaussianProcessRegressor`: scikit-learn's interface to a Gaussian process and its solvers."""

from collections.abc import Iterator
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import column_or_1d

from posteriori.blas import one_blas_thread
from posteriori.distributions import Distribution, Mixture, Normal
from posteriori.errors import ModelError
from posteriori.estimators import inputs
from posteriori.estimators.gaussian_process import (
    averaging,
    exact,
    inducing,
    kalman,
    low_rank,
    tuning,
)
from posteriori.estimators.gaussian_process.exact import Exact
from posteriori.estimators.gaussian_process.hyperparameters import Hyperparameters, without_noise
from posteriori.estimators.gaussian_process.inducing import Inducing, TooRough
from posteriori.estimators.gaussian_process.kalman import Kalman
from posteriori.estimators.gaussian_process.low_rank import LowRank
from posteriori.estimators.gaussian_process.solver import Solver
from posteriori.kernels import RBF, Kernel
from posteriori.kernels.base import Hyperparameter, is_open

_SOLVERS: dict[str, type[Solver] | None] = {
    "auto": None,
    "exact": Exact,
    "kalman": Kalman,
    "inducing": Inducing,
}
_APPROXIMATE_FROM = 3001  # rows; the exact solver's time grows with their cube
_MIXED_DRAWS = 200  # of the hyperparameters' posterior, over which predictions average
# Rows × points² up to which the search for hyperparameters can afford all rows at every step, and
# the same for the single pass that given hyperparameters need.
_MOST_SEARCHED_WORK = 5e9
_MOST_WORK = 1e11
_FEWEST_LOW_RANK_ROWS = 5000  # fewer are solved exactly if inducing points fail
_LOW_RANK_SEARCH_ROWS = 800  # on which the hyperparameters of a low-rank process are learnt


class _Learnt(NamedTuple):
    """The prior mean and a solved process; for sampled hyperparameters also some of their draws."""

    level: float
    solved: Solver
    draws: list[tuple[Kernel, float]]
    stale_from: float  # the number of rows at which what is open is learnt again
    kept: tuple[Solver, ...] = ()  # the draws' processes, where they are small

    def processes(self) -> Iterator[Solver]:
        """The equally probable processes, solved one at a time to spare memory."""
        if self.kept or not self.draws:
            return iter(self.kept or [self.solved])
        return (type(self.solved)(*draw, self.solved.x, self.solved.y) for draw in self.draws)


class GaussianProcessRegressor(RegressorMixin, BaseEstimator):
    """y = mean + f(x) + normal noise, where f is a Gaussian process with `kernel`, RBF by default.

    In the kernel and for `noise_sd`, a number is fixed, and None or a prior is learnt:
    `hyperparameters` is "evidence" for the best values, "posterior" to average over checked draws
    of them, or "auto" for a quick average where rows are few and the best values otherwise. A
    `mean` of None is the average of y. `solver` is "auto", "exact", "kalman" or "inducing".
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        noise_sd: Hyperparameter = None,
        *,
        mean: float | None = None,
        hyperparameters: str = "auto",
        solver: str = "auto",
        random_state: inputs.Seed = None,
    ) -> None:
        self.kernel = kernel
        self.noise_sd = noise_sd
        self.mean = mean
        self.hyperparameters = hyperparameters
        self.solver = solver
        self.random_state = random_state

    def __sklearn_is_fitted__(self) -> bool:
        return "_learnt" in self.__dict__

    def _rows(self, X: inputs.Table, y: ArrayLike, reset: bool) -> tuple[np.ndarray, np.ndarray]:
        x = inputs.features(self, X, reset, learning=True)
        y = inputs.targets(self, y, len(x))
        return np.array(x, order="C"), y if y.ndim == 1 else column_or_1d(y, warn=True)

    def fit(self, X: inputs.Table, y: ArrayLike) -> Self:
        """Learn the open hyperparameters, and condition on these rows."""
        for name in ("_learnt", "posterior_"):
            self.__dict__.pop(name, None)
        return self._learn(*self._rows(X, y, reset=True))

    def _learn(self, x: np.ndarray, y: np.ndarray) -> Self:
        inputs.choice("hyperparameters", self.hyperparameters, ("auto", "evidence", "posterior"))
        if not isinstance(self.kernel, Kernel | None):
            raise ModelError(f"'kernel' must come from posteriori.kernels, unlike {self.kernel!r}.")
        kernel, noise_sd = without_noise(self.kernel or RBF(), self.noise_sd)
        if is_open(noise_sd):
            x, y = _without_copies(x, y)
        self._given = self._settings()
        if self.mean is None:
            level = y[0] + np.mean(y - y[0])  # exact for a constant
        else:
            level = inputs.number("mean", self.mean, "of any size")
        solver, y = self._solver(kernel, x), y - level
        if solver is Kalman:
            x, y = kalman.in_order(kernel, x, y)
        # With no spread to go by, the outcome's size is the only scale there is.
        spread = np.sqrt(y @ y / len(y)) or (abs(level) or 1.0) / len(y)
        space = Hyperparameters(kernel, noise_sd, x, float(spread))
        stale = (2 * len(y) if y.any() else 0) if space.open or self.mean is None else np.inf
        if space.open and self.hyperparameters == "posterior":
            self._learnt = _Learnt(level, *self._sampled(space, solver, x, y), stale)
            return self
        solved, peak = self._best(space, solver, x, y)
        learnt = _Learnt(level, solved, [], stale)
        if self.hyperparameters == "auto" and y.any() and averaging.are_unsure(space, len(y)):
            with one_blas_thread():
                draws = [space.at(logs) for logs in averaging.draws(space, x, y, peak)]
            learnt = learnt._replace(draws=draws, kept=tuple(Exact(*d, x, y) for d in draws))
        self._learnt = learnt
        return self

    def _settings(self) -> tuple[object, ...]:
        return self.kernel, self.noise_sd, self.mean, self.hyperparameters, self.solver

    def _solver(self, kernel: Kernel, x: np.ndarray) -> type[Solver]:
        solver = _SOLVERS[inputs.choice("solver", self.solver, _SOLVERS)]
        if solver is Kalman and not kalman.serves(kernel, x):
            raise ModelError(
                f"solver='kalman' needs one Matern kernel in one input, not {kernel!r}."
            )
        if solver is None and kalman.serves(kernel, x):
            return Kalman
        return solver or (Exact if len(x) < _APPROXIMATE_FROM else Inducing)

    def _best(
        self, space: Hyperparameters, solver: type[Solver], x: np.ndarray, y: np.ndarray
    ) -> tuple[Solver, np.ndarray]:
        """The process at the evidence's peak, and the logs of the open hyperparameters there."""

        def solve(solver: type[Solver]) -> tuple[Solver, np.ndarray]:
            refining = searching and not tuning.pilot_sees_all(solver, len(x))
            logs = tuning.refined(space, solver, x, y, start) if refining else start
            solved = solver(*space.at(logs), x, y)
            _ = solved.log_evidence  # so that any refusal comes from `fit`
            return solved, logs

        searching = bool(space.open and y.any())
        start = tuning.pilot(space, solver, x, y) if searching else space.start(1.0, 1.0)
        if self.solver != "auto" or solver is not Inducing:
            return solve(solver)
        many = len(x) >= _FEWEST_LOW_RANK_ROWS
        if not many or _inducing_is_affordable(*space.at(start), x, searching):
            with suppress(TooRough, exact.Singular):
                return solve(Inducing)
        if many:
            approximate, logs = _low_rank(space, x, y, start, searching)
            if approximate.is_close or len(x) > exact.MOST_ROWS:
                return approximate, logs
        return solve(Exact)

    def _sampled(
        self, space: Hyperparameters, solver: type[Solver], x: np.ndarray, y: np.ndarray
    ) -> tuple[Solver, list[tuple[Kernel, float]]]:
        seed = self.random_state
        if not isinstance(seed, np.random.Generator):
            seed = check_random_state(seed).randint(2**31 - 1)
        self.posterior_ = tuning.posterior(space, x, y, seed)
        draws = [self.posterior_[slot.title].draws for slot in space.open]
        draws = [values.reshape(-1, *values.shape[2:]) for values in draws]
        kept = np.linspace(0, len(draws[0]) - 1, _MIXED_DRAWS, dtype=int)
        typical = solver(*space.filled([np.median(values, axis=0) for values in draws]), x, y)
        return typical, [space.filled([values[k] for values in draws]) for k in kept]

    def partial_fit(self, X: inputs.Table, y: ArrayLike) -> Self:
        """Add rows. What is open is learnt again once the rows double, or a setting changes."""
        if "_learnt" not in self.__dict__:
            return self.fit(X, y)
        x, y = self._rows(X, y, reset=False)
        learnt, old = self._learnt, self._learnt.solved
        is_as_given = all(map(_is_same, self._settings(), self._given))
        if len(old.y) + len(y) >= learnt.stale_from or not is_as_given:
            return self._learn(np.vstack([old.x, x]), np.append(old.y + learnt.level, y))
        y = y - learnt.level
        kept = tuple(process.extended(x, y) for process in learnt.kept)
        self._learnt = learnt._replace(solved=old.extended(x, y), kept=kept)
        return self

    kernel_ = property(lambda self: inputs.fitted(self).solved.kernel, doc="With its values.")
    noise_sd_ = property(lambda self: inputs.fitted(self).solved.noise_sd)
    solver_ = property(lambda self: inputs.fitted(self).solved.name)
    mean_ = property(lambda self: inputs.fitted(self).level)

    @property
    def log_evidence_(self) -> float:
        """log p(y) under `kernel_` and `noise_sd_`."""
        return float(inputs.fitted(self).solved.log_evidence)

    def _moments(self, X: inputs.Table, noise: bool) -> tuple[np.ndarray, np.ndarray]:
        """Means and variances, with a column per process."""
        learnt, x = inputs.fitted(self), inputs.features(self, X)
        means, variances = [], []
        for process in learnt.processes():
            means.append(process.mean(x) + learnt.level)
            variances.append(np.maximum(process.variance(x), 0.0) + noise * process.noise_sd**2)
        return np.array(means).T, np.array(variances).T

    def predict(
        self,
        X: inputs.Table,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        noise: bool = True,
    ) -> Any:
        """The mean, and if asked the sd or covariance: with the noise unless `noise=False`."""
        if return_std and return_cov:
            raise ModelError("Ask for one of return_std and return_cov.")
        if return_std:
            means, variances = self._moments(X, noise)
            if means.shape[1] == 1:
                return means[:, 0], np.sqrt(variances[:, 0])
            return means.mean(1), np.sqrt(variances.mean(1) + means.var(1))
        learnt, x = inputs.fitted(self), inputs.features(self, X)
        if not learnt.draws and not return_cov:
            return learnt.solved.mean(x) + learnt.level
        centres, cov = [], 0.0
        for process in learnt.processes():
            centres.append(process.mean(x))
            if return_cov:
                cov = cov + _covariance(process, x) + noise * process.noise_sd**2 * np.eye(len(x))
        gaps = centres - (mean := np.mean(centres, axis=0))
        mean += learnt.level
        return (mean, (cov + gaps.T @ gaps) / len(centres)) if return_cov else mean

    def predictive(self, X: inputs.Table, *, noise: bool = True) -> Distribution:
        """The distribution of each row's target, with `interval`, `log_density` and the rest."""
        means, variances = self._moments(X, noise)
        sds, count = np.sqrt(variances + 1e-300), means.shape[1]
        if count == 1:
            return Normal(means[:, 0], sds[:, 0])
        return Mixture(np.full(count, 1 / count), Normal(means, sds))

    def sample_y(
        self, X: inputs.Table, n_samples: int = 1, random_state: inputs.Seed = None
    ) -> np.ndarray:
        """Joint draws of the function at X, without noise, with a column per draw."""
        learnt, x = inputs.fitted(self), inputs.features(self, X)
        rng = np.random.default_rng(random_state)
        draws = rng.standard_normal((len(x), n_samples))
        chosen = rng.integers(len(learnt.draws) or 1, size=n_samples)
        used = np.unique(chosen)
        learnt = learnt._replace(draws=learnt.draws and [learnt.draws[k] for k in used], kept=())
        for k, process in zip(used, learnt.processes(), strict=False):
            powers, shapes = np.linalg.eigh(_covariance(process, x))
            root = shapes * np.sqrt(np.maximum(powers, 0.0))
            draws[:, chosen == k] = process.mean(x)[:, None] + root @ draws[:, chosen == k]
        return draws + learnt.level


def _is_same(setting: object, earlier: object) -> bool:
    return setting is earlier or (isinstance(setting, Real | str) and setting == earlier)


def _without_copies(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each input once, if all that repeat have the very same y, as in a bootstrap sample.

    The evidence would read such copies as proof that there is no noise. Where some repeats differ,
    the others are ties of a rounded outcome, and all are kept.
    """
    if len(np.unique(y)) == len(y):
        return x, y
    _, first, owner = np.unique(x, axis=0, return_index=True, return_inverse=True)
    if (y != y[first][owner]).any():
        return x, y
    first.sort()
    return x[first], y[first]


def _inducing_is_affordable(
    kernel: Kernel, noise_sd: float, x: np.ndarray, searching: bool
) -> bool:
    """Whether few enough points bring the whole posterior close to the exact one."""
    most_points = np.sqrt((_MOST_SEARCHED_WORK if searching else _MOST_WORK) / len(x))
    least = inducing.TOLERANCE * noise_sd**2 / len(x)
    points, _ = low_rank.points_needed(kernel, x, least, candidates=int(2 * most_points))
    return len(points) <= most_points


def _low_rank(
    space: Hyperparameters, x: np.ndarray, y: np.ndarray, logs: np.ndarray, searching: bool
) -> tuple[LowRank, np.ndarray]:
    """Hyperparameters from some rows, and then one pass over all."""
    if searching:
        rows = tuning.some_rows(x, _LOW_RANK_SEARCH_ROWS)
        logs = tuning.refined(space, Exact, x[rows], y[rows], logs, roughly=True)
    solved = LowRank(*space.at(logs), x, y)
    learning_noise = searching and space.open[-1].name == "noise_sd"
    return solved.calibrated() if learning_noise else solved, logs


def _covariance(solved: Solver, x: np.ndarray) -> np.ndarray:
    exact.require_room(len(x), "A joint prediction", "Ask for return_std, or for fewer rows.")
    return solved.covariance(x)
