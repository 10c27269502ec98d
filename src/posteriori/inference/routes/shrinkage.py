"""The chains of the collapsed sampler for regressions with local scales."""

import numpy as np

from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.inference.plan.plan import Plan
from posteriori.inference.running_chains import RunningChains
from posteriori.methods.shrinkage.sampler import ShrinkageSampler

_PRIOR_DRAWS = 5  # whose median is a chain's start: dispersed, but never far out in a heavy tail


def shrinkage_chains(plan: Plan) -> RunningChains:
    """Chains at their starting points, not yet warmed up."""
    assert plan.scale_mixture is not None
    target, coordinates, scales, _ = plan.scale_mixture
    settings = plan.settings
    rng = settings.generator("search")
    points = UnconstrainedDensity(scales).prior_points(settings.chains * _PRIOR_DRAWS, rng)
    points = np.where(np.isfinite(points), points, rng.uniform(-1, 1, points.shape))
    starts = np.median(points.reshape(settings.chains, _PRIOR_DRAWS, -1), axis=1)
    sampler = ShrinkageSampler(target, starts, settings.chain_generators("chains"))
    return RunningChains(sampler, UnconstrainedDensity(coordinates))
