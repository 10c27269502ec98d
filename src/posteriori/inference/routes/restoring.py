"""From the solution of a plan's reduced model back to that of the stated model."""

from dataclasses import replace
from functools import cache

from posteriori.inference.plan.plan import Plan
from posteriori.inference.solution import Solution, by_symbol
from posteriori.methods.threads import Workers
from posteriori.model.model import Draws
from posteriori.reductions.deferred import DeferredDraws
from posteriori.reductions.reduction import Reduction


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

    if (deferring := _deferring(plan)) is None:
        return replace(solution, draws=draws)
    kept = {unknown.symbol for unknown in deferring.model.unknowns}
    removed = tuple(unknown.name for unknown in plan.model.unknowns if unknown.symbol not in kept)
    return replace(solution, draws=draws, thinned=removed)


def stated_draws(plan: Plan, reduced: Draws, count: int) -> Draws:
    """Draws of the stated model's unknowns, given so many of those that the method saw."""
    values = by_symbol(plan.reduced_model, reduced)
    # Further draws of the same chains get a stream of their own.
    rng = plan.settings.generator("restore", *([plan.first_draw] if plan.first_draw else []))
    deferring = _deferring(plan)
    with Workers(plan.settings.threads) as workers:
        for change in reversed(plan.changes_of_form):
            if change is deferring and change.defer is not None:
                later = change.defer(values, count, rng, plan.settings.threads)
                return DeferredDraws(plan.model, values, later)
            values |= change.restore(values, count, rng, workers)
    return {unknown.name: values[unknown.symbol] for unknown in plan.model.unknowns}


def _deferring(plan: Plan) -> Reduction | None:
    """The reduction whose draws can wait, since no other way back needs them."""
    first = next((change for change in plan.changes_of_form if change.removes_unknowns), None)
    return first if first is not None and first.defer is not None else None
