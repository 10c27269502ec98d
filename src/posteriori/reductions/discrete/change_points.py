"""A change point: as it moves, each row switches once, so running sums give every case.

That takes rows + places operations, where listing the cases would take their product.
"""

from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.errors import listed
from posteriori.graph import (
    Node,
    as_node,
    evaluate,
    evaluate_draws,
    substitute,
    symbol,
    symbols_in,
    topological,
)
from posteriori.graph.special import logsumexp
from posteriori.graph.traverse import dependents
from posteriori.methods.threads import Workers
from posteriori.reductions.discrete.drawing import draw_category, drawn_in_blocks
from posteriori.reductions.discrete.reach import SEVERAL, owners
from posteriori.reductions.discrete.terms import (
    SplitModel,
    log_joint,
    ownerless,
    possible_values,
    totals_by_owner,
)
from posteriori.reductions.reduction import Reduction, Values


class ChangePoint(NamedTuple):
    """The log likelihood of the rows that switch at each of the point's `values`.

    `after` is theirs once they have switched. `before` is theirs until then, and runs backwards,
    from the rows that never switch. The `steady` terms do not depend on the point.
    """

    values: FloatArray
    before: Node
    after: Node
    steady: list[Node]

    def log_likelihoods(self) -> Node:
        """For each value, Σ rows that have not switched by then + Σ rows that have."""
        if symbols_in([self.before, self.after]):
            return self.before.cumsum()[::-1] + self.after.cumsum()
        before, after = evaluate([self.before, self.after], {})
        return as_node(before.cumsum()[::-1] + after.cumsum())


def sum_out_change_point(parts: SplitModel) -> Reduction | None:
    """log Σ_values prior × likelihood, with the log likelihoods as running sums."""
    if (change := as_change_point(parts)) is None:
        return None
    (unknown,) = parts.unknowns
    point, values = unknown.symbol, change.values
    log_prior = unknown.prior.log_density(values)
    log_joints = log_joint(log_prior, change.log_likelihoods())

    def restore(given: Values, draws: int, rng: np.random.Generator, workers: Workers) -> Values:
        if not symbols_in([log_joints]):
            (probabilities,) = evaluate([np.exp(log_joints - logsumexp(log_joints))], {})
            return {point: rng.choice(values, draws, p=probabilities / probabilities.sum())}

        def draw(prior: FloatArray, before: FloatArray, after: FloatArray) -> FloatArray:
            log_likelihoods = before.cumsum(1)[:, ::-1] + after.cumsum(1)
            log_weights = np.where(prior > -np.inf, prior + log_likelihoods, -np.inf)
            return values[draw_category(log_weights.T, rng)]

        expressions = [log_prior, change.before, change.after]
        return {point: drawn_in_blocks(expressions, given, (draws,), draw)}

    step = (
        f"Summed over the {len(values)} places of the change point {listed([unknown.name])} by "
        "running sums, and drew it back."
    )
    return parts.summed_out([logsumexp(log_joints), *change.steady], step, restore)


def as_change_point(parts: SplitModel) -> ChangePoint | None:
    """The terms of a lone discrete unknown, if it is a change point."""
    unknown, *others = parts.unknowns
    point, values = unknown.symbol, possible_values(unknown)
    if others or point.shape or values is None:
        return None
    if (switches := _switching_comparisons(parts, values)) is None:
        return None
    # The marks go on placeholders, since a distribution's formula may rewrite a comparison.
    placeholders = {test: symbol("test", test.shape) for test in switches}
    marks = {placeholders[test]: places for test, places in switches.items()}
    switch_places = owners(parts.log_densities(placeholders), marks)
    if any(np.any(places == SEVERAL) for places in switch_places):
        return None

    def terms_at(value: float) -> list[Node]:
        return parts.log_densities({test: evaluate([test], {point: value})[0] for test in switches})

    # Two sums, and no difference of them, since a row may be impossible on one side.
    early, late = terms_at(values[0]), terms_at(values[-1])
    before = totals_by_owner(early, switch_places, len(values) + 1)[:0:-1]
    after = totals_by_owner(late, switch_places, len(values) + 1)[:-1]
    return ChangePoint(values, before, after, ownerless(early, switch_places))


def _switching_comparisons(parts: SplitModel, values: FloatArray) -> dict[Node, IntArray] | None:
    """For each comparison of the point with data, the first value at which each element flips.

    None if the point enters the terms in any other way.
    """
    point = parts.unknowns[0].symbol
    inputs = [leaf for term in parts.terms for leaf in term.inputs if type(leaf) is Node]
    order = topological(inputs)
    other_unknowns = [node for node in order if node.op == "symbol" and node is not point]
    of_point = dependents(order, [point])
    of_point_alone = of_point - dependents(order, other_unknowns)
    switches = {}
    for node in order:
        is_comparison = node.op in ("less", "less_equal") and node in of_point_alone
        if is_comparison and (places := _switch_places(node, point, values, of_point)) is not None:
            switches[node] = places
    remainder = substitute(inputs, {test: symbol("test", test.shape) for test in switches})
    return None if point in symbols_in(remainder) else switches


def _switch_places(
    test: Node, point: Node, values: FloatArray, of_point: set[Node]
) -> IntArray | None:
    """Bisect on the comparison itself, so that ties fall as they do in the model."""
    if (threshold := _scalar_threshold(test, of_point)) is None:
        return None
    levels = evaluate_draws([threshold], {point: values})[0].ravel()
    is_monotonic = np.all(np.diff(levels) >= 0) or np.all(np.diff(levels) <= 0)
    if not is_monotonic:
        return None
    level = symbol("level", test.shape)  # a threshold of its own for each element
    (elementwise_test,) = substitute([test], {threshold: level})

    def outcome(places: IntArray) -> FloatArray:
        return evaluate([elementwise_test], {level: levels[places]})[0]

    low, high = np.zeros(test.shape, int), np.full(test.shape, len(values))
    at_first_value = outcome(low)
    for _ in range(len(values).bit_length()):
        middle = (low + high) // 2
        is_unchanged = outcome(middle) == at_first_value
        low, high = np.where(is_unchanged, middle, low), np.where(is_unchanged, high, middle)
    return high


def _scalar_threshold(test: Node, of_point: set[Node]) -> Node | None:
    """The one number through which the point enters a comparison, by monotonic steps only."""
    node = test
    while node is test or node.size > 1:
        varying = [arg for arg in node.args if arg in of_point]
        is_linear = node.op in ("add", "subtract", "negative", "multiply")
        is_numerator = node.op == "divide" and node.args[0] in of_point
        if len(varying) > 1 or not (node is test or is_linear or is_numerator):
            return None
        (node,) = varying
    return node
