"""Setting up the chains of NUTS, HMC, Metropolis or Gibbs for a plan."""

from functools import partial

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.errors import ModelError
from posteriori.inference.density.label_switching import Relabelled
from posteriori.inference.density.sample import Sample
from posteriori.inference.density.splitting import first_guess, split_with_gradient
from posteriori.inference.density.symmetries import SymmetryCandidates
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.inference.plan.plan import Method, Plan
from posteriori.inference.running_chains import RunningChains
from posteriori.methods.gibbs import Gibbs
from posteriori.methods.hmc.nuts import Nuts
from posteriori.methods.metropolis import Metropolis
from posteriori.methods.modes.laplace import mode_near
from posteriori.methods.proposals.lockstep import Lockstep
from posteriori.methods.sampler import Run

# Up to this many coordinates, the search for modes can judge a place that a chain was taken from.
# In more, only a chain that stays in a mode is sure to show that it matters.
_MOST_FOR_RESTARTS = 30
# A random walk needs steps in proportion to the coordinates, and its covariance their square.
_MOST_FOR_METROPOLIS = 500
# A mode this many nats lower, and one more for each coordinate, holds no mass worth a chain.
_NEGLIGIBLE_NATS = 30


def start_chains(plan: Plan) -> RunningChains:
    """Chains at their starting points, not yet warmed up."""
    if plan.scale_mixture is not None:
        from posteriori.inference.routes.shrinkage import shrinkage_chains  # loads SciPy

        return shrinkage_chains(plan)
    if plan.method is Method.GIBBS:
        return _gibbs_chains(plan)
    if plan.whitened is not None:
        from posteriori.inference.routes.latent import whitened_chains  # loads SciPy

        return whitened_chains(plan)
    assert plan.density is not None
    if plan.method is Method.HMC:
        return _LockstepChains(plan, plan.density)
    if plan.method is Method.METROPOLIS:
        return _MetropolisChains(plan, plan.density)
    return _NutsChains(plan, plan.density)


class _NutsChains(RunningChains):
    """An automatic fit may use cheaper moves, restart stray chains, and relabel a mixture."""

    def __init__(self, plan: Plan, density: UnconstrainedDensity) -> None:
        settings = plan.settings
        given = _given_starts(plan, density)
        starts = density.starts(settings) if given is None else given
        symmetries = SymmetryCandidates(density, settings) if settings.is_automatic else None
        is_mixture = symmetries is not None and symmetries.any_plausible

        restart_points = None
        may_restart = settings.is_automatic and given is None
        if may_restart and (density.size <= _MOST_FOR_RESTARTS or is_mixture):
            restart_points = partial(_points_to_restart_at, density, settings.generator("modes", 3))

        generators = settings.chain_generators("chains")
        self.nuts = Nuts(density.target, starts, generators, settings.is_automatic, restart_points)
        self.relabelled = None
        if symmetries is not None and is_mixture:
            self.relabelled = Relabelled(self.nuts, symmetries, like=given)
        super().__init__(self.relabelled or self.nuts, density)

    def sample(self, run: Run) -> Sample:
        return Sample(
            self.density,
            run.draws,
            cost=self.nuts.nominal_cost(run.statistics),
            abandoned=tuple(self.nuts.abandoned_positions),
            labelling=self.relabelled.labelling if self.relabelled else None,
        )


def _points_to_restart_at(
    density: UnconstrainedDensity, rng: np.random.Generator, count: int
) -> FloatArray:
    """Draws from the prior, and Stan's usual starts for unknowns whose prior has none."""
    points = density.prior_points(count, rng)
    return np.where(np.isfinite(points), points, rng.uniform(-2, 2, points.shape))


def _given_starts(plan: Plan, density: UnconstrainedDensity) -> FloatArray | None:
    """The plan's own starts, or earlier draws of the unknowns that are still as stated."""
    if plan.starts is not None or plan.earlier is None:
        return plan.starts
    chains = plan.settings.chains
    stated = {unknown.symbol for unknown in plan.model.unknowns}
    reusable = {}
    for unknown in density.model.unknowns:
        draws = plan.earlier.get(unknown.name)
        if unknown.symbol not in stated or draws is None:
            continue
        if draws.shape[1:] == unknown.symbol.shape:
            reusable[unknown.name] = draws[:: len(draws) // chains][:chains]
    random = density.starts(plan.settings)
    points = density.points(reusable, chains)
    points = np.where(np.isfinite(points), points, random)
    is_possible = np.isfinite(density.log_densities(points))
    return np.where(is_possible[:, None], points, random)


class _LockstepChains(RunningChains):
    """Short chains side by side, from around the mode."""

    def __init__(self, plan: Plan, density: UnconstrainedDensity) -> None:
        settings = plan.settings
        self.split = split_with_gradient(density, settings.threads)
        guess = first_guess(density, self.split, settings.generator("search"))
        sampler = Lockstep(self.split, guess, settings.chains, settings.generator("chains"))
        super().__init__(sampler, density)

    def sample(self, run: Run) -> Sample:
        cost = run.statistics["gradients"].sum() * self.split.gradient_cost
        return Sample(self.density, run.draws, cost)


class _MetropolisChains(RunningChains):
    """Each chain starts at the mode nearest its starting point, unless that is negligible."""

    def __init__(self, plan: Plan, density: UnconstrainedDensity) -> None:
        if density.size > _MOST_FOR_METROPOLIS:
            raise ModelError(
                f"Metropolis takes up to {_MOST_FOR_METROPOLIS} unknowns, but the model has "
                f'{density.size}. Use method="nuts".'
            )
        settings = plan.settings
        starts = density.starts(settings) if plan.starts is None else plan.starts
        with density.tolerating_errors():
            modes = [mode_near(density.target, start, cautious=True) for start in starts]
        best = max(modes, key=lambda mode: (mode.converged, mode.log_mass))
        points = np.array([mode.gaussian.mean for mode in modes])
        least = best.log_density - _NEGLIGIBLE_NATS - density.size
        is_negligible = np.array([mode.log_density < least for mode in modes])
        self.abandoned = tuple(points[is_negligible])
        points[is_negligible] = best.gaussian.mean
        self.metropolis = Metropolis(
            density.value_target,
            points,
            settings.chain_generators("chains"),
            best.gaussian,
            settings.step,
            settings.is_automatic,
        )
        super().__init__(self.metropolis, density)

    def steps(self, run: Run) -> tuple[str, ...]:
        acceptance = run.statistics["acceptance"].mean()
        return (*super().steps(run), f"The acceptance rate was {acceptance:.2f}.")

    def sample(self, run: Run) -> Sample:
        proposals = run.draws[..., 0].size * self.metropolis.thinning
        cost = proposals * self.density.value_target.cost
        return Sample(self.density, run.draws, cost, self.abandoned)


def _gibbs_chains(plan: Plan) -> RunningChains:
    assert plan.gibbs is not None
    blocks, coordinates = plan.gibbs
    settings = plan.settings
    log_scales = settings.generator("search").uniform(
        -1, 1, (settings.chains, blocks[0].target.size)
    )
    starts = log_scales if plan.starts is None else plan.starts
    sampler = Gibbs(blocks, starts, settings.chain_generators("chains"))
    return RunningChains(sampler, UnconstrainedDensity(coordinates))
