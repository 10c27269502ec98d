"""`Kernel`: what all covariance functions share, and their sums and products."""

import copy
import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray, IntArray
from posteriori.distributions import POSITIVE, Distribution, Normal
from posteriori.errors import DataError, ModelError
from posteriori.graph import Node, OperandLike, Tensor, as_node, is_symbolic
from posteriori.graph.node import Placeholder, by_rows, require_small
from posteriori.kernels.basis import Basis, Limit, Region, known_inputs, require_size
from posteriori.kernels.curves import (
    OPEN_REMEDY,
    STATED_REMEDY,
    Curve,
    CurveKeeper,
    Process,
    first_range,
    outer_wall,
    wall,
)

# A number, a vector or an unknown; or, for an estimator to learn, a prior or None.
Hyperparameter: TypeAlias = OperandLike | Distribution | None


class ModelBuilder(Protocol):
    """The `m` of a model function. Unknowns are its attributes."""

    def factor(self, log_density: Tensor, /) -> object: ...

    @property
    def _curve_keeper(self) -> CurveKeeper: ...


def as_inputs(x: OperandLike) -> Tensor:
    """Inputs as a matrix with a row per point."""
    try:
        x = as_node(x) if is_symbolic(x) else np.asarray(x, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"A kernel's inputs must be numbers: {error}.") from None
    if x.ndim not in (1, 2):
        raise DataError(f"A kernel needs a vector or a row per point, not shape {x.shape}.")
    return x[:, None] if x.ndim == 1 else x


def is_open(value: object) -> bool:
    """Whether a hyperparameter is left for an estimator to learn."""
    return value is None or isinstance(value, Distribution)


def hyperparameter(owner: str, name: str, value: Any, vector: bool = False) -> Any:
    """A positive number, an unknown, a prior or None; a vector of them where that is allowed."""
    if isinstance(value, Distribution):
        if value.support.discrete or not np.all(getattr(value.support, "low", -1) >= 0):
            raise ModelError(f"The prior of {owner}'s {name!r} must allow positive values only.")
        shape = value.batch_shape + value.event_shape
    elif value is None:
        return None
    elif is_symbolic(value):
        shape = (value := as_node(value)).shape
    else:
        try:
            value = np.array(value, dtype=float)
            POSITIVE.check_values(name, value, family=owner)
        except (TypeError, ValueError) as error:
            raise ModelError(f"{owner}'s {name!r} is unfit: {error}") from None
        shape = value.shape
        value = value if shape else float(value)
    if len(shape) > vector:
        raise ModelError(f"{owner}'s {name!r} has shape {shape}; give one value.")
    return value


class Kernel:
    """The covariance of a random function's values at two inputs. Combine kernels by + and *.

    A hyperparameter is a number or a model's unknown. An estimator also takes None or a prior, and
    learns those. Elsewhere an `sd` of None is 1.
    """

    # The hyperparameters, in the order of `slopes` and `with_values`.
    names: ClassVar[tuple[str, ...]] = ()
    sd: Any

    def __call__(self, x: OperandLike, z: OperandLike | None = None) -> Tensor:
        """The covariance matrix of the rows of x, or between them and the rows of z."""
        x = as_inputs(x)
        if z is None:
            require_small((len(x), len(x)))
            return np.where(np.eye(len(x), dtype=bool), self.between(x, None), self.between(x, x))
        if (z := as_inputs(z)).shape[1] != x.shape[1]:
            raise DataError(f"The inputs have {x.shape[1]} and {z.shape[1]} columns.")
        return self.between(x, z)

    def diagonal(self, x: OperandLike) -> Tensor:
        """The variance at each row of x."""
        return self.between(as_inputs(x), None)

    def between(self, x: Tensor, z: Tensor | None) -> Tensor:
        """Covariances of two checked sets of distinct observations; variances if z is None."""
        raise NotImplementedError

    def slopes(
        self, x: np.ndarray, z: np.ndarray | None, weights: np.ndarray
    ) -> list[FloatArray | float]:
        """The gradient of Σ weights · between(x, z) in the log of each hyperparameter."""
        return [2 * np.vdot(weights, self.between(x, z))]

    def basis(self, region: Region) -> Basis:
        """Functions whose sum, with independent normal weights, has this covariance in a region."""
        raise ModelError(
            f"{type(self).__name__} has no basis of functions. For an effect per row, declare "
            "`m.e = po.Normal(0, sd).per(row)` with a column that numbers the rows."
        )

    def usual_lengths(self, region: Region) -> FloatArray | None:
        """The range that a basis starts from, a row for each length; None if it has no unit."""
        return None

    def prior(
        self,
        m: ModelBuilder,
        x: ArrayLike,
        *,
        lengths: tuple[ArrayLike, ArrayLike] | None = None,
        over: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> Tensor:
        """The values at x of an unknown function with this kernel, in the model function of `m`.

        The basis grows with the lengths that the data ask for, unless `lengths=(shortest, longest)`
        holds them. The function is defined `over=(low, high)`, by default the first inputs' range
        and a quarter of it on each side.
        """
        region, name = Region.around(x, over, lengths), _unused_name(m)
        process = _LatentProcess(self, name, m._curve_keeper, region)
        basis = self.basis(region._replace(ranges=process.ranges()))
        inputs = by_rows(lambda rows: region.inside(known_inputs(rows)), x)
        for limit in (limit for limit in basis.limits if is_symbolic(limit.length)):
            stop = wall if process.holds(limit) else outer_wall
            m.factor(stop(limit.length, limit.shortest, limit.longest))
        setattr(m, name, Normal(0, basis.sds))
        values = by_rows(basis.columns, inputs) @ getattr(m, name)
        if isinstance(x, Placeholder):  # no basis is checked on rows that are hidden
            return values
        title = f"the Gaussian process in {x.origin.text}" if hasattr(x, "origin") else repr(self)
        for limit in basis.limits:
            m._curve_keeper.curves.extend(process.records(limit, title, values, inputs))
        return values

    @property
    def leaves(self) -> list["Kernel"]:
        """The basic kernels in this one, from left to right."""
        return [self]

    def with_values(self, values: Iterator[object]) -> Self:
        """A copy that takes its hyperparameters from `values`, unchecked."""
        new = copy.copy(self)
        new.__dict__.update({name: next(values) for name in self.names})
        return new

    def _value(self, name: str) -> Any:
        value = getattr(self, name)
        if value is None and name == "sd":
            return 1.0
        if is_open(value):
            raise ModelError(
                f"{type(self).__name__} needs a value for {name!r}: a number, or an unknown as in "
                f"`m.{name} = po.LogNormal(0, 1)`. Only an estimator learns one that is left open."
            )
        return value

    def __add__(self, other: object) -> "Kernel":
        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: object) -> "Kernel":
        return Product(self, other) if isinstance(other, Kernel) else NotImplemented

    def __repr__(self) -> str:
        shown = (f"{k}={_show(x)}" for k, x in vars(self).items() if not (x is None or x is False))
        return f"{type(self).__name__}({', '.join(shown)})"


def _show(value: object) -> str:
    if isinstance(value, np.ndarray) and value.ndim:
        return f"[{', '.join(map(_show, value.tolist()))}]"
    return f"{value:.4g}" if isinstance(value, float) else repr(value)


def _unused_name(m: ModelBuilder) -> str:
    count = 1
    with suppress(ModelError):  # raised by the first name that is not declared
        while getattr(m, f"_gp{count} weights") is not None:
            count += 1
    return f"_gp{count} weights"


class _LatentProcess(NamedTuple):
    """One call of `Kernel.prior`: the ranges of its lengths, and their records for the check."""

    kernel: Kernel
    name: str
    keeper: CurveKeeper
    region: Region

    def _keys(self, leaf: "Leaf") -> list[str]:
        """The recipe's key for each of a basic kernel's lengths."""
        place = self.kernel.leaves.index(leaf)
        count = np.size(leaf._value("length"))
        return [f"{self.name}: kernel {place}, length {index}" for index in range(count)]

    def _is_stated(self, leaf: "Leaf") -> bool:
        has_unit = leaf.usual_lengths(self.region) is not None
        return has_unit and self.region.lengths is not None and is_symbolic(leaf._value("length"))

    def ranges(self) -> dict[object, tuple[ArrayLike, ArrayLike]]:
        """The range of each basic kernel that has grown, or that leaves the first one open."""
        ranges: dict[object, tuple[ArrayLike, ArrayLike]] = {}
        for leaf in self.kernel.leaves:
            if not isinstance(leaf, Leaf) or "length" not in leaf.names or self._is_stated(leaf):
                continue
            length, usual = leaf._value("length"), leaf.usual_lengths(self.region)
            grown = [self.keeper.grown.get(key) for key in self._keys(leaf)]
            if is_symbolic(length) and usual is not None:
                prior = self.keeper.prior_of(length)
                grown = [
                    own or first_range(prior, *ends) for own, ends in zip(grown, usual, strict=True)
                ]
            if all(grown):
                shortest, longest = np.array(grown).T
                ranges[leaf] = shortest, longest
        return ranges

    def holds(self, limit: Limit) -> bool:
        """Whether a wall stands at the very ends: of a stated range, or a first periodic one."""
        leaf = limit.kernel
        assert isinstance(leaf, Leaf)
        if leaf.usual_lengths(self.region) is None:
            return self._keys(leaf)[0] not in self.keeper.grown
        return self._is_stated(leaf)

    def records(self, limit: Limit, title: str, values: Node, x: FloatArray) -> list[Process]:
        """What the check needs to know of each of a basic kernel's lengths."""
        leaf, lengths = limit.kernel, np.ravel(limit.length)
        assert isinstance(leaf, Leaf)
        keys, is_stated = self._keys(leaf), self._is_stated(leaf)
        remedy = STATED_REMEDY if is_stated else OPEN_REMEDY
        is_held = is_symbolic(limit.length) and self.holds(limit)
        records = [
            Process(
                title,
                lengths[index] if np.ndim(limit.length) else limit.length,
                float(np.ravel(limit.shortest)[index]),
                float(np.ravel(limit.longest)[index]),
                None if is_stated else key,
                remedy,
                is_held,
            )
            for index, key in enumerate(keys)
        ]
        inputs = leaf.own(x)
        if leaf is self.kernel and leaf.nu is not None and inputs.shape[1] == 1:
            curve = Curve(values, np.ravel(inputs), leaf._value("sd"))
            low, high = np.ravel(leaf.own(np.stack([self.region.low, self.region.high])))
            over = float(low), float(high)
            is_fourier = leaf in self.ranges()
            return [records[0]._replace(curve=curve, nu=leaf.nu, over=over, is_fourier=is_fourier)]
        return records


class _Combination(Kernel):
    """Several kernels joined by one operator."""

    parts: tuple[Kernel, ...]

    def __init__(self, *parts: Kernel) -> None:
        nested = (part.parts if isinstance(part, type(self)) else (part,) for part in parts)
        self.parts = tuple(part for group in nested for part in group)

    @property
    def leaves(self) -> list[Kernel]:
        return [leaf for part in self.parts for leaf in part.leaves]

    def with_values(self, values: Iterator[object]) -> Self:
        return type(self)(*[part.with_values(values) for part in self.parts])


class Sum(_Combination):
    """The kernel of a sum of independent functions."""

    def between(self, x: Tensor, z: Tensor | None) -> Tensor:
        return reduce(operator.add, (part.between(x, z) for part in self.parts))

    def slopes(
        self, x: np.ndarray, z: np.ndarray | None, weights: np.ndarray
    ) -> list[FloatArray | float]:
        return [slope for part in self.parts for slope in part.slopes(x, z, weights)]

    def basis(self, region: Region) -> Basis:
        bases = [part.basis(region) for part in self.parts]
        return Basis(
            lambda x: np.hstack([basis.columns(x) for basis in bases]),
            np.concatenate([basis.sds for basis in bases]),
            [limit for basis in bases for limit in basis.limits],
        )

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.parts))


class Product(_Combination):
    """The kernel under which values are alike only where every part finds them alike."""

    def between(self, x: Tensor, z: Tensor | None) -> Tensor:
        return reduce(operator.mul, (part.between(x, z) for part in self.parts))

    def slopes(
        self, x: np.ndarray, z: np.ndarray | None, weights: np.ndarray
    ) -> list[FloatArray | float]:
        values = [np.asarray(part.between(x, z)) for part in self.parts]
        return [
            slope
            for k, part in enumerate(self.parts)
            for slope in part.slopes(x, z, math.prod(values[:k] + values[k + 1 :], start=weights))
        ]

    def basis(self, region: Region) -> Basis:
        bases = [part.basis(region) for part in self.parts]
        require_size(math.prod(len(basis.sds) for basis in bases))
        return reduce(Basis.times, bases)

    def __repr__(self) -> str:
        return " * ".join(f"({k!r})" if isinstance(k, Sum) else repr(k) for k in self.parts)


class Leaf(Kernel):
    """A basic kernel, which may look at only some `columns` of the inputs."""

    nu: float | None = None  # the smoothness, if it is of the Matérn class

    def __init__(
        self, columns: int | Sequence[int] | IntArray | None, **values: Hyperparameter
    ) -> None:
        for name, value in values.items():
            vector = name == "length" and "period" not in values
            setattr(self, name, hyperparameter(type(self).__name__, name, value, vector))
        self.columns = None if columns is None else np.atleast_1d(columns)
        if self.columns is not None and (self.columns.dtype.kind != "i" or self.columns.ndim > 1):
            raise ModelError(f"`columns` needs positions that count from 0, not {columns!r}.")

    def own(self, x: Tensor) -> Tensor:
        """The columns of x that this kernel looks at."""
        if self.columns is None:
            return x
        if not -x.shape[-1] <= self.columns.min() <= self.columns.max() < x.shape[-1]:
            raise ModelError(f"{self!r} asks for a column that {x.shape[-1]} input(s) lack.")
        return x[..., self.columns]
