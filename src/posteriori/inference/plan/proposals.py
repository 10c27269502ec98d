"""Which models are tried with independent proposals first, and which of those on a surrogate."""

from dataclasses import replace

from posteriori.graph import symbols_in
from posteriori.inference.density.components import components_of
from posteriori.inference.density.splitting import cost_of_a_value, is_expensive
from posteriori.inference.plan.plan import Method, Plan
from posteriori.methods.grid.rejection import MOST_COORDINATES
from posteriori.reductions.analysis.mixtures import mixture_sizes
from posteriori.reductions.analysis.noncentred import noncentred_effects

# A proposal's misfit grows with the coordinates, and a polynomial's terms with their square.
MOST_FOR_PROPOSALS = 40
# A grid also finds every peak, so it stays while its values cost no more than about 50 ms in all.
_EXPENSIVE_FOR_A_GRID = 30_000  # instructions in a value


def suits_proposals(plan: Plan, size: int) -> bool:
    """Whether the reduced model has few coordinates, and nothing that suggests a hard shape."""
    model = plan.reduced_model
    if size > MOST_FOR_PROPOSALS or plan.cluster is not None:
        return False
    if plan.model.factors or mixture_sizes(plan.model):  # a user's own factor may have any shape
        return False
    is_hierarchy = any(symbols_in(unknown.prior.leaves()) for unknown in model.unknowns)
    return not is_hierarchy and not noncentred_effects(model)  # which make funnels


def with_proposals(plan: Plan) -> Plan | None:
    """The plan by proposals for its density; None if a grid or chains will do better."""
    density = plan.density
    assert density is not None
    if density.size <= MOST_COORDINATES and cost_of_a_value(density) < _EXPENSIVE_FOR_A_GRID:
        return None
    if density.components or components_of(density) is not None:
        return None
    if is_expensive(density):
        reason = "Chose a surrogate, since the unknowns are few and their density is expensive."
        return replace(plan, method=Method.SURROGATE, reason=reason)
    # The search for modes needs a compiled gradient, and with that cheap trajectories are as quick.
    if not density.external_cost and not density.is_log_concave:
        return None
    reason = "Chose independent proposals, since the unknowns are few and their density is cheap."
    return replace(plan, method=Method.INDEPENDENCE, reason=reason)
