"""The scale of a model's expected outcome."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Bernoulli, BetaBinomial, Binomial, Distribution, ZeroInflated
from posteriori.distributions.regression.followed import true_values
from posteriori.distributions.regression.hazards import ProportionalHazards
from posteriori.graph import Node
from posteriori.inference.fit import Fit
from posteriori.inference.recipes import formula_of
from posteriori.model import Labels, Model
from posteriori.posterior.marginals.meaning import Logarithm, Scale
from posteriori.posterior.marginals.quantity import Axes
from posteriori.posterior.prediction.predictive import classes_of
from posteriori.posterior.prediction.targets import Target, shape_of

if TYPE_CHECKING:
    from posteriori.formula import FormulaRecipe
    from posteriori.formula.notation.syntax import Tree

_LOG_BASES = {"log": math.e, "log1p": math.e, "log2": 2.0, "log10": 10.0}
# An outcome with one of these has a zero or a unit of its own, which its ratios would depend on.
_RECODINGS = (*_LOG_BASES, "sqrt", "exp", "logit", "center", "scale")
# As a share of the largest value, a difference this small is rounding, also in single precision.
_ROUNDING = 1e-6


def trials_of(target: Target) -> FloatArray | None:
    """Each row's known number of trials, if the outcome counts successes."""
    if isinstance(target, Node):
        return None
    counts = target.distribution
    counts = counts.distribution if type(counts) is ZeroInflated else counts
    if not isinstance(counts, Binomial | BetaBinomial):
        return None
    trials = counts.n
    return None if isinstance(trials, Node) else np.broadcast_to(trials, target.values.shape)


def per_trial(target: Target) -> Target:
    """The target with one trial in each row, so that its mean is a share and not a count."""
    if isinstance(target, Node) or trials_of(target) is None:
        return target
    return replace(target, distribution=_of_one_trial(target.distribution))


def _of_one_trial(counts: Distribution) -> Distribution:
    if isinstance(counts, ZeroInflated):
        return counts.unchecked(distribution=_of_one_trial(counts.distribution), p=counts.p)
    return counts.unchecked(**counts.parameters | {"n": np.ones(())})


def scale_of(fit: Fit, target: Target, var: str | None) -> Scale:
    """What the mean of the target is, after `per_trial`."""
    fitted, formula = fit.model, formula_of(fit.model)
    if isinstance(target, Node):
        if formula is not None and var == "probabilities":
            return Scale("class probability", fitted.observations[0].name)
        return Scale("mean", str(var))
    if trials_of(target) is not None:
        return Scale("share", target.name)
    if isinstance(target.distribution, Bernoulli):
        return Scale("probability", target.name, formula.event if formula else f"{target.name} = 1")
    return _of_function(fit, target.name) if formula is None else _of_formula(formula, target)


def row_axes(fitted: Model, target: Target) -> Axes:
    """The labels of the axes that one row's outcome has."""
    row_shape, classes = shape_of(target)[1:], classes_of(fitted)
    if row_shape == (len(classes),):
        return (Labels(fitted.observations[0].name, np.array(classes, object)),)
    if isinstance(target, Node) and target.labels:
        return target.labels[1:]
    return (None,) * len(row_shape)


def _of_formula(formula: FormulaRecipe, target: Target) -> Scale:
    assert not isinstance(target, Node)
    name, classes = target.name, formula.classes
    if shape_of(target)[1:]:
        return Scale("class probability", name)
    if any(isinstance(label, str | bool) for label in classes):
        return Scale("position", name, level=classes[0], has_ratios=False)
    scale, lifetime = _of_amounts(formula, name), true_values(target.distribution)
    if isinstance(lifetime, ProportionalHazards):
        return replace(scale, measure="restricted mean", level=lifetime.horizon)
    if (level := formula.statement.main.family.quantile) is not None:
        return replace(scale, measure="quantile", level=level)
    return scale


def _of_amounts(formula: FormulaRecipe, name: str) -> Scale:
    left = _unwrapped(formula.statement.left)
    if left.is_call(*_LOG_BASES):
        inner = left.args[0].text
        logged = f"1 + {inner}" if left.name == "log1p" else inner
        return Scale("mean", name, logarithm=Logarithm(logged, _LOG_BASES[left.name]))
    return Scale("mean", name, has_ratios=not any(x.is_call(*_RECODINGS) for x in left.walk()))


def _of_function(fit: Fit, name: str) -> Scale:
    """A function computes its outcome as it likes, so the fitted values tell what that is."""
    plain = Scale("mean", name)
    observed = next((x for x in fit.model.observations if x.name == name), None)
    if observed is None or len(observed.columns) != 1:
        return plain
    (source,) = observed.columns
    if source not in fit.table or fit.table.column(source).dtype.kind not in "iuf":
        return plain
    column = np.ravel(fit.table.numbers(source))
    column, values = column[~np.isnan(column)], observed.values.ravel()
    if not values.size or column.shape != values.shape or _agree(values, column):
        return plain
    with np.errstate(all="ignore"):
        logs = {source: np.log(column), f"1 + {source}": np.log1p(column)}
        for (logged, log), base in product(logs.items(), _LOG_BASES.values()):
            if _agree(values, log / math.log(base)):
                return replace(plain, logarithm=Logarithm(logged, base))
        if _agree(values, column * (values @ column) / (column @ column)):  # only another unit
            return plain
        recodings = (column, np.sqrt(column), *logs.values())
        return replace(plain, has_ratios=not any(_is_linear(values, x) for x in recodings))


def _agree(values: FloatArray, others: FloatArray) -> bool:
    return bool(np.abs(values - others).max() <= _ROUNDING * np.abs(values).max())


def _is_linear(values: FloatArray, x: FloatArray) -> bool:
    """Whether the values are a + b x."""
    centred = x - x.mean()
    return _agree(values, values.mean() + centred * (values @ centred) / (centred @ centred))


def _unwrapped(tree: Tree) -> Tree:
    while tree.bare.is_call("I"):
        tree = tree.bare.args[0]
    return tree.bare
