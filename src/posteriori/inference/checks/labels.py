"""The check that the draws of a mixture keep to one order of its components."""

from posteriori.inference.density.symmetries import SymmetryCandidates
from posteriori.inference.measurements import GridRun
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import PASSED, Kind, Verdict, doubted, failed, skipped
from posteriori.inference.solution import Solution

# Of the draws. Where components overlap, a few are matched to another order by chance.
_LEAST_SHARE_IN_ORDER = 0.99


def check_label_order(plan: Plan, solution: Solution) -> Verdict:
    """Draws in several orders give every component the same meaningless summary."""
    if plan.density is None or not plan.density.components:
        return skipped("the draws are of no mixture's components")
    if isinstance(solution.measurements, GridRun):
        has_several_peaks = len(solution.measurements.grid.peaks) > 1
        if has_several_peaks and SymmetryCandidates(plan.density, plan.settings).any_plausible:
            return doubted(Kind.LABEL_SWITCHING, "The grid covers every order of the components.")
        return PASSED
    sample = solution.sample
    if sample is None or sample.labelling is None:
        return PASSED
    labelling = sample.labelling
    if not solution.is_in_one_order:
        spread = "Other rows could tell them apart, so the draws are spread over all orders."
        return Verdict(note=f"{labelling.sentence} {spread}")
    was_relabelled = plan.settings.is_automatic
    if was_relabelled or labelling.holds(sample.rows).mean() >= _LEAST_SHARE_IN_ORDER:
        return Verdict(note=labelling.note)
    remedy = "Put one of them in order with po.Ordered, or leave method= out."
    return failed(Kind.LABEL_SWITCHING, f"{labelling.sentence} {remedy}")
