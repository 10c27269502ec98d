"""`Marginal`: the posterior of one quantity, with its arithmetic, tables and plot."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from posteriori.errors import ModelError
from posteriori.graph.indexing import at
from posteriori.posterior.marginals import algebra, contrasts, ranking
from posteriori.posterior.marginals.display import (
    as_frame,
    as_index,
    format_table,
    printable,
    table_cells,
)
from posteriori.posterior.marginals.meaning import caption
from posteriori.posterior.marginals.quantity import Quantity, require_level

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_Operator: TypeAlias = Callable[["Marginal", "Marginal | ArrayLike"], "Marginal"]


def _operator(ufunc: np.ufunc, reflected: bool = False) -> _Operator:
    def method(self: Marginal, other: Marginal | ArrayLike) -> Marginal:
        if other is None or isinstance(other, str):
            return NotImplemented
        return algebra.applied(Marginal, ufunc, (other, self) if reflected else (self, other))

    return method


class Marginal(Quantity):
    """The posterior of a quantity. Statistics are exact where a closed form is known.

    For an array, each statistic is an array of the same shape, in the order of `labels`. Indexing
    by label, arithmetic, comparisons and NumPy functions act within each draw, and give marginals.
    """

    # pandas then leaves arithmetic with a marginal to the marginal.
    __pandas_priority__ = 5000

    def sum(self, axis: int | None = None) -> Marginal:
        """The uncertain total of the elements."""
        return algebra.applied(Marginal, np.sum, (self,), {"axis": axis})

    def through(self, name: str, function: Callable[..., object], /, *more: object) -> Marginal:
        """A function of graphs, applied within each draw. `po.expit` and its kin call this."""
        return algebra.traced(Marginal, f"{name}({self.name})", function, [self, *more])

    def pairs(self, ratio: bool = False, axis: str | None = None) -> Marginal:
        """The difference, or the `ratio`, of each label and each earlier one, labelled `b - a`.

        Of `means`, it compares the column's values within each subgroup. `axis` names another set
        of labels to compare, such as the column of `by=`.
        """
        return contrasts.pairs(Marginal, self, ratio, axis)

    def prob_best(self, lowest: bool = False) -> pd.Series:
        """For each label of a vector, the probability that it is the highest, or the `lowest`."""
        import pandas as pd

        if len(self.shape) != 1:
            raise ModelError(f"prob_best needs a vector, but {self.name!r} has shape {self.shape}.")
        index = as_index(self.labels) if self.labels else None
        return pd.Series(ranking.prob_best(self, lowest), index, name="prob_best")

    def plot(self, x: ArrayLike | None = None, level: float = 0.95) -> Figure:
        """A figure of each element's median and intervals; against `x`, a curve with bands."""
        from posteriori.plots import intervals
        from posteriori.plots.figure import as_figure

        require_level(level)
        levels = intervals.probabilities(level)
        ends = self.quantile(levels).reshape(len(levels), -1)
        size = ends.shape[1]
        if x is not None and np.shape(x) != (size,):
            raise ModelError(f"x needs {size} values, one per element, not {np.size(x)}.")
        can_name_elements = self.axes or size <= intervals.MOST_NAMED
        if x is not None or not can_name_elements:
            is_own_axis = self.labels == np.asarray(x).tolist()
            unnamed = (self._only_axis if is_own_axis else None) or "x"
            return as_figure(intervals.curve(self.name, x, ends, level, unnamed))
        names = self.scalar_names() if self.shape else []
        prefix = f"{self.name}["
        labels = [name[len(prefix) : -1] if name.startswith(prefix) else name for name in names]
        return as_figure(intervals.intervals([intervals.Estimates(self.name, labels, ends)], level))

    def summary(self, level: float = 0.95, diagnostics: bool | None = None) -> pd.DataFrame:
        """A row per scalar: mean, sd, median, the `lower` and `upper` ends, and diagnostics.

        Those cost more than the rest, so a prediction has them only with `diagnostics=True`.
        """
        if diagnostics is None:
            diagnostics = not self._is_prediction
        return as_frame(self.scalar_names(), self.statistics(level, diagnostics))

    def __repr__(self) -> str:
        return "\n".join([*map(printable, caption(self.scale, self.about)), format_table([self])])

    def _repr_html_(self) -> str:
        from posteriori.plots.page import notebook_cell

        meaning = printable(" ".join(caption(self.scale, self.about)))
        return notebook_cell([meaning] if meaning else [], table_cells([self]))

    def __getitem__(self, key: object) -> Marginal:
        parts = key if isinstance(key, tuple) else (key,)
        name = f"{self.name}[{', '.join(map(_index_text, parts))}]"
        return self._part(name, lambda node: node[key])

    def __iter__(self) -> Iterator[Marginal]:
        if not self.shape:
            raise TypeError(f"{self.name!r} is a single number")
        for position, label in enumerate(self.labels or range(self.shape[0])):
            yield self._part(f"{self.name}[{label}]", at, position)

    def _part(self, name: str, pick: Callable[..., object], *more: object) -> Marginal:
        """Some of the elements, which mean what the whole does."""
        part = algebra.traced(Marginal, name, pick, [self, *more])
        part.scale, part.about = self.scale, self.about
        return part

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object
    ) -> Marginal:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return algebra.applied(Marginal, function, args, kwargs)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object],
        kwargs: Mapping[str, object],
    ) -> object:
        if function in (np.shape, np.ndim, np.size):
            return function(np.broadcast_to(0, self.shape), *args[1:], **kwargs)
        return algebra.applied(Marginal, function, args, kwargs)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ModelError(
            f"{self.name!r} is uncertain, so it is not an array of numbers. Take its .mean or its "
            ".draws, and join marginals with np.stack."
        )

    def __bool__(self) -> NoReturn:
        raise ModelError(
            f"{self.name!r} is uncertain, so `if`, `and`, `or`, `min`, `max` and a < b < c cannot "
            "test it. Ask post.prob(...), join events with & and |, and use np.maximum(a, b)."
        )

    def __neg__(self) -> Marginal:
        return algebra.applied(Marginal, np.negative, (self,))

    def __abs__(self) -> Marginal:
        return algebra.applied(Marginal, np.absolute, (self,))

    def __invert__(self) -> Marginal:
        return algebra.applied(Marginal, np.logical_not, (self,))

    __add__, __radd__ = _operator(np.add), _operator(np.add, reflected=True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, reflected=True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, reflected=True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, reflected=True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, reflected=True)
    __matmul__, __rmatmul__ = _operator(np.matmul), _operator(np.matmul, reflected=True)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)  # type: ignore[assignment]
    __and__ = __rand__ = _operator(np.logical_and)
    __or__ = __ror__ = _operator(np.logical_or)
    __hash__ = object.__hash__


def _index_text(index: ArrayLike | slice) -> str:
    if isinstance(index, slice):
        return ":"
    return "..." if np.ndim(index) else str(index)
