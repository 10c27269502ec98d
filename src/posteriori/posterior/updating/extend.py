"""More draws for a fit: from its own chains if they are at hand, and else from a second run."""

from dataclasses import replace
from functools import cache

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.inference.fit import Fit
from posteriori.inference.pipeline import solve, solve_plan
from posteriori.inference.plan.choice import closed_form_plan
from posteriori.inference.problems import Kind, distinct
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.model.model import Draws
from posteriori.progress import progress_bar
from posteriori.reductions.conjugacy import Exact

# Any other problem is one of the model or of where the chains lie, and its check may not run again.
_JUDGED_ANEW = (Kind.NOT_CONVERGED, Kind.DIVERGENCES, Kind.UNDEFINED)


def extend(fit: Fit, draws: int | None = None) -> Fit:
    """The fit with `draws` more in each chain, by default as many as were first asked for."""
    if fit.file is not None:
        fit.require_rows("extend()")
    settings = fit.settings if draws is None else replace(fit.settings, draws=draws)
    with progress_bar("Extending", settings.progress):
        if fit.solution.can_run_on:
            later = _from_same_chains(fit.solution, settings.draws)
        else:
            later = _from_second_run(fit, settings.reseeded("extend", fit.solution.shape[1]))
    return replace(fit, solution=_joined(fit.solution, later))


def _from_same_chains(earlier: Solution, count: int) -> Solution:
    """The checks of chains see them as a whole, so their verdict replaces the earlier one."""
    later = solve_plan(earlier.plan_for_more(count))
    superseded = {*_JUDGED_ANEW, *(problem.kind for problem in later.problems)}
    lasting = tuple(problem for problem in earlier.problems if problem.kind not in superseded)
    step = f"Ran the chains on for {count} more draws each."
    return replace(later, steps=(step, *later.steps), problems=lasting + later.problems)


def _from_second_run(fit: Fit, settings: Settings) -> Solution:
    """Each run was checked by itself, so the problems of both stand."""
    earlier = fit.solution
    if isinstance(earlier.closed_form, Exact):
        later = solve_plan(closed_form_plan(fit.model, earlier.closed_form, settings))
    else:
        fit.require_rows("extend()")
        # Chains that start from the earlier draws keep a mixture's components in their order.
        later = solve(fit.model, settings, earlier.draws() if earlier.copies > 1 else None)
    return replace(
        later.detached(),
        steps=(f"Added {later.shape[1]} draws a chain from a second run.",),
        problems=distinct(earlier.problems + later.problems),
        effective=earlier.effective,
    )


def _joined(earlier: Solution, later: Solution) -> Solution:
    """The draws of both, with the later one's verdict."""
    chains = earlier.shape[0]

    def chain_by_chain(*parts: FloatArray) -> FloatArray:
        shape = parts[0].shape[1:]
        by_chain = [part.reshape(chains, len(part) // chains, *shape) for part in parts]
        return np.concatenate(by_chain, axis=1).reshape(sum(map(len, parts)), *shape)

    @cache
    def draws() -> Draws:
        first, second = earlier.draws(), later.draws()
        return {name: chain_by_chain(first[name], second[name]) for name in first}

    statistics = {
        name: np.concatenate([values, later.statistics[name]], axis=1)
        for name, values in earlier.statistics.items()
        if name in later.statistics
    }
    return replace(
        earlier,
        shape=(chains, earlier.shape[1] + later.shape[1]),
        draws=draws,
        steps=earlier.steps + later.steps,
        problems=later.problems,
        statistics=statistics,
        independent=earlier.independent and later.independent,
        effective=later.effective,
        plan=later.plan or earlier.plan,
        reduced_draws=None,
        sample=later.sample,
        measurements=later.measurements,
        verdicts=later.verdicts or earlier.verdicts,
    )
