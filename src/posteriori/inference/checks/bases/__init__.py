"""The check that no curve is limited by the finite basis that stands for it."""

from posteriori.inference.measurements import Reweighting
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import Verdict, skipped
from posteriori.inference.solution import Solution


def check_bases(plan: Plan, solution: Solution) -> Verdict:
    """Too few knots, or too narrow a range of lengths, hide a part of a curve from the fit."""
    if not plan.model.curves:
        return skipped("no basis stands for a curve")
    is_update = isinstance(solution.measurements, Reweighting)
    if plan.covers_one_mode or plan.first_draw or (plan.table is None and not is_update):
        return skipped("the bases are those of another fit, which checks them")
    from posteriori.inference.checks.bases.verdict import verdict_on_bases  # loads the kernels

    return verdict_on_bases(plan, solution)
