"""The exact route: a closed form, or reductions that have left no unknown."""

from dataclasses import dataclass, field

from posteriori.graph import evaluate
from posteriori.inference.plan.plan import Method, Plan
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.model import coordinates_of
from posteriori.model.model import Draws
from posteriori.reductions.conjugacy import Exact


@dataclass(eq=False)
class ExactDraws:
    """Called, it gives a closed form's joint draws. They follow from the seed in `settings`."""

    exact: Exact
    settings: Settings
    _draws: Draws | None = field(default=None, init=False)

    def __call__(self) -> Draws:
        if self._draws is None:
            rng = self.settings.generator("draws")
            self._draws = self.exact.draw(rng, self.settings.total_draws)
        return self._draws


def run_exact(plan: Plan) -> Solution:
    """Statistics come from the closed form; joint draws are made when first needed."""
    exact, settings = plan.closed_form, plan.settings
    shape = (settings.chains, settings.draws)
    if exact is None:
        (total,) = evaluate([coordinates_of(plan.reduced_model).log_density], {})
        return Solution(
            Method.EXACT.value, shape, dict, independent=True, log_evidence=float(total)
        )
    exact.require_proper()
    has_evidence = all(unknown.prior.proper for unknown in plan.model.unknowns)
    return Solution(
        Method.EXACT.value,
        shape,
        ExactDraws(exact, settings),
        exact.steps,
        independent=True,
        closed_form=exact,
        log_evidence=exact.log_evidence if has_evidence else None,
    )
