"""The data of one update: checked, held as 64-bit floats, and summed per belief."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.distributions import NONNEGATIVE, Integers, Support
from posteriori.distributions.supports import Interval
from posteriori.errors import DataError
from posteriori.graph import Shape

# A plain float for a single belief, which is quicker in tight loops, or an array for a batch.
PerBelief: TypeAlias = float | FloatArray

# The types that count as one number without a look at their shape.
NUMBERS = frozenset({float, int, bool, np.float64, np.int64, np.bool_})


def floats(name: str, values: ArrayLike | None) -> np.ndarray:
    """Data as 64-bit floats, so that no arithmetic runs in their storage type."""
    try:
        if isinstance(values, np.ma.MaskedArray):
            return np.ma.filled(values.astype(float), np.nan)
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name!r} must hold numbers, in rows of one length: {error}.") from None


def _is_allowed(number: float, support: Support) -> bool:
    if not isinstance(support, Interval) or not math.isfinite(number):
        return False
    inside = support.low < number if support.strict else support.low <= number
    return inside and number <= support.high and (not support.discrete or number.is_integer())


class Rows:
    """Columns with rows along their first axis, or a single row as plain floats.

    Without `at`, a row has a value for every belief. With it, each row goes to one belief.
    """

    def __init__(
        self,
        family: str,
        batch: Shape,
        weights: ArrayLike | None,
        at: ArrayLike | None,
        **columns: tuple[Any, Support],
    ) -> None:
        self.family, self.batch = family, batch
        self.at: Any = None
        columns["weights"] = (1.0 if weights is None else weights, NONNEGATIVE)
        # One row for one belief is the case of tight loops, where NumPy's overhead would dominate.
        self.single = not batch and at is None
        for values, support in columns.values():
            self.single = self.single and type(values) in NUMBERS
            self.single = self.single and _is_allowed(float(values), support)
        if self.single:
            self.columns: list[Any] = [float(values) for values, _ in columns.values()]
        else:
            self.columns = self._arrays(at, columns)
        self.weights = self.columns.pop()

    def _arrays(
        self, at: ArrayLike | None, columns: dict[str, tuple[ArrayLike, Support]]
    ) -> list[np.ndarray]:
        if at is not None:
            if len(self.batch) != 1:
                raise DataError(
                    f"`at` picks from a vector of beliefs, but these have shape {self.batch}."
                )
            columns = {"at": (at, Integers(0, self.batch[0] - 1)), **columns}
        arrays = {name: floats(name, values) for name, (values, _) in columns.items()}
        splits = {
            name: arrays[name].ndim - support.event_ndim for name, (_, support) in columns.items()
        }
        self.shape = self._common_shape(
            {name: array.shape[: splits[name]] for name, array in arrays.items()},
            self.batch if at is None else (),
        )
        result = []
        for name, array in arrays.items():
            columns[name][1].check_values(name, array, family=self.family)
            result.append(np.broadcast_to(array, self.shape + array.shape[splits[name] :]))
        if at is not None:
            self.at = result.pop(0).astype(int)
        return result

    def _common_shape(self, shapes: dict[str, Shape], row: Shape) -> Shape:
        try:
            shape = np.broadcast_shapes((1, *row), *shapes.values())
            if shape[1:] == row:
                return shape
        except ValueError:
            pass
        given = " and ".join(f"{name!r} has shape {own}" for name, own in shapes.items() if own)
        wanted = f"one row of shape {row}, or rows stacked along a first axis"
        wanted = f"{wanted}; or name each row's belief with at=" if row else "one value per row"
        raise DataError(f"{given}, but {self.family} needs {wanted}.")

    def total(self, values: Any = 1.0) -> Any:
        """The weighted sum over each belief's rows."""
        if self.single:
            return self.weights * values
        event = np.shape(values)[len(self.shape) :]
        weighted = self.weights.reshape(self.shape + (1,) * len(event)) * values
        if self.at is None:
            return weighted.sum(axis=0)
        sums = np.zeros(self.batch + event)
        np.add.at(sums, self.at, weighted)
        return sums

    def outer_total(self, vectors: np.ndarray) -> np.ndarray:
        """The weighted sum of v v' over each belief's rows."""
        if self.at is not None:
            return np.stack([self.total(vectors * own[:, None]) for own in vectors.T], axis=-1)
        scaled = np.moveaxis(vectors * np.sqrt(self.weights)[..., None], 0, -2)
        return scaled.mT @ scaled

    def tally(self, categories: PerBelief, size: int) -> np.ndarray:
        """The weight of each category in each belief's rows."""
        count = math.prod(self.batch)
        owners = np.arange(count).reshape(self.batch) if self.at is None else self.at
        cells = np.ravel(owners * size + categories).astype(int)
        return np.bincount(cells, np.ravel(self.weights), count * size).reshape(*self.batch, size)

    def aligned(self, per_belief: FloatArray) -> FloatArray:
        """A figure of each belief, lined up with the rows."""
        return per_belief if self.at is None else per_belief[self.at]
