"""Noting in a solution that its draws cover one order of a mixture's components."""

from dataclasses import replace

from posteriori.inference.density.label_switching import order_of_first_draw
from posteriori.inference.plan.plan import Plan
from posteriori.inference.solution import Solution


def with_label_order(solution: Solution, plan: Plan) -> Solution:
    """The solution with its order of the components, if they can trade places."""
    sample = solution.sample
    if sample is None:
        return solution
    if not plan.settings.is_automatic:  # a named method's draws were left in any order
        labelling = order_of_first_draw(sample.density, sample.points, plan.settings)
        sample = replace(sample, labelling=labelling)
    if sample.labelling is None:
        return solution
    # A method's own estimate of the evidence would miss some of the other orders.
    return replace(solution, sample=sample, copies=sample.labelling.copies, log_evidence=None)
