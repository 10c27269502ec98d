"""The changes that repairs make to a plan. Each gives None where it cannot help."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posteriori.errors import listed
from posteriori.inference.checks.chains import FEW_DIVERGENCES, MARGIN_IN_HEAVY_TAILS
from posteriori.inference.convergence import enough_ess
from posteriori.inference.measurements import ChainRun, GridRun
from posteriori.inference.plan.choice import (
    after_reductions,
    restated,
    with_chains,
    with_density,
    with_gradient,
    with_grid_or_chains,
    with_nuts,
)
from posteriori.inference.plan.plan import BY_PROPOSALS, LONGEST_RUN_IN_A_MODE, Method, Plan
from posteriori.inference.problems import (
    HeavierMode,
    HeavyTails,
    Kind,
    MisjudgedDefaults,
    SeveralModes,
    first_of,
)
from posteriori.inference.recipes import formula_of
from posteriori.inference.solution import Solution
from posteriori.methods.grid.rejection import MOST_COORDINATES
from posteriori.methods.sampler import DIVERGENT

# The longest chains: so many times the requested draws, counting a short request as this many.
_LONGEST_RUN = 8
_SHORTEST_REQUEST = 250
_MOST_NUMBERS = 150_000_000  # in the draws of a lengthened run: 1.2 GB
# A short run's effective sample size may be this many times too low. That benefit of the doubt
# is given once no other repair of the chains is left.
_BENEFIT_OF_DOUBT = 4
# These margins keep a run from stopping at the first lucky estimate.
_MARGIN = 1.3
_LEAST_GROWTH = 1.5
_MOST_MODES = 24  # each costs a fit of its own
_MOST_SPLITS = 4  # a split that is refitted to its draws settles in two or three rounds


class Change(NamedTuple):
    """A changed plan, and the sentence for `explain()` that says why."""

    plan: Plan
    reason: str


def widen_defaults(plan: Plan, solution: Solution) -> Change | None:
    """State the model again with wider default priors, or with the first ones after a trial."""
    formula = formula_of(plan.model)
    if formula is None or plan.widening is None or not plan.can_restate:
        return None
    misjudged = next(found for found in solution.problems if isinstance(found, MisjudgedDefaults))
    widening = misjudged.widening
    decades = widening.since(plan.widening)
    names = listed(repr(name) for name, change in decades.items() if change)
    if widening.decades:
        reason = f"The data strained against the default prior of {names}, so it was widened."
    else:
        reason = f"The data set no bound, so the default prior of {names} was put back."
    return Change(restated(replace(plan, widening=widening), formula.widened(decades)), reason)


def run_longer(plan: Plan, solution: Solution) -> Change | None:
    """Run the same chains on, for as long as their shortfall suggests."""
    run = solution.measurements
    if not isinstance(run, ChainRun):
        return None
    if not plan.small_steps and run.share_of(DIVERGENT) > FEW_DIVERGENCES:
        return None  # smaller steps will start afresh anyway
    if run.convergence.passes:  # but too narrowly for heavy tails
        aim = MARGIN_IN_HEAVY_TAILS * enough_ess(plan.settings.total_draws)
        shortfall = aim / run.convergence.ess.min()
    else:
        shortfall = run.convergence.shortfall
    chains, made, size = run.draws.shape
    multiple = LONGEST_RUN_IN_A_MODE if plan.covers_one_mode else _LONGEST_RUN
    longest = multiple * max(plan.settings.draws, _SHORTEST_REQUEST)
    longest = min(longest, _MOST_NUMBERS // (chains * size))
    smaller_steps_come_next = not (run.convergence.passes or plan.small_steps)
    allowance = 1 if smaller_steps_come_next else _BENEFIT_OF_DOUBT
    is_hopeless = made * shortfall > longest * allowance
    if made >= longest or is_hopeless:
        return None
    growth = max(_MARGIN * shortfall, _LEAST_GROWTH)
    length = min(math.ceil(made * growth / 100) * 100, longest)
    reason = f"The chains mixed slowly, so they ran on to {length} draws."
    return Change(replace(plan, chains=run.chains, draws=length), reason)


def smaller_steps(plan: Plan, solution: Solution) -> Change | None:
    """Warm the same chains up again, for longer and to a higher acceptance rate."""
    run = solution.measurements
    if not isinstance(run, ChainRun) or plan.small_steps or plan.settings.step is not None:
        return None
    if run.convergence.passes:
        cause = f"{run.share_of(DIVERGENT):.1%} of the draws diverged"
    else:
        cause = "The chains did not converge"
    changed = replace(plan, chains=run.chains, draws=None, small_steps=True)
    return Change(changed, f"{cause}, so the run was repeated with smaller steps.")


def chains_for_grid(plan: Plan, solution: Solution) -> Change | None:
    """Chains follow a shape that a lattice cannot, and keep a mixture's components in order."""
    if plan.method is not Method.GRID or not plan.may_change_course:
        return None
    return Change(with_chains(plan), "Tried a grid first, which did not settle the matter.")


def chains_for_proposals(plan: Plan, solution: Solution) -> Change | None:
    """Chains, or a grid, follow a shape that one fitted proposal cannot."""
    if plan.method not in BY_PROPOSALS or plan.density is None or plan.density.reads_batches:
        return None
    is_split = any(isinstance(found, SeveralModes | HeavierMode) for found in solution.problems)
    if is_split and plan.density.size > MOST_COORDINATES:
        return None  # the repairs of modes know where to start their chains
    reason = "Tried independent proposals first, which did not suit the posterior."
    changed = with_chains(plan) if plan.factors_many_effects else with_grid_or_chains(plan)
    return Change(changed, reason)


def chains_through_peaks(plan: Plan, solution: Solution) -> Change | None:
    """A grid takes a thin curved ridge for many peaks. Chains that visit them all show that."""
    run = solution.measurements
    if not isinstance(run, GridRun) or not plan.may_change_course:
        return None
    changed = replace(
        with_gradient(plan),
        method=Method.NUTS,
        reason="Chose NUTS, to see whether the peaks lie on one ridge.",
        peaks=tuple(run.grid.peaks),
        cluster=None,
    )
    return Change(changed, "Tried a grid first, which found too many peaks.")


def sample_each_mode(plan: Plan, solution: Solution) -> Change | None:
    """Give each mode chains of its own; or split again, by the modes as their draws show them."""
    if not plan.may_change_course or plan.mode_splits >= _MOST_SPLITS:
        return None
    found = first_of(SeveralModes, solution.problems)
    if found is None or len(found.modes) > _MOST_MODES:
        return None
    modes = found.modes
    if plan.modes:
        reason = "The modes' shares were entangled, so they were fitted again to their draws."
    else:
        reason = f"A search found {len(modes)} separate modes, which chains do not cross between."
        if solution.sample is not None and solution.sample.labelling is not None:
            reason = f"{solution.sample.labelling.note} {reason}"
    splits = plan.mode_splits + 1
    changed = replace(afresh(plan), modes=modes, mode_splits=splits, copies=solution.copies)
    return Change(changed, reason)


def sample_each_case(plan: Plan, solution: Solution) -> Change | None:
    """Give chains of its own to each choice among the components of mixture priors."""
    found = first_of(SeveralModes, solution.problems)
    if found is None or not found.log_shares or not plan.may_change_course:
        return None
    reason = (
        f"Chains do not pass between the components of a mixture, so each of its "
        f"{len(found.modes)} likely cases was taken as a mode."
    )
    changed = replace(afresh(plan), modes=found.modes, log_shares=found.log_shares, mode_splits=1)
    return Change(changed, reason)


def restart_in_heaviest_mode(plan: Plan, solution: Solution) -> Change | None:
    """Where the other modes hold no mass, new chains in one mode are all that is needed."""
    found = first_of(HeavierMode, solution.problems)
    if found is None or plan.starts is not None or not plan.may_change_course:
        return None
    changed = replace(afresh(plan), starts=np.tile(found.start, (plan.settings.chains, 1)))
    reason = "A prior conflicts with the data, and the chains were restarted in the heaviest mode."
    return Change(changed, reason)


def transform_tails(plan: Plan, solution: Solution) -> Change | None:
    """Sample u, where x = centre + scale sinh(u), which turns a power tail into an exponential."""
    density, sample = plan.density, solution.sample
    if density is None or sample is None or density.sinh is not None:
        return None
    misses_modes = any(problem.kind is Kind.SEVERAL_MODES for problem in solution.problems)
    if misses_modes or not plan.may_change_course:
        return None
    sinh = next(found.transform for found in solution.doubts if isinstance(found, HeavyTails))
    starts = sinh.inverse(sample.points[:, -1])
    changed = replace(afresh(plan), density=density.transformed(sinh), starts=starts)
    reason = "A first run was slow in heavy tails, so these were made light by an inverse sinh."
    return Change(changed, reason)


def stated_coordinates(plan: Plan, solution: Solution) -> Change | None:
    """A reparameterisation rests on a pilot fit, which may have misjudged the posterior."""
    if not solution.problems or not plan.reparameterisations or not plan.may_change_course:
        return None
    changed = with_density(replace(afresh(plan), reparameterisations={}))
    reason = "A run in other coordinates failed its checks, so they were left as stated."
    return Change(changed, reason)


def nuts_for_hmc(plan: Plan, solution: Solution) -> Change | None:
    """NUTS moves all unknowns at once, and has the repairs for several modes."""
    if plan.method is not Method.HMC:
        return None
    kinds = {problem.kind for problem in solution.problems}
    kinds |= {doubt.kind for doubt in solution.doubts} & {Kind.SEVERAL_MODES}
    run = solution.measurements
    diverges = isinstance(run, ChainRun) and run.share_of(DIVERGENT) > FEW_DIVERGENCES
    if not kinds or (diverges and not plan.small_steps):
        return None  # smaller steps come first
    reason = "Tried HMC first, which did not pass every check."
    found = first_of(SeveralModes, solution.doubts)
    if found is None or plan.whitened is None:
        return Change(with_nuts(afresh(plan)), reason)
    within = "Chose NUTS, to sample within each of the modes that a search found."
    changed = replace(afresh(plan), method=Method.NUTS, reason=within, whitened=None)
    if all(member.precision.constraints is None for member in plan.whitened.hierarchy.members):
        return Change(replace(changed, modes=found.modes, mode_splits=1), reason)
    # Only HMC keeps that density within its constraints. Chains that start in each mode show them.
    in_turn = np.arange(plan.settings.chains) % len(found.modes)
    centres = np.array([found.modes[k].gaussian.mean for k in in_turn])
    earlier = plan.whitened.hyperparameters_at(centres)
    return Change(with_density(replace(changed, reparameterisations={}, earlier=earlier)), reason)


def nuts_for_scale_mixture(plan: Plan, solution: Solution) -> Change | None:
    """NUTS moves all scales at once, and has the search for modes and their repairs."""
    if plan.scale_mixture is None:
        return None
    fresh = after_reductions(plan.model, plan.settings, plan.earlier)
    changed = replace(fresh, table=plan.table, replan=plan.replan, widening=plan.widening)
    return Change(changed, "Tried collapsed Gibbs first, which did not pass every check.")


def nuts_for_metropolis(plan: Plan, solution: Solution) -> Change | None:
    """Finite differences cost more than a random walk, but follow shapes that it cannot."""
    if not solution.problems or plan.method is not Method.METROPOLIS or not plan.may_change_course:
        return None
    reason = "Chose NUTS on finite differences, since the function has no gradient."
    changed = with_density(replace(afresh(plan), method=Method.NUTS, reason=reason))
    return Change(changed, "Tried Metropolis first, which failed its checks.")


def afresh(plan: Plan) -> Plan:
    """The plan for new chains, without what was done to mend the earlier ones."""
    if plan.method in BY_PROPOSALS:
        reason = "Chose NUTS, to sample within a mode."
        plan = replace(with_gradient(plan), method=Method.NUTS, reason=reason)
    return replace(
        plan,
        chains=None,
        starts=None,
        draws=None,
        small_steps=False,
        modes=(),
        log_shares=(),
        mode_splits=0,
        copies=1,
    )
