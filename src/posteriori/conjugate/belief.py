"""`Belief`: the verbs that all conjugate families share."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import BoolArray, FloatArray
from posteriori.conjugate.comparison import prob_greater
from posteriori.conjugate.rows import PerBelief, Rows, floats
from posteriori.distributions import REAL, UNIT, Distribution, Support
from posteriori.distributions.broadcasting import as_numbers, plain
from posteriori.distributions.supports import first_position, show
from posteriori.errors import DataError, ModelError, suggest
from posteriori.graph import Shape

Arrays = dict[str, Any]
FILE_KIND = "belief"

Seed: TypeAlias = np.random.Generator | int | None
ByName: TypeAlias = dict[str, FloatArray]
# What a draw or the mode is: an array for one unknown, and arrays by name for two.
Value = TypeVar("Value", bound=FloatArray | ByName)


class Need(NamedTuple):
    """Where a belief is still improper, and the data that would make it proper."""

    where: Any
    text: str  # with {} for the number
    number: Any = 1


def rows_to_pass(value: PerBelief, least: float = 0.0) -> PerBelief:
    """How many steps of 1 take a value above `least`."""
    return np.floor(least - value) + 1


class Immutable:
    """A value that is replaced, never changed."""

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A belief cannot be changed. Keep the one that `update` returns.")

    def _with(self, **attributes: object) -> Self:
        new = object.__new__(type(self))
        new.__dict__.update(attributes)
        return new


class Belief(Immutable, Generic[Value]):
    """A prior and a summary of the data seen, for one unknown or any array of independent ones.

    The two stay apart, so that merging counts the prior once and forgetting leaves it whole.
    `update` takes one row or many, with `weights` that count each row that many times, and `at`,
    the position of the belief that each row belongs to.
    """

    # The family's name in saved files, which stays if the class is renamed.
    tag: ClassVar[str]
    # The names of the unknowns. Verbs that give one figure speak of the first.
    unknowns: ClassVar[tuple[str, ...]]
    # The attributes that `repr` shows.
    _shown: ClassVar[tuple[str, ...]]
    # The number of trailing axes that belong to one belief, for arrays of the state that have any.
    _axes: ClassVar[dict[str, int]] = {}

    batch_shape: Shape
    _prior: Arrays
    _data: Arrays

    def __init_subclass__(cls, tag: str = "unlisted") -> None:
        # Not inherited, or a file of a user's subclass would open as its parent.
        cls.tag = tag
        super().__init_subclass__()

    def _start(self, **prior: np.ndarray) -> None:
        """Set the prior, with no data seen."""
        shapes = [x.shape[: x.ndim - self._axes.get(name, 0)] for name, x in prior.items()]
        try:
            self.__dict__["batch_shape"] = np.broadcast_shapes(*shapes)
        except ValueError:
            raise ModelError(
                f"The parameters of {type(self).__name__} have shapes {shapes}, which cannot be "
                "combined. Give each one value, or one value per belief."
            ) from None
        # Copies, because the caller may change its arrays later.
        self.__dict__["_prior"] = {name: self._full(name, x.copy()) for name, x in prior.items()}
        self.__dict__["_data"] = self._no_data()

    def _parameter(self, name: str, value: ArrayLike | None, domain: Support) -> np.ndarray:
        """A parameter of the prior as floats, if it is allowed."""
        try:
            array = floats(name, value)
            if array.ndim < domain.event_ndim or value is None:
                raise DataError(f"{type(self).__name__} needs {domain.description} as {name!r}.")
            domain.check_values(name, array, family=type(self).__name__)
        except DataError as error:
            raise ModelError(str(error)) from None
        return array

    def _full(self, name: str, value: PerBelief) -> Any:
        if type(value) is float and not self.batch_shape:
            return value
        event = np.shape(value)[np.ndim(value) - self._axes.get(name, 0) :]
        shape = self.batch_shape + event
        return np.broadcast_to(value, shape) if shape else float(value)

    def _rows(
        self, weights: ArrayLike | None, at: ArrayLike | None, **columns: tuple[ArrayLike, Support]
    ) -> Rows:
        return Rows(type(self).__name__, self.batch_shape, weights, at, **columns)

    def _vectors(self, name: str, values: ArrayLike | None, size: int) -> np.ndarray:
        values = floats(name, values)
        if values.shape[-1:] != (size,):
            raise DataError(
                f"{name!r} has shape {values.shape}, but this {type(self).__name__} needs {size} "
                "values in each row, along the last axis."
            )
        return values

    def _no_data(self) -> Arrays:
        raise NotImplementedError

    def _combined(self, first: Arrays, second: Arrays) -> Arrays:
        return {name: value + second[name] for name, value in first.items()}

    def _faded(self, name: str, value: PerBelief, factor: PerBelief) -> PerBelief:
        return value * factor

    def _having(self, data: Arrays) -> Self:
        return self._with(batch_shape=self.batch_shape, _prior=self._prior, _data=data)

    def _adding(self, **data: PerBelief) -> Self:
        return self._having(self._combined(self._data, data))

    def update_totals(self, count: PerBelief, **totals: PerBelief) -> Self:
        """The belief after rows that were summed elsewhere, with the names that `state` uses.

        Nothing is checked. An array of counts gives as many beliefs. Totals leave the evidence NaN.
        """
        return self._adding_many(count=count, log_base=np.nan, **totals)

    def _adding_many(self, **new: PerBelief) -> Self:
        """Like `_adding`, where the data may hold more beliefs than the prior that they share."""
        shape, data = np.shape(new["count"]), self._data
        if type(data["count"]) is not float or data["count"]:
            new, shape = self._combined(data, new), np.broadcast_shapes(shape, self.batch_shape)
        elif len(shape) < len(self.batch_shape):
            shape = self.batch_shape
        return self._with(batch_shape=shape, _prior=self._prior, _data=new)

    @property
    def prior(self) -> Self:
        """The belief before any data."""
        return self._having(self._no_data())

    @property
    def count(self) -> PerBelief:
        """The rows seen, each with its weight after forgetting."""
        return self._full("count", self._data["count"])

    def merge(self, *others: Self) -> Self:
        """The belief that has seen the data of all these, which must share one prior."""
        data = self._data
        for other in others:
            if type(other) is not type(self) or not (
                other._prior is self._prior
                or all(np.array_equal(x, other._prior[name]) for name, x in self._prior.items())
            ):
                raise ModelError(
                    "Only beliefs of one family with the same prior can be merged. Start every "
                    "shard from `belief.prior`."
                )
            data = self._combined(data, other._data)
        return self._having(data)

    def forget(self, factor: ArrayLike) -> Self:
        """Multiply the weight of all data so far by a factor from 0 to 1. The prior stays whole."""
        if type(factor) is float and 0 <= factor <= 1:
            return self._having({k: self._faded(k, x, factor) for k, x in self._data.items()})
        factor = self._parameter("factor", factor, UNIT)
        if factor.shape not in ((), self.batch_shape):
            raise ModelError(f"`forget` needs one factor, or an array of shape {self.batch_shape}.")
        data = {
            name: self._faded(
                name, x, factor.reshape(factor.shape + (1,) * self._axes.get(name, 0))
            )
            for name, x in self._data.items()
        }
        return self._having(data)

    def _needs(self) -> list[Need]:
        raise NotImplementedError

    @property
    def proper(self) -> bool | BoolArray:
        """Whether each belief is a probability distribution, which an improper prior may not be."""
        proper = np.ones(self.batch_shape, dtype=bool)
        for need in self._needs():
            proper &= ~np.asarray(need.where)
        return proper if self.batch_shape else bool(proper)

    @property
    def lacks(self) -> str | None:
        """The data that an improper belief still needs, in words; None if all are proper."""
        for where, text, number in self._needs():
            if np.any(where):
                where = np.broadcast_to(where, self.batch_shape)
                position = first_position(where)
                count = int(np.broadcast_to(number, where.shape)[position])
                text = text.format(count).replace("(s)", "" if count == 1 else "s")
                return f"{text} at position {', '.join(map(str, position))}" if position else text
        return None

    def _require_proper(self) -> None:
        if lacks := self.lacks:
            raise DataError(
                f"The prior of this {type(self).__name__} is improper, and so far the posterior is "
                f"too: it lacks {lacks}. Add data, or use a proper prior."
            )

    def _marginal(self, name: str) -> Distribution:
        raise NotImplementedError

    def marginal(self, name: str | None = None) -> Distribution:
        """The distribution of an unknown, by default the first, element by element."""
        if name is not None and name not in self.unknowns:
            raise ModelError(f"There is no unknown {name!r}. {suggest(name, self.unknowns)}")
        self._require_proper()
        return self._marginal(name or self.unknowns[0])

    @property
    def mean(self) -> FloatArray:
        """The posterior mean of the first unknown."""
        return as_numbers(self.marginal().mean)

    @property
    def sd(self) -> FloatArray:
        """The posterior standard deviation of the first unknown."""
        return as_numbers(self.marginal().sd)

    @property
    def map(self) -> Value:
        """The joint mode; by name where there are two unknowns."""
        return cast("Value", self.marginal().mode)

    def _estimate(self, estimate: str) -> Any:
        if estimate not in ("map", "mean"):
            raise ModelError(f"The plug-in estimate is 'map' or 'mean', not {estimate!r}.")
        if estimate == "map" or len(self.unknowns) == 1:
            return getattr(self, estimate)
        return {name: self.marginal(name).mean for name in self.unknowns}

    def _draw(self, rng: np.random.Generator, shape: Shape) -> Value:
        return cast("Value", self._marginal(self.unknowns[0]).draw(rng, shape))

    def draw(self, rng: Seed | None = None, count: int | Shape = ()) -> Value:
        """Joint draws, `count` of them along new first axes; by name where there are two unknowns.

        `rng` is a NumPy generator or a seed.
        """
        self._require_proper()
        leading = count if isinstance(count, tuple) else (count,)
        return self._draw(np.random.default_rng(rng), leading + self.batch_shape)

    def prob_greater(self, other: "ArrayLike | Belief | Distribution") -> FloatArray:
        """P(first unknown > other), for a number or an independent belief or distribution."""
        if isinstance(other, Belief):
            other = other.marginal()
        if isinstance(other, Distribution):
            return as_numbers(prob_greater(self.marginal(), other))
        return np.exp(self.marginal().log_sf(self._parameter("other", other, REAL)))

    def _log_evidence(self) -> PerBelief:
        raise NotImplementedError

    @property
    def log_evidence(self) -> FloatArray:
        """The log probability, under the prior, of all data that each belief has seen."""
        if self.prior.lacks:
            raise ModelError(
                f"The prior of this {type(self).__name__} is improper, so it gives the data no "
                "probability and there is no evidence. To compare models, use proper priors."
            )
        return as_numbers(self._log_evidence() + self._data["log_base"])

    def __getitem__(self, key: Any) -> Self:
        """Some of the beliefs, indexed as an array."""
        if not self.batch_shape:
            raise TypeError("A single belief cannot be indexed; use `marginal` for its unknowns.")
        shape = np.broadcast_to(False, self.batch_shape)[key].shape
        parts = key if isinstance(key, tuple) else (key,)

        def pick(arrays: Arrays) -> Arrays:
            return {
                name: self._full(name, x)[(*parts, *[slice(None)] * self._axes.get(name, 0))]
                for name, x in arrays.items()
            }

        return self._with(batch_shape=shape, _prior=pick(self._prior), _data=pick(self._data))

    @property
    def state(self) -> dict[str, np.ndarray]:
        """Everything that the belief holds, as plain arrays whose size does not grow with data."""
        return {
            f"{part}.{name}": np.array(self._full(name, value))
            for part, arrays in (("prior", self._prior), ("data", self._data))
            for name, value in arrays.items()
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """The belief that had this `state`."""
        parts: dict[str, Arrays] = {"prior": {}, "data": {}}
        for key, value in state.items():
            part, name = key.split(".")
            parts[part][name] = plain(np.array(value, dtype=float))
        shape = np.shape(parts["data"]["count"])
        return object.__new__(cls)._with(
            batch_shape=shape, _prior=parts["prior"], _data=parts["data"]
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the belief to a file that `load` reads."""
        from posteriori import storage

        storage.save(path, FILE_KIND, {"family": self.tag}, self.state)

    def __repr__(self) -> str:
        shown = [f"{name}={show(getattr(self, name))}" for name in self._shown if not self.lacks]
        return f"<{type(self).__name__} {', '.join(shown) or f'that lacks {self.lacks}'}>"
