"""The Jacobian of a transformed outcome such as log(y), for comparing it with models of y."""

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.distributions.regression.followed import true_values
from posteriori.distributions.regression.inflated import AtBounds
from posteriori.errors import ModelError
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.functions import OPERATORS, SUMMARIES
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.outcomes.hurdles import Hurdle
from posteriori.formula.outcomes.ratings import Rated
from posteriori.model import Observation

_ONE_TO_ONE = ("I", "log", "log2", "log10", "log1p", "exp", "sqrt", "logit", "center", "scale")
# As a share of each value. A complex step takes no difference, so it may be this small.
_STEP = 1e-30
# Slopes from two steps differ by less than this share, which is far above their rounding.
_SAME_SLOPE = 1e-6


def has_probability(observation: Observation) -> BoolArray:
    """Which values have a probability, and not a density. Ratings may be halves."""
    family = true_values(observation.distribution)
    found = np.full(observation.batch_shape, family.support.discrete or isinstance(family, Rated))
    if isinstance(family, AtBounds):
        found |= np.isin(observation.values, (0, 1))
    if isinstance(family, Hurdle):
        found |= observation.values == 0
    return found


def log_jacobian(left: Tree, rows: Rows, has_density: BoolArray) -> FloatArray:
    """log |d outcome / d column| for the left side's first column; 0 in rows without a density."""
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
        slopes, closer = (
            np.imag(rows.evaluate(left, {name: values + 1j * size}))[has_density]
            / size[has_density]
            for size in (step, step / 4)
        )
    # A slope that depends on so small a step is in truth infinite or 0, as that of sqrt(y) at 0.
    if (is_singular := ~np.isclose(slopes, closer, rtol=_SAME_SLOPE, atol=0)).any():
        row = np.flatnonzero(has_density)[is_singular.argmax()]
        raise ModelError(
            f"The outcome {left.text} has no finite slope at {name} = {values[row]:g}, as in row "
            f"{rows.row_numbers[row]} (counting from 0) and {is_singular.sum()} rows in all, so "
            f"its model gives {name!r} no density there. Compare it only with others of that same "
            f"outcome, or fit {name!r} itself with a hurdle family."
        )
    if not (np.all(slopes > 0) or np.all(slopes < 0)):
        raise ModelError(
            f"The outcome {left.text} does not steadily rise or fall with {name!r}, so its model "
            "can be compared only with others of that same outcome."
        )
    terms = np.zeros(rows.count)
    terms[has_density] = np.log(np.abs(slopes))
    return terms
