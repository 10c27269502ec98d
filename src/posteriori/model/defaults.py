"""`DefaultPrior`: a prior that the library chose, and that it may widen if the data reject it."""

from typing import Literal, NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.graph import Node

# Normal on the parameter; its positive half; Normal on its log. The likelihood of a levelling shape
# is flat at large values, where counts are Poisson or errors Normal, so only small ones reject it.
Form = Literal["location", "scale", "shape", "levelling shape"]


class DefaultPrior(NamedTuple):
    """The default prior of the parameter `name`, which is at `places` of the flattened `symbol`.

    The priors of the `intercepts` are for a row with this coefficient's column at its mean. They
    rise by `shift` for each unit of the coefficient, if the predictor at 0 is to stay as it is.
    It `is_safe` if the estimate is known to lie well within it.
    """

    name: str
    form: Form
    centre: float
    sd: float
    symbol: Node
    places: tuple[int, ...] = (0,)
    intercepts: tuple[str, ...] = ()
    shift: float = 0.0
    is_safe: bool = False

    def standardised(self, draws: FloatArray) -> FloatArray:
        """Draws of the symbol as distances from the centre in sds, with a column for each place."""
        values = draws.reshape(len(draws), -1)[:, list(self.places)]
        if self.form in ("shape", "levelling shape"):
            values = np.log(values)
        return (values - self.centre) / self.sd
