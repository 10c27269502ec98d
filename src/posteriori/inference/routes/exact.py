"""A closed form as a `Solution`."""

from dataclasses import dataclass, field

from posteriori.inference.settings import Settings
from posteriori.inference.solution import Draws, Solution
from posteriori.model import Model
from posteriori.reductions.conjugacy import Exact


@dataclass(eq=False)
class ExactDraws:
    """Called, it gives a closed form's joint draws. They follow from the seed in `settings`."""

    exact: Exact
    settings: Settings
    _draws: Draws | None = field(default=None, init=False)

    def __call__(self) -> Draws:
        if self._draws is None:
            count = self.settings.chains * self.settings.draws
            self._draws = self.exact.draw(self.settings.generator("draws"), count)
        return self._draws


def exact_solution(exact: Exact, model: Model, settings: Settings) -> Solution:
    """Figures come from the closed form; joint draws are made when first needed."""
    exact.require_proper()
    proper = all(each.prior.proper for each in model.unknowns)
    return Solution(
        "exact",
        (settings.chains, settings.draws),
        ExactDraws(exact, settings),
        exact.steps,
        independent=True,
        closed_form=exact,
        log_evidence=exact.log_evidence if proper else None,
    )
