"""The check that sampling weights do their work.

Their one scale suits intervals about the whole sample, but not those of a subgroup whose weights
are unlike the rest. And they weigh rows, while each group's effect counts once. So a weight that a
whole group shares does not reach the coefficients, and weights below 1 in small groups distort the
sds.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.graph import Node, as_node, evaluate_draws, symbols_in
from posteriori.graph.labels import labels_of
from posteriori.graph.structure import take
from posteriori.inference.checks.priors.probes import some_draws
from posteriori.inference.plan.plan import Plan
from posteriori.inference.problems import Kind, Verdict, failed, skipped
from posteriori.inference.recipes import formula_of, has_sampling_weights, joint_formula_of
from posteriori.inference.solution import Solution
from posteriori.model import Model

# The factor by which the weights may inflate the variance within groups: 12% in its sd
_LARGEST_INFLATION = 1.25
# In standard errors. With 10 coefficients, chance passes this in one fit of 200.
_LARGEST_Z = 3.5
# In standard errors of the coefficient, a shift that changes no conclusion
_HARMLESS_SHIFT = 0.5
# The factor by which an interval may differ in width from the one that the weights imply. A 95%
# interval that is so much too narrow covers 88%.
_LARGEST_WIDTH_RATIO = 1.25
_RANK_TOLERANCE = 1e-9  # of the largest singular value; below it, columns repeat each other
# Draws whose mean stands for an effect's posterior mean
_DRAWS = 200

_REMEDY = (
    "Fit one row for each group, with its weight and no group term. Or fit without weights, add "
    "the columns that decide them as predictors, and pass weights= to means and effect."
)


def check_sampling_weights(plan: Plan, solution: Solution) -> Verdict:
    """Each group term of each outcome's main formula is judged by itself."""
    if not has_sampling_weights(plan.model):
        return skipped("the model has no sampling weights")
    if plan.table is None or plan.covers_one_mode or plan.first_draw:
        return skipped("the weights are those of another fit")
    joint, models = joint_formula_of(plan.model), [plan.model]
    if joint is not None:
        models = [joint.model_about(plan.model, name) for name in joint.names]
    messages = (message for model in models for message in _faults(model, plan, solution))
    remarks = dict.fromkeys(remark for model in models for remark in _misjudged_widths(model))
    verdict = failed(Kind.MISAPPLIED_WEIGHTS, *dict.fromkeys(messages))
    return replace(verdict, remarks=tuple(remarks))


def _misjudged_widths(model: Model) -> Iterator[str]:
    """The extremes, over all contrasts, of a design-based standard error over the posterior's sd.

    Their squares are the eigenvalues of (X'WX)⁻¹ X'W²X, the generalised design effects of Rao and
    Scott (1981), for rows of equal variance.
    """
    formula, weights = formula_of(model), model.observations[0].weights
    assert formula is not None and formula.fitted is not None
    if weights is None or formula.fitted.rows != len(weights) or not weights.any():
        return
    columns = formula.design_of(formula.fitted).matrix
    columns = np.column_stack([np.ones(len(weights)), columns - columns.mean(0)])
    columns = columns * np.sqrt(weights)[:, None]
    lengths = np.linalg.norm(columns, axis=0)
    basis, sizes, _ = np.linalg.svd(columns[:, lengths > 0] / lengths[lengths > 0], False)
    basis = basis[:, sizes > _RANK_TOLERANCE * sizes[0]]
    ratios = np.sqrt(np.linalg.eigvalsh(basis.T * weights @ basis))
    extremes = {"too narrow": ratios.max(), "too wide": 1 / ratios.min()}
    found = [f"{x:.1f} times {how}" for how, x in extremes.items() if x > _LARGEST_WIDTH_RATIO]
    if found:
        yield (
            "The sampling weights vary with the predictors, so some intervals are up to "
            f"{' or '.join(found)}. For the interval of a subgroup, fit its rows alone."
        )


def _faults(model: Model, plan: Plan, solution: Solution) -> Iterator[str]:
    """`model` is the part of the plan's that is about one outcome."""
    from posteriori.formula.design.factors import groups
    from posteriori.formula.design.rows import Rows

    formula, weights = formula_of(model), model.observations[0].weights
    assert formula is not None and formula.fitted is not None
    if weights is None or formula.fitted.rows != len(weights) or not weights.any():
        return
    rows, counts = Rows(formula.fitted, len(weights), dict(formula.memory)), weights > 0
    for term in formula.statement.settled_sides(formula.memory)[""].groups:
        labels, codes = groups(term.grouping, rows)
        present, codes = np.unique(codes[counts], return_inverse=True)
        if _inflates_noise(weights[counts], codes):
            yield (
                f"The groups of {labels.name!r} have too few rows for such unequal sampling "
                f"weights, which distort the sds. {_REMEDY}"
            )
            continue
        columns = formula.design_of(formula.fitted).matrix[counts]
        by_group = _group_means(np.column_stack([weights[counts], columns]), codes)
        nodes = [
            _of_labels(as_node(model.recorded[name]), labels.levels[present])
            for name, about in formula.outline.parameters.items()
            if about.kind == "effects" and about.grouping == labels.name and name in model.recorded
            if about.response.family_parameter is None
        ]
        effects = _posterior_means(nodes, plan, solution)
        if any(_shifts_coefficients(x, by_group[:, 1:], by_group[:, 0]) for x in effects):
            yield (
                f"The groups of {labels.name!r} that have large sampling weights differ from the "
                "others. Their effects absorb that, so the coefficients are about the sample, and "
                f"not the population. {_REMEDY}"
            )


def _inflates_noise(weights: FloatArray, codes: IntArray) -> bool:
    """A group's weighted sum of squares has the mean σ² (Σw - Σw² / Σw), not σ² (Σw - 1)."""
    totals = np.bincount(codes, weights)
    expected = np.sum(totals - np.bincount(codes, weights**2) / totals)
    assumed = np.sum(totals - 1)
    is_rounding = np.isclose(expected, assumed, atol=1e-9 * len(weights))
    return bool(expected > _LARGEST_INFLATION * assumed and not is_rounding)


def _group_means(columns: FloatArray, codes: IntArray) -> FloatArray:
    sums = np.column_stack([np.bincount(codes, column) for column in columns.T])
    return sums / np.bincount(codes)[:, None]


def _of_labels(effects: Node, labels: np.ndarray) -> Node:
    """Effects that are tied across outcomes also have the labels of the others."""
    return take(effects, labels_of(effects)[0].positions(labels))


def _posterior_means(nodes: list[Node], plan: Plan, solution: Solution) -> list[FloatArray]:
    draws = some_draws(plan, solution, set(symbols_in(nodes)))
    few = {symbol: values[:: len(values) // _DRAWS + 1] for symbol, values in draws.items()}
    return [values.mean(0) for values in evaluate_draws(nodes, few)]


def _shifts_coefficients(effects: FloatArray, columns: FloatArray, weights: FloatArray) -> bool:
    """Whether regressions of the effects with and without weights differ beyond chance.

    That is the test of DuMouchel and Duncan (1983), for each coefficient, with robust errors.
    """
    columns = np.column_stack([np.ones(len(effects)), columns - columns.mean(0)])
    sizes = np.abs(columns).max(0)
    columns = columns[:, sizes > 0] / sizes[sizes > 0]
    plain = np.linalg.pinv(columns)
    weighted = np.linalg.pinv(columns * np.sqrt(weights)[:, None]) * np.sqrt(weights)
    residuals = effects - columns @ (plain @ effects)
    shifts = np.abs((weighted - plain) @ residuals)
    shift_errors = np.sqrt((weighted - plain) ** 2 @ residuals**2)
    own_errors = np.sqrt(plain**2 @ residuals**2)
    is_clear = shifts > _LARGEST_Z * shift_errors
    return bool(np.any(is_clear & (shifts > _HARMLESS_SHIFT * own_errors)))
