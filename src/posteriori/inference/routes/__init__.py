"""Running a plan: one route for each method. A route measures its run, and judges nothing."""

from collections.abc import Callable

from posteriori.inference.plan.plan import BY_PROPOSALS, MARKOV_CHAINS, Method, Plan
from posteriori.inference.routes.exact import run_exact
from posteriori.inference.routes.grid import run_grid
from posteriori.inference.routes.proposals import run_proposals
from posteriori.inference.routes.restoring import restored
from posteriori.inference.solution import Solution


def run(plan: Plan, solve_plan: Callable[[Plan], Solution]) -> Solution:
    """The unchecked solution of the plan's model.

    Two routes split the work into fits of their own, which they hand to `solve_plan`.
    """
    solution = _of_reduced_model(plan, solve_plan)
    if solution.copies > 1 and not plan.runs_on_cluster:
        from posteriori.inference.routes.orders import in_all_orders_that_matter  # loads Numba

        solution = in_all_orders_that_matter(plan, solution)
    return restored(plan, solution)


def _of_reduced_model(plan: Plan, solve_plan: Callable[[Plan], Solution]) -> Solution:
    if plan.method is Method.EXACT:
        return run_exact(plan)
    if plan.method is Method.GRID:
        return run_grid(plan)
    if plan.method in BY_PROPOSALS:
        return run_proposals(plan)

    # The other routes load Numba, which takes longer than most closed forms and grids.
    from posteriori.inference.routes.approximations import run_laplace, run_vi
    from posteriori.inference.routes.chains import run_chains
    from posteriori.inference.routes.modes import run_each_mode
    from posteriori.inference.routes.remote import run_on_cluster
    from posteriori.inference.routes.smc import run_smc

    if plan.modes:
        return run_each_mode(plan, solve_plan)
    if plan.runs_on_cluster:
        return run_on_cluster(plan, solve_plan)
    if plan.method in MARKOV_CHAINS:
        return run_chains(plan)
    routes = {Method.SMC: run_smc, Method.LAPLACE: run_laplace, Method.VI: run_vi}
    return routes[plan.method](plan)
