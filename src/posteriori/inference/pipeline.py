"""From a model to a checked fit.

Model ► plan ► run ► check ─► Fit
                ▲      │
                └repair┘
"""

from collections.abc import Callable
from dataclasses import replace

from posteriori.data import Table
from posteriori.inference.checks import check
from posteriori.inference.cluster import Cluster
from posteriori.inference.fit import Fit
from posteriori.inference.plan.choice import choose_plan
from posteriori.inference.plan.plan import Plan
from posteriori.inference.repairs import can_repair_at_once, repair
from posteriori.inference.routes import run
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.inference.widening import Widening
from posteriori.model import Model, Recipe
from posteriori.model.model import Draws

# The budget of a fit. Each repair has a limit of its own, which nearly always comes first.
MOST_RUNS = 40


def fit_model(
    model: Model,
    table: Table,
    settings: Settings,
    earlier: Draws | None = None,
    cluster: Cluster | None = None,
) -> Fit:
    """The fit of a model of these rows. Chains start from `earlier` draws, or run on a `cluster`.

    A repair may state the model anew from its recipe, and the fit then holds that model.
    """
    plan = choose_plan(model, settings, earlier, cluster)
    solution = solve_plan(replace(plan, table=table, widening=Widening()))
    assert solution.plan is not None
    return Fit(solution.plan.model, table, solution, settings)


def solve_recipe(plan_of: Callable[[Recipe], Plan], recipe: Recipe) -> Solution:
    """The posterior of rows that are not at hand, of which `plan_of` plans any recipe's model."""
    solution = solve_plan(replace(plan_of(recipe), replan=plan_of, widening=Widening()))
    assert solution.plan is not None
    return replace(solution, plan=replace(solution.plan, replan=None))  # it holds on to the rows


def solve(model: Model, settings: Settings, earlier: Draws | None = None) -> Solution:
    """The posterior of exactly this model. Any chains start from `earlier` draws of a like one."""
    return solve_plan(choose_plan(model, settings, earlier))


def solve_plan(plan: Plan) -> Solution:
    """Run, check and repair, until no repair applies or the budget is spent."""
    fallback = None  # what to return if a repair that is only a trial fails
    for runs_left in reversed(range(MOST_RUNS)):
        solution = run(plan, solve_plan)
        solution = check(solution, until=can_repair_at_once if runs_left else None)
        repaired = repair(solution, fallback) if runs_left else None
        if repaired is None:
            break
        plan, fallback = repaired
    if solution.problems and fallback is not None:
        return fallback
    return solution
