"""A fit of several outcomes as a fit of one of them, which is all that most answers know of."""

from __future__ import annotations

from dataclasses import replace

from posteriori.errors import ModelError, listed, suggest
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import joint_formula_of


def about(fit: Fit, var: str | None) -> tuple[Fit, str | None]:
    """The part of a fit that `var=` asks about, and what `var` then is.

    Any fit but that of a formula with several outcomes, mi() or me() stays as it is.
    """
    formula = joint_formula_of(fit.model)
    if formula is None or formula.about is not None:
        return fit, var
    if var is None and len(formula.outcomes) > 1:
        raise ModelError(
            f"The model has the outcomes {listed(formula.outcomes)}. Choose one, as in "
            f"var={formula.outcomes[0]!r}."
        )
    if var is None or var in formula.names:
        return _only(fit, var or formula.outcomes[0]), None
    for member in formula.members:
        if var == f"{member.prefix}probabilities":
            return _only(fit, member.name), "probabilities"
        if var in member.recipe.outline.parameters:
            return _only(fit, member.name), var
    raise ModelError(f"The model has no outcome {var!r}. {suggest(var, formula.names)}")


def each_outcome(fit: Fit, with_predictors: bool = False) -> list[Fit]:
    """The fit of each outcome of a joint formula; of any other fit, just that."""
    formula = joint_formula_of(fit.model)
    if formula is None or formula.about is not None:
        return [fit]
    others = [name for name in formula.names if name not in formula.outcomes] * with_predictors
    return [_only(fit, name) for name in [*formula.outcomes, *others]]


def as_simulated(fit: Fit, var: str | None) -> Fit:
    """The fit in which each outcome has its own distribution, and none is given another.

    A predictor of mi() is left out unless it is asked for: where its gaps depend on the outcome,
    the values that remain are rightly unlike its distribution.
    """
    formula = joint_formula_of(fit.model)
    if formula is None:
        return fit
    marginals = formula.marginals(fit.model)
    asked = tuple(x for x in marginals if var is not None or x.name in formula.outcomes)
    return replace(fit, model=replace(fit.model, observations=asked))


def as_scored(fit: Fit, var: str | None) -> tuple[Fit, str | None]:
    """The fit and the `var` for cross-validation, so that it compares with a model of that alone.

    A single outcome is scored without the predictors that mi() and me() model.
    """
    formula = joint_formula_of(fit.model)
    if formula is None or (var is None and len(formula.outcomes) > 1):
        return fit, var
    var = var or formula.outcomes[0]
    observations = formula.beginning_with(fit.model, var)
    return replace(fit, model=replace(fit.model, observations=observations)), var


def _only(fit: Fit, name: str) -> Fit:
    formula = joint_formula_of(fit.model)
    assert formula is not None
    return replace(fit, model=formula.model_about(fit.model, name))
