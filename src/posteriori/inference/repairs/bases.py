"""The repair that states a model anew, with larger bases for the curves that need them."""

from posteriori.errors import ModelError
from posteriori.inference.plan.choice import restated
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import LimitingBasis
from posteriori.inference.recipes import formula_of
from posteriori.inference.repairs.changes import Change
from posteriori.inference.solution import Solution
from posteriori.model import FunctionRecipe

# Each round jumps to the size that the evidence suggests, so two or three settle the matter.
_MOST_ROUNDS = 6


def larger_bases(plan: Plan, solution: Solution) -> Change | None:
    """Grow each basis that limits the answer. The recipe keeps the new sizes."""
    found = (*solution.problems, *solution.doubts)
    limiting = [basis for basis in found if isinstance(basis, LimitingBasis) and basis.grown]
    rounds = sum(repair.name == "larger bases" for repair in plan.repairs)
    if not limiting or plan.table is None or rounds >= _MOST_ROUNDS:
        return None
    stated = plan.model.recipe
    recipe = stated if isinstance(stated, FunctionRecipe) else formula_of(plan.model)
    assert recipe is not None
    grown = {key: size for basis in limiting for key, size in basis.grown.items()}
    try:
        changed = restated(plan, recipe.with_bases(grown))
    except ModelError:  # the basis would be too large, so the problem stands
        return None
    reasons = " ".join(basis.reason for basis in limiting)
    return Change(changed, f"{reasons} So the fit was repeated.")
