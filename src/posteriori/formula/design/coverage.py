"""Whether more rows still lie where the basis of a curve or a surface was laid out."""

import numpy as np

from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.syntax import Tree

# Share of its span by which rows may pass a spline's outer knots, where it goes on in a straight
# line. It is about half the gap between two of ten knots.
SPLINE_MARGIN = 0.05


def why_more_values(term: str, variable: Tree, rows: Rows, distinct: float) -> str | None:
    """For a basis that had only so many `distinct` values to put knots at; None if it serves."""
    if len(np.unique(rows.numbers(variable))) <= distinct:
        return None
    return f"{term} was laid out for only {distinct:g} values of {variable.text!r}"


def why_beyond(
    term: str, variable: Tree, rows: Rows, low: float, high: float, margin: float
) -> str | None:
    """For a basis that serves a `margin` beyond its ends, as a share of its span."""
    x = rows.numbers(variable)
    beyond = np.maximum(low - x, x - high)
    if beyond.max() <= margin * (high - low):
        return None
    reach = f"{variable.text!r} reaches {x[beyond.argmax()]:.6g}"
    return f"{term} was laid out from {low:.6g} to {high:.6g}, but {reach}"
