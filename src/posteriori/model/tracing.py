"""Running a model function once, to learn the model that it states."""

import inspect
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from posteriori.data import Table
from posteriori.distributions import Distribution, Per
from posteriori.distributions.correlated.gaps import has_gaps
from posteriori.distributions.series import Over, Series
from posteriori.errors import DataError, ModelError, RowNumber, suggest
from posteriori.graph import Node, OperandLike, Tensor, evaluate, topological
from posteriori.graph.node import counting_operations
from posteriori.model import groups, mistakes
from posteriori.model.builder import Builder
from posteriori.model.columns import Column, Memory, Origin
from posteriori.model.model import Observation, rows_of
from posteriori.model.shrinkage import Shrinkage, declare_shrunk
from posteriori.model.times import declare_series
from posteriori.notes import Note, Topic

# A function's arguments by name
Data: TypeAlias = dict[str, np.ndarray]
_Leaf = TypeVar("_Leaf")

# That of the function which is being traced, for po.ode, which is not given `m`
running_memory: ContextVar[Memory | None] = ContextVar("running_memory", default=None)


class Scope:
    """The `m` of a model function: assign to declare or record, and call `observe` or `factor`."""

    __slots__ = ("__trace",)
    __trace: "Trace"

    def __init__(self, trace: "Trace") -> None:
        object.__setattr__(self, "_Scope__trace", trace)

    def __setattr__(self, name: str, value: object) -> None:
        self.__trace.assign(name, value)

    def __getattr__(self, name: str) -> Node:
        named = self.__trace.builder.named
        if name.startswith("__"):
            raise AttributeError(name)
        if name not in named:
            raise ModelError(f"m.{name} is used before it is declared. {suggest(name, named)}")
        return named[name]

    def observe(
        self,
        values: OperandLike,
        distribution: Distribution,
        *,
        name: str | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        """State that the data `values` are draws from `distribution`.

        `name` is what messages and `predict(var=)` call them. `weights` count each row so often.
        """
        self.__trace.observe(values, distribution, name, weights)

    def factor(self, term: OperandLike) -> None:
        """Add the sum of `term` to the log density."""
        self.__trace.builder.factor(term)

    @property
    def _curve_keeper(self) -> Builder:
        """For `Kernel.prior`, whose basis may grow."""
        return self.__trace.builder


class Trace:
    """One run of a model function on data.

    Data may be expressions in symbols that have `placeholders`, as the outcomes of a forecast are.
    `all_rows` are the observations before rows with a missing outcome are left out. `expressions`
    are the names that were assigned something other than a prior.
    """

    def __init__(
        self, memory: Memory, predicting: bool, placeholders: dict[Node, np.ndarray] | None = None
    ) -> None:
        self.placeholders = placeholders
        self.observed_nodes: list[Node] = []
        self.memory = memory
        self.builder = Builder(predicting)
        self.builder.grown = memory.bases
        self.observed_summaries: set[int] = set()
        self.all_rows: list[Observation] = []
        self.expressions: dict[str, Node] = {}
        self._data: Mapping[str, Tensor] = {}

    def argument(self, name: str, values: np.ndarray) -> Column:
        """The data as the function receives them."""
        return Column.of(np.asarray(values), Origin(name, frozenset({name})), self.memory)

    def run(self, function: Callable[..., object], data: Mapping[str, Tensor]) -> None:
        self._data = data
        self.memory.lengths = {len(values) for values in data.values() if np.ndim(values)}
        arguments = {
            name: values if isinstance(values, Node) else self.argument(name, values)
            for name, values in data.items()
        }
        outer = running_memory.set(self.memory)
        try:
            with np.errstate(all="ignore"), counting_operations():
                function(Scope(self), **arguments)
        except Exception as error:
            if (ours := mistakes.explained(error, function)) is None:
                raise
            raise ours.with_traceback(error.__traceback__) from None
        finally:
            running_memory.reset(outer)
        declared = (unknown.name for unknown in self.builder.unknowns)
        mistakes.refuse_data_as_unknowns(function, (name for name in declared if name in data))

    def copy_arrays(self) -> None:
        """Give the model arrays of its own, which the user cannot change in place."""
        builder = self.builder
        nodes = [*builder.named.values(), *builder.factors]

        def own(values: _Leaf) -> _Leaf:
            if isinstance(values, Node):
                nodes.append(values)
            elif isinstance(values, np.ndarray) and values.flags.writeable:
                return copy(values)
            return values

        def with_own(observed: Observation) -> Observation:
            weights = None if observed.weights is None else observed.weights.copy()
            values, distribution = own(observed.values), observed.distribution.map(own)
            return replace(observed, values=values, distribution=distribution, weights=weights)

        builder.unknowns = [replace(x, prior=x.prior.map(own)) for x in builder.unknowns]
        copies = {
            observed: with_own(observed) for observed in {*builder.observations, *self.all_rows}
        }
        builder.observations = [copies[observed] for observed in builder.observations]
        self.all_rows = [copies[observed] for observed in self.all_rows]
        for node in topological(nodes):
            if node.op == "constant":
                node.value = own(node.value)

    def assign(self, name: str, value: object) -> None:
        builder = self.builder
        if name in ("observe", "factor"):
            raise ModelError(f"m.{name} is a method; give the unknown another name.")
        if isinstance(value, type) and issubclass(value, Distribution | Series):
            raise ModelError(f"m.{name} needs a prior with its arguments: {value.__name__}(...).")
        if isinstance(value, Series):
            raise ModelError(
                f"m.{name} needs its times: po.{type(value).__name__}(...).over(time)."
            )
        if hasattr(type(value), "rvs"):
            raise ModelError(
                f"m.{name} is given a distribution of SciPy's, which cannot be compiled. Use one "
                "such as po.Normal(0, 1), or subclass po.Distribution."
            )
        if isinstance(value, Over):
            declare_series(name, value, self.memory, builder)
        elif isinstance(value, Per) and isinstance(value.distribution, Shrinkage):
            declare_shrunk(name, value.distribution, value.index, builder)
        elif isinstance(value, Shrinkage):
            raise ModelError(f"m.{name} needs its length: po.{type(value).__name__}(...).per(k).")
        elif isinstance(value, Per):
            builder.declare(name, *groups.resolve(name, value, self.memory, builder.predicting))
        elif isinstance(value, Distribution):
            builder.declare(name, value)
        else:
            self.expressions[name] = builder.record(name, value)

    def observe(
        self, values: Any, distribution: Distribution, name: str | None, weights: Any
    ) -> None:
        if isinstance(distribution, Over | Series):
            raise ModelError(
                "A series is the prior of an unknown. Declare it, as in `m.level = "
                "po.RandomWalk(m.sd).over(time)`, and observe po.Normal(m.level[time], m.sigma)."
            )
        if not isinstance(distribution, Distribution):
            raise ModelError(
                "m.observe takes the data and then their distribution, without .per, as in "
                f"m.observe(y, po.Normal(mu, sigma)); it got {type(distribution).__name__} second."
            )
        if self.placeholders and type(values) is Node:
            self.observed_nodes.append(values)
            (values,) = evaluate([values], self.placeholders)
        origin = values.origin if isinstance(values, Column) else Origin("observed")
        self.observed_summaries |= origin.summaries
        name, rows = name or origin.text, None
        stated = values, distribution, weights
        is_fitted = not self.builder.predicting
        if is_fitted and distribution.event_shape:
            if isinstance(values, Column) and values.dtype.kind == "f":
                self._refuse_computed_gaps(name, values, distribution)
        elif is_fitted and (rows := _known_rows(values)) is not None:
            count = len(values)
            note = (
                f"{name!r} is missing in {count - len(rows)} of {count} rows, which were left out. "
                "predict() with those rows as new data gives their values."
            )
            self.builder.notes.append(Note(note, Topic.DROPPED_ROWS))
            if distribution.batch_shape in ((), (1,), (count,)):  # else the builder refuses it
                values, distribution = values[rows], rows_of(distribution, rows, 1, count)
                weights = weights[rows] if np.shape(weights) == (count,) else weights
        self.builder.observe(
            name, values, distribution, weights=weights, columns=origin.columns, row_numbers=rows
        )
        observed = self.builder.observations[-1]
        self.all_rows.append(observed if rows is None else _with_all_rows(observed, *stated))

    def _refuse_computed_gaps(self, name: str, values: Column, distribution: Distribution) -> None:
        """A NaN is a gap only if the data have one, unlike the logarithm of a negative number."""
        plain = values.view(np.ndarray)
        if not values.origin.columns or not has_gaps(distribution, plain):
            return
        sources = [np.asarray(self._data[column]) for column in values.origin.columns]
        in_data = [np.isnan(source) for source in sources if source.dtype.kind == "f"]
        rows = len(plain) if all(gaps.shape[:1] == plain.shape[:1] for gaps in in_data) else 1
        expected = sum(gaps.reshape(rows, -1).sum(1) for gaps in in_data)
        is_computed = np.isnan(plain).reshape(rows, -1).sum(1) > expected
        if is_computed.any():
            place = [" in row ", RowNumber(is_computed.argmax()), " (counting from 0)"]
            raise DataError(
                f"{name!r} is NaN",
                *(place if rows > 1 else []),
                " where the data have a value, as the log of a negative number is. Correct the "
                "data, or mark the value as missing there.",
            )


class Run(NamedTuple):
    """Some data, what was settled for them, and the function's trace on them."""

    data: Data
    memory: Memory
    trace: Trace


def _with_all_rows(
    observed: Observation, values: ArrayLike, distribution: Distribution, weights: ArrayLike | None
) -> Observation:
    values = np.asarray(values, float)
    if weights is not None:
        weights = np.asarray(weights, float)
    return replace(observed, values=values, distribution=distribution, weights=weights)


def _known_rows(values: object) -> np.ndarray | None:
    """The rows with a value, if a column of the data lacks some. A computed NaN is an error."""
    if not isinstance(values, Column) or values.origin.text not in values.origin.columns:
        return None
    if values.ndim != 1 or values.dtype.kind != "f":
        return None
    missing = np.isnan(values.view(np.ndarray))
    return np.flatnonzero(~missing) if missing.any() else None


def arguments_of(function: Callable[..., object], table: Table) -> list[str]:
    """The names of the function's arguments that come from the data."""
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters:
        raise ModelError("A model function takes `m` first, then data by name: def f(m, x, y).")
    names = [
        parameter.name
        for parameter in parameters[1:]
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        and (parameter.default is parameter.empty or parameter.name in table.names)
    ]
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        names += [name for name in table.names if name not in names]
    return names
