"""The route on a cluster: each chain is a fit of its own on a worker."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.data import Table
from posteriori.inference.cluster import each_result
from posteriori.inference.convergence import convergence
from posteriori.inference.measurements import RemoteRuns
from posteriori.inference.plan.choice import choose_plan
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import distinct
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.methods.threads import Workers
from posteriori.model import Recipe

_ROUNDING = 1e-12  # a scalar that varies by less of its size is constant, as a correlation of 1 is


def run_on_cluster(plan: Plan, solve_plan: Callable[[Plan], Solution]) -> Solution:
    """The workers' chains of the stated model's unknowns, with their convergence as one run."""
    assert plan.cluster is not None
    client, recipe, table = plan.cluster
    settings = plan.settings
    one_chain = replace(settings, chains=1, progress=False)
    jobs = [one_chain.reseeded("chains", chain) for chain in range(settings.chains)]
    runs = list(each_result(partial(_fit_on_worker, solve_plan, recipe, table), jobs, client))

    length = min(run.shape[1] for run in runs)  # some may have run on for longer
    by_chain = {
        name: np.stack([run.draws()[name][-length:] for run in runs]) for name in runs[0].draws()
    }
    statistics = {
        name: np.concatenate([run.statistics[name][:, -length:] for run in runs])
        for name in runs[0].statistics
        if all(name in run.statistics for run in runs)
    }
    draws = {name: values.reshape(-1, *values.shape[2:]) for name, values in by_chain.items()}
    return Solution(
        runs[0].method,
        (len(runs), length),
        lambda: draws,
        (f"Ran {len(runs)} chains apart on a cluster. The first went as follows.", *runs[0].steps),
        statistics=statistics,
        copies=runs[0].copies,
        is_in_one_order=runs[0].is_in_one_order,
        measurements=_measured(by_chain, runs, settings),
    )


def _fit_on_worker(
    solve_plan: Callable[[Plan], Solution], recipe: Recipe, table: Table, settings: Settings
) -> Solution:
    solution = solve_plan(choose_plan(recipe.build(table), settings))
    return replace(solution.detached(), draws=partial(dict, solution.draws()))


def _measured(
    by_chain: dict[str, FloatArray], runs: Sequence[Solution], settings: Settings
) -> RemoteRuns:
    tables = [values.reshape(*values.shape[:2], -1) for values in by_chain.values()]
    scalars = np.concatenate(tables, axis=2, dtype=float)
    names = np.repeat([name.lstrip("_") for name in by_chain], [table.shape[2] for table in tables])
    varies = np.ptp(scalars, axis=(0, 1)) > _ROUNDING * np.abs(scalars).max(axis=(0, 1))
    scalars = scalars[..., varies]
    with Workers(settings.threads) as workers:
        measured = convergence(scalars, settings.total_draws, workers)
    problems = distinct(tuple(problem for run in runs for problem in run.problems))
    return RemoteRuns(scalars, names[varies].tolist, measured, problems)
