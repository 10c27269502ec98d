"""The check that the error in solving differential equations leaves the posterior alone."""

import math
from collections.abc import Iterable

import numpy as np

from posteriori.graph import Node, OperandLike, as_node, evaluate_draws, substitute
from posteriori.graph.by_row import by_row, row_functions_in
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import Kind, Verdict, failed, skipped
from posteriori.inference.solution import Solution, by_symbol
from posteriori.model import FunctionRecipe, Model
from posteriori.odes.solver import Solver

_DRAWS = 64
# An error in the log density that has this sd over the draws moves no mean by more than as many
# posterior sds. It may be this share of the Monte Carlo error of independent draws.
_SHARE_OF_MONTE_CARLO_ERROR = 0.5
_LARGEST_SHIFT = 0.05  # nats at all draws alike, which only the evidence feels


def check_solver(plan: Plan, solution: Solution) -> Verdict:
    """A solver with a hundredth of the error must give the same log density at the draws."""
    is_function = isinstance(plan.model.recipe, FunctionRecipe)
    terms = _terms_with_solvers(plan.model) if is_function else []
    if not terms:
        return skipped("the model solves no differential equation")
    log_density = sum(terms[1:], terms[0])
    chosen = np.linspace(0, math.prod(solution.shape) - 1, _DRAWS).astype(int)
    draws = by_symbol(plan.model, solution.draws())
    few = {node: values[np.minimum(chosen, len(values) - 1)] for node, values in draws.items()}
    as_fitted, finer = evaluate_draws([log_density, _refined(log_density)], few)
    with np.errstate(invalid="ignore"):
        errors = np.where(as_fitted == finer, 0.0, as_fitted - finer)
    most = _SHARE_OF_MONTE_CARLO_ERROR / math.sqrt(plan.settings.total_draws)
    largest = np.abs(errors).max()
    if largest < _LARGEST_SHIFT and errors.std() < most:
        return Verdict(
            note="With a hundredth of the tolerance in po.ode, the log density at the draws "
            f"changed by at most {largest:.1g}."
        )
    change = f"changes by up to {largest:.2g}" if np.isfinite(largest) else "cannot be computed"
    return failed(
        Kind.SOLVER_ERROR,
        f"With a hundredth of the tolerance in po.ode, the log density at the draws {change}. "
        "The system may be chaotic over these times, or jump back and forth at a threshold of its "
        "state. Fit shorter stretches, smooth the threshold with po.expit, or lower tolerance=.",
    )


def _terms_with_solvers(model: Model) -> list[Node]:
    """The terms of the log density that the solution of a differential equation enters."""

    def has_solver(leaves: Iterable[OperandLike]) -> bool:
        return bool(row_functions_in([leaf for leaf in leaves if isinstance(leaf, Node)]))

    terms = [x.log_prior() for x in model.unknowns if has_solver(x.prior.leaves())]
    terms += [x.log_likelihood() for x in model.observations if has_solver(x.distribution.leaves())]
    terms += [np.sum(factor) for factor in model.factors if has_solver([factor])]
    return list(map(as_node, terms))


def _refined(output: Node) -> Node:
    """The expression with finer solvers. One solution may start another, so they go in turn."""
    for position in range(len(row_functions_in([output]))):
        node = row_functions_in([output])[position]
        assert isinstance(node.value, Solver)
        finer = by_row(node.value.refined(), node.args, node.shape[1])
        (output,) = substitute([output], {node: finer})
    return output
