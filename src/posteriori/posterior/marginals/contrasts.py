"""Differences and ratios between the labelled elements of a quantity."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from posteriori.errors import ModelError, suggest
from posteriori.graph import Node, as_node
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import positions_of, take
from posteriori.model import Labels
from posteriori.posterior.marginals.algebra import Result, traced
from posteriori.posterior.marginals.quantity import Quantity

# Labels along one axis, which make about 20,000 pairs.
MOST_LABELS = 200


def pairs(kind: type[Result], quantity: Quantity, ratio: bool, axis: str | None) -> Result:
    """Each label against each earlier one; `Marginal.pairs` has the options."""
    place, labels = _axis_of_pairs(quantity, axis)
    if not 2 <= len(labels) <= MOST_LABELS:
        raise ModelError(
            f"pairs needs 2 to {MOST_LABELS} labels, but {quantity.name!r} has {len(labels)}. "
            "Pick the labels to compare by indexing."
        )
    earlier, later = zip(*combinations(range(len(labels)), 2), strict=True)
    words, sign = list(map(_as_operand, labels)), "/" if ratio else "-"
    names = [f"{words[b]} {sign} {words[a]}" for a, b in zip(earlier, later, strict=True)]
    axes = list(quantity.axes or ())
    axes[place] = Labels(labels.name, np.array(names, object))
    scale = quantity.scale and quantity.scale.after("ratio" if ratio else "difference")
    log_base = quantity.scale.log_base if quantity.scale else None

    def of_values(values: Node) -> Node:
        return with_labels(contrasts(values, place, earlier, later, ratio, log_base), axes)

    name = quantity.name
    if ratio and log_base and scale and scale.logarithm and name == scale.outcome:
        name = scale.logarithm.of
    result = traced(kind, name, of_values, [quantity])
    result.scale, result.about = scale, quantity.about
    return result


def contrasts(
    values: Node,
    axis: int,
    earlier: Sequence[int],
    later: Sequence[int],
    ratio: bool,
    log_base: float | None,
) -> Node:
    """b - a or b / a along an axis. Where the values are logarithms, b / a is base^(b - a)."""
    places = positions_of(values.shape)
    a, b = (take(values, places.take(side, axis)) for side in (earlier, later))
    a, b = (with_labels(side, [None] * side.ndim) for side in (a, b))
    if not ratio:
        return b - a
    return b / a if log_base is None else as_node(np.exp(np.log(log_base) * (b - a)))


def _axis_of_pairs(quantity: Quantity, axis: str | None) -> tuple[int, Labels]:
    """The named axis; by default that of the column set, of the subgroups, or the last labelled."""
    labelled = {
        labels.name: (place, labels)
        for place, labels in enumerate(quantity.axes or ())
        if isinstance(labels, Labels)
    }
    if not labelled:
        raise ModelError(f"pairs needs labelled elements, which {quantity.name!r} does not have.")
    if axis is not None and axis not in labelled:
        raise ModelError(f"{quantity.name!r} has no axis {axis!r}. {suggest(axis, labelled)}")
    about = quantity.about
    usual = [about.column, ":".join(about.by)] if about else []
    return next(labelled[name] for name in (axis, *usual, *reversed(labelled)) if name in labelled)


def _as_operand(label: object) -> str:
    """A label that is itself a contrast needs brackets."""
    text = str(label)
    return f"({text})" if " - " in text or " / " in text else text
