"""The choice of a plan: the cheapest correct way, or the method that the user named."""

from dataclasses import replace

from posteriori.errors import ModelError, listed
from posteriori.inference.cluster import Cluster
from posteriori.inference.density import density_of
from posteriori.inference.density.symmetries import with_components
from posteriori.inference.plan.latent import whitened
from posteriori.inference.plan.plan import Method, Plan
from posteriori.inference.plan.proposals import suits_proposals, with_proposals
from posteriori.inference.plan.reductions import for_chains, reduce, reparameterise
from posteriori.inference.settings import Settings
from posteriori.methods.grid.rejection import MOST_COORDINATES
from posteriori.model import Model, Recipe
from posteriori.model.log_density import LogDensity
from posteriori.model.model import Draws
from posteriori.reductions.analysis.mixtures import mixtures_in
from posteriori.reductions.conjugacy import Exact, closed_form
from posteriori.reductions.discrete.enumeration import sum_out_discrete
from posteriori.reductions.gaussian.scale_mixtures import scale_mixture
from posteriori.reductions.reduction import Reduction

# Beyond this many coordinates, NUTS on finite differences beats a random walk.
_MOST_FOR_RANDOM_WALK = 40
_MOST_NAMED = 8  # unknowns in a message


def choose_plan(
    model: Model, settings: Settings, earlier: Draws | None = None, cluster: Cluster | None = None
) -> Plan:
    """The plan of the first run. Chains start from `earlier` draws, or run on a `cluster`."""
    if isinstance(model.recipe, LogDensity):
        return replace(_for_log_density(model, model.recipe, settings), cluster=cluster)
    if settings.is_automatic:
        return _cheapest(model, settings, earlier, cluster)
    if settings.method == Method.EXACT:
        return _exact_on_request(model, settings)
    if settings.method == Method.GRID:
        return _grid_on_request(model, settings)
    return replace(_as_stated(model, settings), cluster=cluster)


def _cheapest(
    model: Model, settings: Settings, earlier: Draws | None, cluster: Cluster | None
) -> Plan:
    if (exact := closed_form(model)) is not None:
        return closed_form_plan(model, exact, settings)
    if cluster is None and (mixture := scale_mixture(model)) is not None:
        reason = "Chose collapsed Gibbs, since the model is Gaussian with a scale for each column."
        changes = {} if mixture.reduction is None else {"local scales": mixture.reduction}
        return Plan(model, settings, Method.GIBBS, reason, {}, changes, scale_mixture=mixture)
    return after_reductions(model, settings, earlier, cluster)


def after_reductions(
    model: Model, settings: Settings, earlier: Draws | None = None, cluster: Cluster | None = None
) -> Plan:
    """The cheapest method for what the reductions leave of a model."""
    plan = _integrated_out(model, settings, _all_reductions(model))
    plan = replace(plan, earlier=earlier, cluster=cluster)
    if not plan.reduced_model.unknowns:
        return plan
    size = _coordinate_count(plan.reduced_model)
    if suits_proposals(plan, size):
        plan = with_density(plan)
        if (by_proposals := with_proposals(plan)) is not None:
            return by_proposals
    return with_grid_or_chains(plan)


def with_grid_or_chains(plan: Plan) -> Plan:
    """The plan with a method that asks nothing of the shape of the posterior."""
    if _coordinate_count(plan.reduced_model) <= MOST_COORDINATES:
        reason = f"Chose a grid, since at most {MOST_COORDINATES} continuous unknowns remain."
        return with_density(replace(plan, method=Method.GRID, reason=reason))
    return with_chains(plan)


def restated(plan: Plan, recipe: Recipe) -> Plan:
    """A first plan for the model that a changed recipe makes of the same rows."""
    if plan.replan is not None:
        return replace(plan.replan(recipe), replan=plan.replan, widening=plan.widening)
    assert plan.table is not None
    cluster = None if plan.cluster is None else plan.cluster._replace(recipe=recipe)
    fresh = choose_plan(recipe.build(plan.table), plan.settings, cluster=cluster)
    return replace(fresh, table=plan.table, widening=plan.widening)


def closed_form_plan(model: Model, exact: Exact, settings: Settings) -> Plan:
    """The plan that reads everything from a closed form."""
    reason = "The posterior has a closed form."
    return Plan(model, settings, Method.EXACT, reason, closed_form=exact)


def with_chains(plan: Plan) -> Plan:
    """The plan with the best kind of Markov chain for its reduced model."""
    from posteriori.reductions.gaussian.crossed import gibbs_blocks

    # A trajectory would need the integrals one point at a time, which costs more than the effects.
    reductions = for_chains(plan.model, plan.reductions)
    kept = {name: found for name, found in reductions.items() if name != "quadrature"}
    plan = replace(plan, reductions=kept)
    model = plan.reduced_model
    # A sweep costs less than the factorisations of one trajectory.
    unfactored = {name: found for name, found in kept.items() if name != "many effects"}
    swept = replace(plan, reductions=unfactored) if plan.factors_many_effects else plan
    if (blocks := gibbs_blocks(swept.reduced_model)) is not None:
        reason = "Chose collapsed Gibbs, since the model is Gaussian with several large factors."
        return replace(swept, method=Method.GIBBS, reason=reason, gibbs=blocks, density=None)
    # Mixtures need the search among their components, which follows NUTS.
    has_mixtures = "discrete" in plan.reductions or mixtures_in(plan.model)
    if plan.cluster is None and not has_mixtures and (found := whitened(model)) is not None:
        return replace(
            plan,
            method=Method.HMC,
            reason="Chose HMC, since most unknowns are Gaussian effects in a linear predictor.",
            reparameterisations={"whitening": found.hierarchy.reduction},
            density=found.density,
            whitened=found,
        )
    return with_nuts(plan)


def with_gradient(plan: Plan) -> Plan:
    """The plan with a mixed model's factor as a graph, if that keeps its coordinates."""
    reductions = for_chains(plan.model, plan.reductions)
    if reductions is plan.reductions or list(reductions)[-1:] != ["gaussian"]:
        return plan
    changed = replace(plan, reductions=reductions)
    is_alike = len(changed.reduced_model.unknowns) == len(plan.reduced_model.unknowns)
    return with_density(changed) if is_alike else plan


def with_nuts(plan: Plan) -> Plan:
    """The plan with NUTS, in the best coordinates for its integrated model."""
    model = plan.integrated_model
    reason = "Chose NUTS, since neither a closed form nor a grid will do."
    plan = replace(plan, method=Method.NUTS, reason=reason, whitened=None)
    if plan.cluster is not None:  # each worker chooses its own coordinates
        return plan
    return with_density(replace(plan, reparameterisations=reparameterise(model)))


def with_density(plan: Plan) -> Plan:
    """The plan with the density of its reduced model."""
    earlier = plan.density
    if earlier is not None and earlier.model is plan.reduced_model and earlier.sinh is None:
        return plan  # with any code that has been compiled
    density = with_components(density_of(plan.reduced_model), plan.model)
    return replace(plan, density=density)


def _all_reductions(model: Model) -> dict[str, Reduction]:
    """Sum out the discrete unknowns, and then integrate out what can be."""
    summed = sum_out_discrete(model)
    if summed is None:
        return reduce(model)
    return {"discrete": summed} | reduce(summed.model)


def _integrated_out(model: Model, settings: Settings, reductions: dict[str, Reduction]) -> Plan:
    """The plan for reductions that leave no unknown. Other plans start from it."""
    reason = "No unknown remains, so the draws are exact."
    return Plan(model, settings, Method.EXACT, reason, reductions)


def _coordinate_count(model: Model) -> int:
    """How many unconstrained numbers the unknowns have."""
    return sum(unknown.coordinate_count for unknown in model.unknowns)


def _on_request(model: Model, settings: Settings, reductions: dict[str, Reduction]) -> Plan:
    reason = f'The call asked for method="{settings.method}".'
    return Plan(model, settings, Method(settings.method), reason, reductions)


def _as_stated(model: Model, settings: Settings) -> Plan:
    """A named method sees the model as it was stated, so that it can check every other route."""
    summed = sum_out_discrete(model)
    reductions = {"discrete": summed} if summed is not None and summed.model.unknowns else {}
    return with_density(_on_request(model, settings, reductions))


def _exact_on_request(model: Model, settings: Settings) -> Plan:
    if (exact := closed_form(model)) is not None:
        return closed_form_plan(model, exact, settings)
    plan = _integrated_out(model, settings, reduce(model))
    if not (remaining := plan.reduced_model.unknowns):
        return plan
    priors = listed(f"{unknown.name} ~ {unknown.prior!r}" for unknown in remaining)
    raise ModelError(
        f"This model has no closed form that is known here: {priors} must be conjugate to every "
        "term that it enters, as a Beta is to successes, a Gamma to counts, a Normal to a linear "
        "mean, and an InverseGamma to a variance that also scales the other priors. Leave method= "
        "out, and the fit picks the cheapest correct way."
    )


def _grid_on_request(model: Model, settings: Settings) -> Plan:
    reductions = _all_reductions(model)
    is_continuous = not any(unknown.prior.support.discrete for unknown in model.unknowns)
    if is_continuous and _coordinate_count(model) <= MOST_COORDINATES:
        # The grid can take this model, so something is left for it to do.
        reductions = {name: found for name, found in reductions.items() if found.model.unknowns}
    plan = _on_request(model, settings, reductions)
    if not plan.reduced_model.unknowns:
        return _integrated_out(model, settings, reductions)
    _require_few_coordinates(plan.reduced_model)
    return with_density(plan)


def _require_few_coordinates(model: Model) -> None:
    if (size := _coordinate_count(model)) > MOST_COORDINATES:
        names = ", ".join(repr(unknown.name) for unknown in model.unknowns[:_MOST_NAMED])
        raise ModelError(
            f"The grid takes up to {MOST_COORDINATES} continuous unknowns, but {size} remain "
            f'(in {names}). Leave method= out, or use "nuts".'
        )


def _for_log_density(model: Model, recipe: LogDensity, settings: Settings) -> Plan:
    """A Python function cannot be reduced, and is called from one thread."""
    settings = replace(settings, threads=1)
    if settings.method == Method.EXACT:
        raise ModelError("A LogDensity has no closed form that is known here. Leave method= out.")
    if settings.method == Method.GRID:
        _require_few_coordinates(model)
    if not settings.is_automatic:
        return with_density(_on_request(model, settings, {}))
    if recipe.grad is not None:
        method, reason = Method.NUTS, "Chose NUTS, since the function has a gradient."
    elif _coordinate_count(model) > _MOST_FOR_RANDOM_WALK:
        method = Method.NUTS
        reason = "Chose NUTS on finite differences, since the unknowns are too many to walk."
    else:
        method, reason = Method.METROPOLIS, "Chose Metropolis, since the function has no gradient."
    return with_density(Plan(model, settings, method, reason))
