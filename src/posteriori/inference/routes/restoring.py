"""From the solution of a plan's reduced model back to that of the stated model."""

from dataclasses import replace
from functools import cache

from posteriori.inference.plan.plan import Plan
from posteriori.inference.solution import Solution, by_symbol
from posteriori.methods.threads import Workers
from posteriori.model.model import Draws


def restored(plan: Plan, solution: Solution) -> Solution:
    """The solution with draws of every stated unknown, and with the plan among its steps."""
    if plan.runs_on_cluster:  # each worker has restored its own chain, and told its own plan
        repairs = tuple(repair.reason for repair in plan.repairs)
        return replace(solution, plan=plan, steps=repairs + solution.steps)
    # Further draws of the same chains need no second account.
    steps = solution.steps if plan.first_draw else (*plan.sentences(), *solution.steps)
    solution = replace(solution, plan=plan, steps=steps, reduced_draws=solution.draws)
    if not plan.changes_of_form:
        return solution

    @cache
    def draws() -> Draws:
        return stated_draws(plan, solution.draws(), solution.shape[0] * solution.shape[1])

    return replace(solution, draws=draws)


def stated_draws(plan: Plan, reduced: Draws, count: int) -> Draws:
    """Draws of the stated model's unknowns, given so many of those that the method saw."""
    values = by_symbol(plan.reduced_model, reduced)
    # Further draws of the same chains get a stream of their own.
    rng = plan.settings.generator("restore", *([plan.first_draw] if plan.first_draw else []))
    with Workers(plan.settings.threads) as workers:
        for change in reversed(plan.changes_of_form):
            values |= change.restore(values, count, rng, workers)
    return {unknown.name: values[unknown.symbol] for unknown in plan.model.unknowns}
