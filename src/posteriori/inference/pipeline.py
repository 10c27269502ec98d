"""From a model to a checked fit.

Model ► plan ► run ► check ─► Fit
                ▲      │
                └repair┘
"""

from collections.abc import Callable
from dataclasses import replace

from posteriori.data import Table
from posteriori.inference.checks import check, checks_in_turn
from posteriori.inference.cluster import Cluster
from posteriori.inference.fit import Fit
from posteriori.inference.plan.choice import choose_plan
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import Kind
from posteriori.inference.repairs import Repaired, Timing, repair
from posteriori.inference.routes import run
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.inference.widening import Widening
from posteriori.model import Model, Recipe
from posteriori.model.model import Draws

# The budget of a fit. Each repair has a limit of its own, which nearly always comes first.
MOST_REPAIRS = 40
# These are facts about the posterior, which hold for every run of it and not for one alone.
_OF_THE_POSTERIOR = (Kind.SEVERAL_MODES, Kind.IMPROPER)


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
    for _ in range(MOST_REPAIRS):
        outcome = _check_and_repair(run(plan, solve_plan), fallback)
        if isinstance(outcome, Solution):
            return _or_fallback(outcome, fallback)
        plan, fallback = outcome
    return _or_fallback(check(run(plan, solve_plan)), fallback)


def _check_and_repair(unchecked: Solution, fallback: Solution | None) -> Solution | Repaired:
    """The plan to run next, or else the solution with all its verdicts."""
    for solution, verdict in checks_in_turn(unchecked):
        has_findings = verdict.problems or verdict.doubts
        if has_findings and (repaired := repair(solution, fallback, {Timing.AT_ONCE})):
            return repaired  # the remaining checks would be wasted
    return repair(solution, fallback, {Timing.AFTER_CHECKS, Timing.AS_A_TRIAL}) or solution


def _or_fallback(solution: Solution, fallback: Solution | None) -> Solution:
    """A failed trial leaves the solution that it was to improve on, unless it refutes it."""
    if fallback is None or not solution.problems:
        return solution
    refutes_fallback = any(problem.kind in _OF_THE_POSTERIOR for problem in solution.problems)
    return solution if refutes_fallback and not fallback.problems else fallback
