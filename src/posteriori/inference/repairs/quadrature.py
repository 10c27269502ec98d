"""Repairs of the integrals over group effects: more nodes, or else chains on the effects."""

from posteriori.inference.checks.quadrature import points_to_test
from posteriori.inference.plan.choice import with_chains
from posteriori.inference.plan.plan import Plan
from posteriori.inference.repairs.changes import Change
from posteriori.inference.solution import Solution
from posteriori.reductions.quadrature.collapse import ByQuadrature

_STRICTNESS = 4  # the factor by which the new rules' tolerance is smaller than the first ones'
_LEAST_GROWTH = 1.02  # of the cost. With less, the groups that need more nodes can get none.


def more_nodes(plan: Plan, solution: Solution) -> Change | None:
    """Rules that are chosen at the posterior's own draws."""
    reduction = plan.reductions["quadrature"]
    assert isinstance(reduction, ByQuadrature)
    if any(repair.name == "more nodes" for repair in plan.repairs):
        return None
    integrals, cost_before = reduction.integrals, reduction.integrals.cost
    integrals.choose_rules(points_to_test(reduction, solution), _STRICTNESS)
    if integrals.cost < _LEAST_GROWTH * cost_before:
        return None
    return Change(plan, "Added nodes, since the first were too few.")


def chains_for_quadrature(plan: Plan, solution: Solution) -> Change | None:
    """Chains on the effects themselves ask nothing of their shape."""
    if "quadrature" not in plan.reductions or not plan.may_change_course:
        return None
    reason = "Tried integrating out the group effects first, which did not suit the posterior."
    return Change(with_chains(plan), reason)


def cheaper_chains(plan: Plan, solution: Solution) -> Change:
    """The run has ended early, on seeing how many nodes and values the posterior needs."""
    reason = "Began to integrate out the group effects, which would have taken longer than chains."
    return Change(with_chains(plan), reason)
