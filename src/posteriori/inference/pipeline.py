"""From a model to a checked solution.

Model ► plan ► run ► check ─► Solution
                ▲      │
                └repair┘
"""

from posteriori.inference.checks import check
from posteriori.inference.cluster import Cluster
from posteriori.inference.plan.choice import choose_plan
from posteriori.inference.plan.plan import Plan
from posteriori.inference.repairs import can_repair_at_once, repair
from posteriori.inference.routes import run
from posteriori.inference.routes.restoring import restored
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.model import Model
from posteriori.model.model import Draws

# The budget of a fit. The hardest posteriors that repairs can mend take about 15 runs.
MOST_RUNS = 40


def solve(
    model: Model, settings: Settings, earlier: Draws | None = None, cluster: Cluster | None = None
) -> Solution:
    """The model's posterior. Any chains start from `earlier` draws of a like model."""
    return solve_plan(choose_plan(model, settings, earlier, cluster))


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
        solution = fallback
    return restored(solution)
