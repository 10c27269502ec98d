"""The Jacobian of a transformed outcome such as log(y), for comparing it with models of y."""

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.errors import ModelError
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.functions import OPERATORS, SUMMARIES
from posteriori.formula.notation.syntax import Tree

_ONE_TO_ONE = ("I", "log", "log2", "log10", "log1p", "exp", "sqrt", "logit", "center", "scale")
# As a share of each value. A complex step takes no difference, so it may be this small.
_STEP = 1e-30


def log_jacobian(left: Tree, rows: Rows) -> FloatArray:
    """log |d outcome / d column| in each row, for the first column of the left side."""
    name = left.columns[0]
    for tree in left.walk():
        is_arithmetic = tree.kind in ("column", "number", *OPERATORS)
        if not is_arithmetic and not tree.is_call(*_ONE_TO_ONE, *SUMMARIES):
            raise ModelError(
                f"The outcome {left.text} may give several values of {name!r} the same "
                "value, so its model can be compared only with others of that same outcome."
            )
    values = np.broadcast_to(np.ravel(rows.table.numbers(name)), (rows.count,))
    step = _STEP * np.where(values == 0, 1.0, np.abs(values))
    with np.errstate(all="ignore"):
        slopes = np.imag(rows.evaluate(left, {name: values + 1j * step})) / step
    if not (np.all(slopes > 0) or np.all(slopes < 0)):
        raise ModelError(
            f"The outcome {left.text} does not steadily rise or fall with {name!r}, so its model "
            "can be compared only with others of that same outcome."
        )
    return np.log(np.abs(slopes))
