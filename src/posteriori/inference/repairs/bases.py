"""The repairs that state a model anew: with larger bases, a finer solver, or a rescaled loss."""

import numpy as np

from posteriori.errors import ModelError
from posteriori.inference.plan.choice import restated
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import LimitingBasis, MisjudgedScale
from posteriori.inference.recipes import formula_of
from posteriori.inference.repairs.changes import Change
from posteriori.inference.solution import Solution
from posteriori.model import FunctionRecipe
from posteriori.odes.solver import REFINEMENTS

# Each round jumps to the size that the evidence suggests, so two or three settle the matter.
_MOST_ROUNDS = 6
# A scale of the loss is near its limit after two rounds, and noise may keep it moving.
_MOST_RESCALINGS = 3
# From the default tolerance these lead to 1e-10, which can still be checked against a finer one.
_MOST_REFINEMENTS = 2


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


def finer_solver(plan: Plan, solution: Solution) -> Change | None:
    """Solve the differential equations with a hundredth of the error. The recipe keeps that."""
    recipe = plan.model.recipe
    if not isinstance(recipe, FunctionRecipe) or not plan.can_restate:
        return None
    refinements = 1 + int(np.max(recipe.bases.get(REFINEMENTS, 0)))
    if refinements > _MOST_REFINEMENTS:
        return None
    changed = restated(plan, recipe.with_bases({REFINEMENTS: refinements}))
    return Change(changed, "The error of po.ode mattered, so the fit was repeated with less.")


def rescale_loss(plan: Plan, solution: Solution) -> Change | None:
    """Fit a quantile regression again, with the scale that its residuals asked for."""
    misjudged = [doubt for doubt in solution.doubts if isinstance(doubt, MisjudgedScale)]
    rounds = sum(repair.name == "rescale the loss" for repair in plan.repairs)
    formula = formula_of(plan.model)
    if not misjudged or formula is None or rounds >= _MOST_RESCALINGS:
        return None
    changed = restated(plan, formula.with_bases(misjudged[0].entries))
    return Change(changed, f"{misjudged[0].message} So the fit was repeated.")
