"""cosy() and unstr(), whose times are only labels."""

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations

import numpy as np

from posteriori.arrays import FloatArray, IntArray
from posteriori.data import encode
from posteriori.data.reading import label_array
from posteriori.distributions import LKJ
from posteriori.distributions.correlated.structures import (
    Exchangeable,
    Unstructured,
)
from posteriori.distributions.correlated.whitening import Cells
from posteriori.errors import DataError, ModelError, RowNumber, suggest
from posteriori.formula.design.factors import factor_of
from posteriori.formula.design.memory import VariableOf, settled_levels
from posteriori.formula.design.rows import Rows
from posteriori.formula.notation.functions import Label
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.terms.context import Context
from posteriori.formula.terms.correlations.base import (
    Correlation,
    CorrelationTerm,
    codes_of,
    declare_correlation,
)
from posteriori.graph import as_node
from posteriori.graph.structure import take

# Times of unstr(), which then has 435 correlations
MOST_TIMES = 30


class ExchangeableTerm(CorrelationTerm):
    """cosy(), for compound symmetry."""

    symbols_with_priors = ("cosy",)

    def parameters(self, response: Response, variable_of: VariableOf) -> list[Parameter]:
        return [Parameter("other", response, symbol="cosy")]

    def times_of(self, lots: Sequence[Rows], group: IntArray) -> FloatArray:
        return codes_of(self.labels[0], lots).astype(float)

    def correlation(self, context: Context, cells: Cells) -> Correlation:
        size = int(np.bincount(cells.group).max())
        size = max(size, context.rows.recall(f"the largest group of {self.text}", lambda: size))
        self.require_pairs(size > 1)
        lowest = -1 / (size - 1)  # below which a group of that size has no correlation matrix
        cosy = Parameter("other", context.response, symbol="cosy")
        value = declare_correlation(context, cosy.name, context.priors.find(cosy), lowest)
        return Correlation(Exchangeable(), as_node(np.stack([value])))


class UnstructuredTerm(CorrelationTerm):
    """unstr(), with a correlation for each pair of times."""

    signature = "time gr"
    symbols_with_priors = ("cortime",)

    def check(self) -> None:
        super().check()
        if self.time is None or not self.group:
            raise ModelError(f"{self.text} needs a time and a group.")

    def parameters(self, response: Response, variable_of: VariableOf) -> list[Parameter]:
        return [Parameter("other", response, symbol="cortime")]

    def derived(self, response: Response, variable_of: VariableOf) -> list[Parameter]:
        return list(_pairs(response, variable_of(self._factor).levels).values())

    def times_of(self, lots: Sequence[Rows], group: IntArray) -> FloatArray:
        levels = settled_levels(lots[0].memory, self._factor)
        levels = levels or factor_of(self._factor, lots[0]).levels
        return np.concatenate([self._positions(rows, levels) for rows in lots]).astype(float)

    def why_outgrown(self, rows: Rows) -> str | None:
        if self.can_place(rows):
            return None
        return f"{self.text} has a time that the first rows lacked"

    def correlation(self, context: Context, cells: Cells) -> Correlation:
        priors, levels = context.priors, settled_levels(context.rows.memory, self._factor)
        size, matrix = len(levels), Parameter("other", context.response, symbol="cortime")
        has_pairs = size > 1 and bool(np.bincount(cells.group).max() > 1)
        self.require_pairs(context.rows.recall(f"{self.text} has pairs", lambda: has_pairs))
        if size > MOST_TIMES:
            raise ModelError(
                f"{self.text} has {size:,} distinct times, and the limit is {MOST_TIMES}. Give "
                "each row the label of its visit, or use ar()."
            )
        stated = priors.find(matrix)
        if stated is not None and not isinstance(stated, LKJ):
            raise ModelError(f"{matrix.name!r} needs a prior such as LKJ({size}, 2).")
        prior = priors.shown[matrix.name] = LKJ(size, 1.0 if stated is None else stated.eta)
        correlations = priors.declare_hidden(matrix.name, prior)
        for (j, k), pair in _pairs(context.response, levels).items():
            priors.builder.record(pair.name, take(correlations, k * size + j))
        return Correlation(Unstructured(size), correlations.reshape(-1))

    @cached_property
    def _factor(self) -> Tree:
        """The time as a factor. Its text puts the levels among what is settled for this call."""
        assert self.time is not None
        return Tree("call", "C", (self.time,), f"the times of {self.text}")

    def _positions(self, rows: Rows, levels: list[Label]) -> IntArray:
        assert self.time is not None
        labels = rows.labels(self.time)
        positions = encode(labels, label_array(levels))[1]
        if positions.min() < 0:
            row = int(positions.argmin())
            (label,) = labels[row : row + 1].tolist()
            raise DataError(
                f"{self.time.text!r} is {label!r} in row ",
                RowNumber(rows.row_numbers[row]),
                f" (counting from 0), and {self.text} has no correlations for that time. "
                f"{suggest(label, levels)} To forecast other times, use ar() or cosy().",
            )
        return positions


def _pairs(response: Response, levels: Sequence[Label]) -> dict[tuple[int, int], Parameter]:
    return {
        (j, k): Parameter("other", response, symbol=f"cortime({levels[j]},{levels[k]})")
        for j, k in combinations(range(len(levels)), 2)
    }
