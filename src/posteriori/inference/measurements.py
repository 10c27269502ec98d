"""What each kind of method measures of its own run. Routes record these, and checks judge them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.inference.convergence import ENOUGH_ESS, Convergence
from posteriori.inference.problems import Problem
from posteriori.inference.running_chains import RunningChains
from posteriori.methods.sampler import Run
from posteriori.model.model import Draws

if TYPE_CHECKING:
    from collections.abc import Callable

    from posteriori.methods.approximate.importance import Weights
    from posteriori.methods.gaussians import Gaussian
    from posteriori.methods.grid.rejection import Grid
    from posteriori.methods.modes.laplace import Mode
    from posteriori.methods.proposals.refinement import Comparison
    from posteriori.methods.proposals.split import SplitDensity

# The share of proposals or trajectories that may meet NaN. Overflow far out in a tail gives fewer.
MOST_UNDEFINED = 0.005


@dataclass(frozen=True, eq=False)
class ParallelRuns:
    """Runs that should agree, such as chains. `draws` are shaped (run, draw, scalar)."""

    draws: FloatArray
    names: Callable[[], list[str]]
    convergence: Convergence


@dataclass(frozen=True, eq=False)
class ChainRun(ParallelRuns):
    """Markov chains that can go on. `run` has their statistics since the warm-up."""

    chains: RunningChains
    run: Run

    def share_of(self, failure: int) -> float:
        """The share of trajectories that ended in this failure, `DIVERGENT` or `UNDEFINED`."""
        failures = self.run.statistics["divergence"]
        # Draws by cheaper moves have no tree, and could not show a divergence.
        has_tree = self.run.statistics.get("depth", 1) > 0
        counted = has_tree | (failures > 0)
        return float(np.mean(failures[counted] == failure)) if counted.any() else 0.0


@dataclass(frozen=True, eq=False)
class RemoteRuns(ParallelRuns):
    """Chains that ran as separate fits on a cluster, with the problems that those fits found."""

    problems: tuple[Problem, ...]


@dataclass(frozen=True, eq=False)
class ParticleRun(ParallelRuns):
    """SMC's islands of particles.

    `autocorrelation` is each coordinate's, across the last stage's moves. One point was tried just
    beyond each particle, and `undefined` has those at which the log likelihood is NaN.
    """

    reached_posterior: bool
    autocorrelation: FloatArray
    undefined: FloatArray


@dataclass(frozen=True, eq=False)
class ProposalRun:
    """Draws chosen among independent proposals by the `exact` density, or a surrogate of it.

    There are no `weights` if no mode was found, or if the run ended because `chains_cost_less`.
    Independent draws have no `convergence` to measure.
    """

    draws: FloatArray  # shaped (chain, draw, coordinate)
    exact: SplitDensity
    convergence: Convergence | None = None
    weights: Weights | None = None
    undefined_share: float = 0.0  # of the proposals: those near the draws with a density of NaN
    comparison: Comparison | None = None  # of a surrogate with the exact density
    exact_values: int = 0  # that the run took
    chains_cost_less: bool = False


@dataclass(frozen=True, eq=False)
class ImportanceRun:
    """A Gaussian approximation, and the log importance ratios of proposals from around it."""

    gaussian: Gaussian
    found_mode: bool
    proposals: FloatArray
    log_ratios: FloatArray
    weights: Weights

    @property
    def weights_suffice(self) -> bool:
        # Resampling by the weights loses up to half of the effective draws.
        return self.weights.reliable and self.weights.effective >= 2 * ENOUGH_ESS

    @property
    def undefined(self) -> FloatArray:
        """The proposals within the Gaussian's own reach at which the log density is NaN."""
        size = self.proposals.shape[1]
        squared_distances = np.square(self.gaussian.to_standard(self.proposals)).sum(1)
        reach = size + 5 * np.sqrt(2 * size)  # five sds above the mean of a chi-square
        return self.proposals[np.isnan(self.log_ratios) & (squared_distances < reach)]

    @property
    def can_resample(self) -> bool:
        """Whether the weighted proposals stand for the posterior."""
        is_defined = len(self.undefined) <= MOST_UNDEFINED * len(self.proposals)
        return self.found_mode and self.weights_suffice and is_defined


@dataclass(frozen=True, eq=False)
class GridRun:
    """The lattices' result, and the `limits` of the coordinates within which they were laid."""

    grid: Grid
    limits: FloatArray


@dataclass(frozen=True, eq=False)
class ModeRuns:
    """Modes that were sampled one by one, as their draws describe them.

    `weight_error` is the greatest standard error of a mode's weight. `missed_mass` is the most
    that any mode's share holds in a region where its own chains never went. `problems` are those
    of the chains in modes that matter.
    """

    modes: tuple[Mode, ...]
    weight_error: float
    missed_mass: float
    problems: tuple[Problem, ...]


@dataclass(frozen=True, eq=False)
class Reweighting:
    """The draws as they were first made, with the log likelihood of all later rows as weights.

    The next update starts from these, so that the errors of resampling do not pile up.
    `first_steps` are those of the fit that made them.
    """

    draws: Draws
    log_weights: FloatArray
    effective: float
    first_steps: tuple[str, ...]


Measurements: TypeAlias = (
    ParallelRuns | ProposalRun | ImportanceRun | GridRun | ModeRuns | Reweighting
)
