"""Which models go to the methods that evaluate many points at once, and to which of those."""

from dataclasses import replace

from posteriori.graph import symbols_in, topological
from posteriori.inference.density.components import components_of
from posteriori.inference.density.splitting import cost_of_a_value, is_expensive
from posteriori.inference.density.symmetries import has_no_symmetry
from posteriori.inference.density.unconstrained import UnconstrainedDensity
from posteriori.inference.plan.plan import Method, Plan
from posteriori.methods.grid.rejection import MOST_COORDINATES
from posteriori.reductions.analysis.dependence import hyperparameters
from posteriori.reductions.analysis.mixtures import mixture_sizes, mixtures_in
from posteriori.reductions.analysis.noncentred import noncentred_effects

# A proposal's misfit grows with the coordinates, and a polynomial's terms with their square.
_MOST_FOR_PROPOSALS = 40
# With more, the Gaussian at the mode must be close, which takes this many rows times their square.
# At about 5, so many proposals need their exact density that chains in step are as quick.
_ROWS_PER_SQUARED_COORDINATE = 8
_MOST_FOR_DENSE_CURVATURE = 4000  # coordinates; it takes 128 MB, and seconds to factor
# Without a sign of a simple shape, proposals mostly succeed within these limits.
_MOST_OF_ANY_SHAPE = 20  # coordinates
_ROWS_PER_COORDINATE = 8
_MOST_SCALES = 8  # sds and correlations, up to which proposals were measured to beat trajectories
_FEWEST_ROWS_FOR_LOCKSTEP = 1000
# A grid also finds every peak, so it stays while its values cost no more than about 50 ms in all.
_EXPENSIVE_FOR_A_GRID = 30_000  # instructions in a value


def suits_proposals(plan: Plan, size: int) -> bool:
    """Whether the reduced model is small enough, and has nothing that suggests a hard shape."""
    model = plan.reduced_model
    is_tall = model.rows >= max(size, _FEWEST_ROWS_FOR_LOCKSTEP)
    most = _MOST_FOR_DENSE_CURVATURE if is_tall else _MOST_FOR_PROPOSALS
    if size > most or plan.cluster is not None:
        return False
    if any(mixture.sign == "labels" for mixture in mixtures_in(plan.model)):
        return False
    if _may_have_any_shape(plan) and not _is_small_and_informed(plan, size):
        return False
    is_hierarchy = any(symbols_in(unknown.prior.leaves()) for unknown in model.unknowns)
    return not is_hierarchy and not noncentred_effects(model)  # which make funnels


def _may_have_any_shape(plan: Plan) -> bool:
    """As a mixture or a user's own factor may. That of a curve only keeps it within its basis."""
    return bool(mixture_sizes(plan.model) or (plan.model.factors and not plan.model.curves))


def _is_small_and_informed(plan: Plan, size: int) -> bool:
    """Whether there are data enough for few coordinates, so that a regular posterior is likely."""
    constants = (node for node in topological(plan.model.factors) if node.op == "constant")
    rows = max([plan.model.rows, *(len(node) for node in constants if node.shape)])
    return size <= _MOST_OF_ANY_SHAPE and rows >= _ROWS_PER_COORDINATE * size


def with_proposals(plan: Plan) -> Plan | None:
    """The plan by such a method for its density; None if a grid or other chains will do better."""
    density = plan.density
    assert density is not None
    if density.size <= MOST_COORDINATES and cost_of_a_value(density) < _EXPENSIVE_FOR_A_GRID:
        return None
    # On a tape, the search for modes is as thorough as that after chains, and nothing is compiled.
    is_quick_to_check = _is_small_and_informed(plan, density.size) and density.tape is not None
    has_compiled_factor = bool(plan.model.factors) and not density.external_cost
    needs_the_search = _may_have_any_shape(plan) or has_compiled_factor
    if needs_the_search and not is_quick_to_check:
        return None
    if components_of(density) is not None or not has_no_symmetry(density, plan.settings):
        return None
    is_nearly_gaussian = density.model.rows >= _ROWS_PER_SQUARED_COORDINATE * density.size**2
    if density.size > _MOST_FOR_PROPOSALS and not is_nearly_gaussian:
        reason = "Chose HMC on many chains in step, since a wide design makes gradients expensive."
        return replace(plan, method=Method.HMC, reason=reason) if _suits_lockstep(density) else None
    if is_expensive(density):
        reason = "Chose a surrogate, since the unknowns are few and their density is expensive."
        return replace(plan, method=Method.SURROGATE, reason=reason)
    # Where the search for modes needs a compiled gradient, cheap trajectories are as quick.
    is_simple = density.external_cost or _has_only_scales(plan) or density.is_log_concave
    if not (is_quick_to_check or is_simple):
        return None
    reason = "Chose independent proposals, since the unknowns are few and their density is cheap."
    return replace(plan, method=Method.INDEPENDENCE, reason=reason)


def _has_only_scales(plan: Plan) -> bool:
    """Whether a Gaussian hierarchy has left only its noise and its groups' sds and correlations."""
    assert plan.density is not None
    if "gaussian" not in plan.reductions or plan.model.curves or plan.density.size > _MOST_SCALES:
        return False
    remaining = {unknown.symbol for unknown in plan.reduced_model.unknowns}
    return len(remaining - hyperparameters(plan.model)) <= 1


def _suits_lockstep(density: UnconstrainedDensity) -> bool:
    """Whether it is smooth, and has a dense design as large as the matrix that whitens it."""
    nodes = topological([density.coordinates.log_density])
    if any(node.op in ("absolute", "external", "scan") for node in nodes):
        return False
    products = (node for node in nodes if node.op == "matmul" and node.args[0].op == "constant")
    return sum(node.args[0].size * node.shape[1] for node in products) >= density.size**2
