"""Whether more rows still lie where the bases of a formula's curves were laid out."""

from typing import cast

import numpy as np

from posteriori.formula.design.bases import SplineBasis
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.calls import TermCall
from posteriori.kernels.basis import ROOM

# Share of its span by which rows may pass a spline's outer knots, where it goes on in a straight
# line. It is about half the gap between two of ten knots.
_SPLINE_MARGIN = 0.05
# A spline with fewer knots than this, and no k=, had no more distinct values to put them at.
_USUAL_KNOTS = 10


def why_outgrown(term: TermCall, rows: Rows) -> str | None:
    """How these rows differ from those that settled the basis of s() or gp(); None if it serves."""
    call, variable = term.call, term.values[0]
    x, name = rows.numbers(variable), variable.text
    if call.is_call("gp"):
        ends = cast("list[float] | None", rows.memory.get(f"range of {call.text}"))
        if ends is None or "over" in term.given:
            return None
        margin = ROOM
    else:
        basis = cast("SplineBasis | None", rows.memory.get(call.text))
        if basis is None:
            return None
        ends, margin = basis["knots"], _SPLINE_MARGIN
        lacks_knots = len(ends) < _USUAL_KNOTS and "k" not in term.given
        if lacks_knots and len(np.unique(x)) > len(ends):
            return f"{call.text} was laid out for only {len(ends)} values of {name!r}"
    low, high = ends[0], ends[-1]
    beyond = np.maximum(low - x, x - high)
    if beyond.max() <= margin * (high - low):
        return None
    span = f"from {low:.6g} to {high:.6g}"
    return f"{call.text} was laid out {span}, but {name!r} reaches {x[beyond.argmax()]:.6g}"
