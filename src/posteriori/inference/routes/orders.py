"""A mixture whose components can trade places at the fitted rows, but not at all others.

Such rows cannot tell which component is which, while a prediction for other rows depends on it.
Keeping to one order would settle that by chance, so the draws are spread over all orders.
"""

from dataclasses import replace

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph import evaluate_draws
from posteriori.inference.density.label_switching import Labelling, order_of_first_draw
from posteriori.inference.plan.plan import Plan
from posteriori.inference.routes.restoring import stated_draws
from posteriori.inference.solution import Solution, by_symbol
from posteriori.model import FunctionRecipe, Model
from posteriori.model.model import Draws

# Draws at which the orders are compared. A difference between two smooth functions shows at any.
_DRAWS_COMPARED = 3
# Of a row's log density. It allows for the way to the coordinates and back.
_ROUNDING = 1e-7


def in_all_orders_that_matter(plan: Plan, solution: Solution) -> Solution:
    """The solution, with its draws in random orders if new rows could tell the orders apart."""
    recipe, density = plan.model.recipe, plan.density
    if solution.copies == 1 or density is None or not isinstance(recipe, FunctionRecipe):
        return solution
    others = list(recipe.fitted.with_other_predictors())
    if not others:
        return solution
    if solution.sample is not None:
        points, labelling = solution.sample.points[:, plan.first_draw :], solution.sample.labelling
    else:
        count = solution.shape[0] * solution.shape[1]
        points = density.points(solution.draws(), count).reshape(*solution.shape, -1)
        labelling = order_of_first_draw(density, points, plan.settings)
    if labelling is None:
        return solution
    rows = points.reshape(-1, density.size)
    if _holds_for(others, labelling, rows[:_DRAWS_COMPARED], plan):
        return solution

    rng = plan.settings.generator("restore", plan.first_draw, 1)
    for order in labelling.orders:
        places = np.tile(np.arange(order.symmetry.count), (len(rows), 1))
        rows = order.symmetry.reordered(rows, rng.permuted(places, axis=1))
    draws = density.draws(rows.reshape(points.shape))
    return replace(solution, draws=lambda: draws, is_in_one_order=False)


def _holds_for(models: list[Model], labelling: Labelling, points: FloatArray, plan: Plan) -> bool:
    """Whether each row of these models keeps its density when the components trade places."""
    assert plan.density is not None

    def draws_at(rows: FloatArray) -> Draws:
        assert plan.density is not None
        return stated_draws(plan, plan.density.draws(rows[None]), len(rows))

    before = draws_at(points)
    for symmetry in (order.symmetry for order in labelling.orders):
        count = symmetry.count
        # A rotation and a swap together make every order.
        for order in (np.roll(np.arange(count), 1), np.r_[1, 0, 2:count]):
            after = draws_at(symmetry.reordered(points, np.tile(order, (len(points), 1))))
            for model in models:
                ours, theirs = (_log_densities(model, draws, count) for draws in (before, after))
                if not np.allclose(ours, theirs, _ROUNDING, _ROUNDING, equal_nan=True):
                    return False
    return True


def _log_densities(model: Model, draws: Draws, components: int) -> FloatArray:
    """Each row's log density, with discrete unknowns at each component in turn, in sorted order."""
    terms = [observed.distribution.log_density(observed.values) for observed in model.observations]
    values = by_symbol(model, draws)
    discrete = [unknown.symbol for unknown in model.unknowns if unknown.prior.support.discrete]
    by_component = []
    for component in range(components if discrete else 1):
        labels = {symbol: np.full(values[symbol].shape, float(component)) for symbol in discrete}
        by_component.append(np.hstack([x.ravel() for x in evaluate_draws(terms, values | labels)]))
    return np.sort(by_component, axis=0)
