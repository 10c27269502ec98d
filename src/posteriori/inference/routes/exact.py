"""A closed form as a `Solution`."""

from functools import cache

from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.model import Model
from posteriori.reductions.conjugacy import Exact


def exact_solution(exact: Exact, model: Model, settings: Settings) -> Solution:
    """Figures come from the closed form; joint draws are made when first needed."""
    exact.require_proper()
    count = settings.chains * settings.draws
    proper = all(each.prior.proper for each in model.unknowns)
    return Solution(
        "exact",
        (settings.chains, settings.draws),
        cache(lambda: exact.draw(settings.generator("draws"), count)),
        exact.steps,
        independent=True,
        closed_form=exact,
        log_evidence=exact.log_evidence if proper else None,
    )
