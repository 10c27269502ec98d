"""`Distribution`: what every family shares."""

from collections.abc import Callable
from functools import cached_property, wraps
from inspect import signature
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.distributions.broadcasting import chosen_rows, expand, plain
from posteriori.distributions.guards import GUARDS, probabilities
from posteriori.distributions.numerics import fallbacks
from posteriori.distributions.ranges import value_range
from posteriori.distributions.supports import (
    REAL,
    Support,
    first_position,
    operand,
    show,
)
from posteriori.errors import ModelError, RowNumber
from posteriori.graph import Condition, Node, Operand, OperandLike, Shape, Tensor


class Per(NamedTuple):
    """A request for one unknown per label of a column, or for a vector of that many."""

    distribution: "Distribution"
    index: Any
    levels: Any = None


class Distribution:
    """A probability distribution whose parameters are arrays or expressions of unknowns.

    A new family needs a `support` and a `log_density` written with NumPy. `domains` names the
    parameters in order, each with its allowed values. Values outside the support and parameters
    outside their domain are dealt with here. `log_cdf` adds quantiles, draws and moments.
    """

    domains: ClassVar[dict[str, Support]] = {}
    # Parameters that fix a shape and hold no numbers to compute with.
    settings: ClassVar[tuple[str, ...]] = ()
    # Parameters whose formula gives NaN by itself outside their domain, and so need no guard.
    self_guarding: ClassVar[tuple[str, ...]] = ()
    # Whether the formula gives the density's limit at the bounds that the support leaves out.
    density_at_bounds: ClassVar[bool] = False
    # Whether the density comes from wrapped distributions, which check the support themselves.
    delegates: ClassVar[bool] = False
    # Advice for data outside the support.
    instead: ClassVar[str] = ""

    parameters: dict[str, Any]

    # A family defines these as it likes, or `__getattr__` supplies them from `_DEFAULTS`.
    if TYPE_CHECKING:

        @property
        def support(self) -> Support: ...
        @property
        def proper(self) -> bool: ...
        @property
        def normalised(self) -> bool: ...
        @property
        def event_shape(self) -> Shape: ...
        @property
        def mean(self) -> Tensor: ...
        @property
        def variance(self) -> Tensor: ...
        @property
        def sd(self) -> Tensor: ...
        @property
        def mode(self) -> Tensor: ...

    def __init__(self, *values: object, **parameters: object) -> None:
        if values:
            if len(values) > len(self.domains):
                raise ModelError(f"{type(self).__name__} needs its parameters by name.")
            parameters = dict(zip(self.domains, values, strict=False)) | parameters
        for name, value in parameters.items():
            if name in self.domains or not (name in self.settings or _holds_no_numbers(value)):
                parameters[name] = self._as_numbers(name, value)
        self.__dict__.update(parameters, parameters=parameters)
        self.check_parameters()

    def _as_numbers(self, name: str, value: Any) -> Tensor:
        try:
            if value is not None:
                return operand(value)
        except ModelError:
            raise
        except (TypeError, ValueError):
            pass
        remedy = (
            f"Declare the unknown first, as in `m.{name} = po.{value!r}`, and pass `m.{name}`."
            if isinstance(value, Distribution)
            else "Give a number, an array of numbers or an unknown."
        )
        raise ModelError(f"{type(self).__name__}'s {name!r} cannot be {value!r:.60}. {remedy}")

    def __init_subclass__(cls) -> None:
        for name, guard in GUARDS.items():
            if name in vars(cls):
                setattr(cls, name, wraps(vars(cls)[name])(guard(vars(cls)[name])))

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(
            f"A distribution cannot be changed. Make a new one, or in a family's own __init__ "
            f"write super().__init__({name}=...)."
        )

    def __getattr__(self, name: str) -> Any:
        """Defaults for what a family may define as a parameter, a constant or a property."""
        if name in _DEFAULTS:
            return _DEFAULTS[name](self)
        raise AttributeError(f"{type(self).__name__} has no {name!r}.")

    def check_parameters(self) -> None:
        """Raise a `ModelError` if a known parameter is not allowed, or shapes do not agree."""
        arrays = 0
        for name, value in self.parameters.items():
            if type(value) is not Node and type(value) is not np.ndarray:
                arrays += 1
                continue
            arrays += bool(value.shape)
            if (domain := self.domains.get(name)) is None:
                continue
            if value.ndim < domain.event_ndim:
                self._refuse(name, value, domain.description, "Give it more axes.")
            if type(value) is not Node and domain.condition(value) is not None:
                self.require(name, domain.contains(value), domain.description)
        if arrays > 1:
            _ = self.batch_shape

    def require(self, name: str, holds: Condition | bool, needs: str) -> None:
        """Raise a `ModelError` for the first position of a parameter at which a test fails."""
        if type(holds) is Node or np.all(holds):
            return
        holds, value = np.asarray(holds), self.parameters[name]
        position = first_position(~holds)
        event = value.shape[value.ndim - self.domains.get(name, REAL).event_ndim :]
        value = np.broadcast_to(value, holds.shape + event)[position]
        remedy = "Correct the value, or the data that it comes from."
        self._refuse(name, value, needs, remedy, position)

    def _refuse(
        self, name: str, value: Operand, needs: str, remedy: str, position: Shape = ()
    ) -> None:
        place: list[object] = []
        if position:
            others = "".join(f", {index}" for index in position[1:])
            place = [" at position ", RowNumber(position[0]), f"{others} (counting from 0)"]
        found = "unfit" if show(value) == "..." else show(value)
        raise ModelError(
            f"{type(self).__name__}'s {name!r} is {found}",
            *place,
            f", but it needs {needs}. {remedy}",
        )

    def check_values(
        self, name: str, values: ArrayLike, row_numbers: ArrayLike | None = None
    ) -> None:
        """Raise a `DataError` that names the first row that this distribution cannot produce."""
        self.support.check_values(name, values, row_numbers, type(self).__name__, self.instead)

    def _event_ndim(self, name: str) -> int:
        """How many trailing axes of a parameter, or of its batch, are not axes of this batch."""
        return self.domains.get(name, REAL).event_ndim

    def map_rows(self, function: Callable[[Tensor, int], object]) -> Self:
        """Like `map`, but the function also gets the leaf's number of trailing event axes."""

        def mapped(value: Any, extra: int) -> object:
            if isinstance(value, Distribution):
                return value.map_rows(lambda leaf, own: function(leaf, own + extra))
            if isinstance(value, tuple | list):
                return tuple(mapped(part, extra) for part in value)
            return None if value is None else function(value, extra)

        parameters = {
            name: value if name in self.settings else mapped(value, self._event_ndim(name))
            for name, value in self.parameters.items()
        }
        return self.unchecked(**parameters)

    @classmethod
    def unchecked(cls, **parameters: object) -> Self:
        """The distribution with these arrays or nodes as its parameters, taken on trust."""
        new = object.__new__(cls)
        new.__dict__.update(parameters, parameters=parameters)
        return new

    def map(self, function: Callable[[Tensor], object]) -> Self:
        """The same distribution with a function applied to each of its `leaves`, unchecked."""
        return self.map_rows(lambda leaf, event_ndim: function(leaf))

    def leaves(self) -> list[Tensor]:
        """Every numeric parameter, including those of wrapped distributions."""
        found: list[Tensor] = []
        self.map(found.append)
        return found

    def select(self, chosen: np.ndarray) -> Self:
        """The members of a batch that a boolean mask picks."""
        return self.map_rows(lambda leaf, event_ndim: chosen_rows(leaf, chosen, event_ndim))

    @cached_property
    def batch_shape(self) -> Shape:
        """The shape of the independent distributions that the parameters describe."""
        shapes: list[Shape] = []
        self.map_rows(lambda x, event: shapes.append(np.shape(x)[: np.ndim(x) - event]))
        distinct = set(shapes) - {()}
        try:
            return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)
        except ValueError:
            raise ModelError(
                f"The parameters of {type(self).__name__} have shapes "
                f"{' and '.join(map(str, shapes))}, which cannot be combined. Give each one value, "
                "or one value per row."
            ) from None

    def per(self, column_or_count: object, levels: object = None) -> Per:
        """One unknown per label of a column, or a vector of that many."""
        return Per(self, column_or_count, levels)

    # The four formulas leave their argument open: a subclass's version is handed an array or a
    # node, and may say so, while a caller may pass anything that `OperandLike` allows.
    def log_density(self, x: Any) -> Tensor:
        """The log of the density or probability at x; -inf outside the support."""
        raise self._lacks("log_density")

    def log_cdf(self, x: Any) -> Tensor:
        """log P(X ≤ x)."""
        if self.support.discrete and not self.event_shape:
            return fallbacks.summed_log_cdf(self, x)
        raise self._lacks("log_cdf")

    def log_sf(self, x: Any) -> Tensor:
        """log P(X > x)."""
        discrete = self.support.discrete and not self.event_shape
        if discrete and value_range(self.support.high)[1] < np.inf:
            return fallbacks.summed_log_cdf(self, x, upper=True)
        return fallbacks.log1mexp(self.log_cdf(x))

    def cdf(self, x: OperandLike) -> Tensor:
        """P(X ≤ x)."""
        return np.exp(self.log_cdf(x))

    def quantile(self, q: Any) -> FloatArray:
        """The least x with P(X ≤ x) ≥ q."""
        q = probabilities(q)
        with np.errstate(divide="ignore"):
            return fallbacks.invert(self, np.log(q), np.log1p(-q))

    def interval(self, level: float = 0.95, kind: str = "equal") -> tuple[FloatArray, FloatArray]:
        """The ends of an interval with equal tails, or with `kind="hdi"` of the shortest one."""
        if not 0 < level < 1 or kind not in ("equal", "hdi"):
            raise ModelError(
                f"An interval needs a level between 0 and 1 and the kind 'equal' or 'hdi', not "
                f"{level!r} and {kind!r}."
            )
        below = (1 - level) / 2 if kind == "equal" else fallbacks.shortest_start(self, level)
        return self.quantile(below), self.quantile(np.minimum(below + level, 1))

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> FloatArray:
        """Random values. `shape` is the whole batch shape, to which the parameters broadcast."""
        return self.quantile(rng.random(self.batch_shape if shape is None else shape))

    def spread(self, value: Operand) -> Tensor:
        """A statistic of each member, repeated to the batch shape."""
        return expand(value, self.batch_shape)

    def _lacks(self, method: str) -> ModelError:
        if not self.proper:
            return ModelError(
                f"{self!r} is improper, so it has no draws, moments or probabilities. Use a proper "
                "distribution, such as a wide Normal."
            )
        if self.event_shape:
            return ModelError(f"{type(self).__name__} describes arrays, which have no {method}.")
        return ModelError(f"{type(self).__name__} does not define `{method}`. Add that method.")

    def __repr__(self) -> str:
        slots = signature(type(self).__init__).parameters.values()
        positional = {s.name for s in slots if s.kind == s.POSITIONAL_OR_KEYWORD}
        positional -= {s.name for s in slots if s.default is None}
        arguments = [
            _show_argument(value) if name in positional else f"{name}={_show_argument(value)}"
            for name, value in self.parameters.items()
            if value is not None
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"


class WithSameMarginals(Distribution):
    """Gives rows another likelihood, while each one's true value still follows `distribution`."""

    distribution: Distribution

    @property
    def support(self) -> Support:
        return self.distribution.support

    @property
    def mean(self) -> Tensor:
        return self.spread(self.distribution.mean)

    @property
    def variance(self) -> Tensor:
        return self.spread(self.distribution.variance)


def _holds_no_numbers(value: object) -> bool:
    if isinstance(value, tuple | list) and value:
        value = value[0]
    return value is None or isinstance(value, Distribution)


def _show_argument(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_show_argument, value))}]"
    return repr(value) if isinstance(value, Distribution) else show(value)


def with_last_axis(distribution: Distribution) -> Distribution:
    """The same batch, with at least one batch axis in every parameter."""
    return distribution.map_rows(
        lambda leaf, event_ndim: np.expand_dims(leaf, 0) if leaf.ndim == event_ndim else leaf
    )


def wrapped(wrapper: str, distribution: object, *, scalar: bool = True) -> Distribution:
    """The argument of a wrapper, once it is known to be a suitable distribution."""
    if not isinstance(distribution, Distribution) or (scalar and distribution.event_shape):
        found = "the result of .per" if isinstance(distribution, Per) else f"{distribution!r:.60}"
        raise ModelError(
            f"{wrapper} needs a distribution{' of single numbers' if scalar else ''}, such as "
            f"Normal(0, 1), not {found}. Any .per comes after {wrapper}(...)."
        )
    return distribution


def one_of(
    family: str, unnamed: tuple[object, ...], **options: OperandLike | None
) -> dict[str, OperandLike]:
    """The single option that was given, for parameters on which conventions clash."""
    given = {name: value for name, value in options.items() if value is not None}
    if unnamed or len(given) != 1:
        choices = " or ".join(f"{name}=" for name in options)
        raise ModelError(
            f"Libraries disagree on the parameters of {family}, so give one by name: {choices}."
        )
    return given


def _parts(wrapper: Distribution) -> list[Distribution]:
    """The distributions that a wrapper holds."""
    parameters = wrapper.parameters.values()
    values = [x for value in parameters for x in (value if isinstance(value, tuple) else [value])]
    return [value for value in values if isinstance(value, Distribution)]


def _no_support(distribution: Distribution) -> Support:
    raise ModelError(
        f"{type(distribution).__name__} needs a `support`, such as REAL, POSITIVE or COUNTS from "
        "posteriori.distributions."
    )


_DEFAULTS: dict[str, Callable[[Distribution], object]] = {
    "support": _no_support,
    "proper": lambda d: all(part.proper for part in _parts(d)),
    "normalised": lambda d: all(part.normalised for part in _parts(d)),
    "event_shape": lambda d: (),
    "mean": lambda d: plain(fallbacks.moment(d, fallbacks.mean)),
    "variance": lambda d: plain(fallbacks.moment(d, fallbacks.variance)),
    "sd": lambda d: np.sqrt(d.variance),
    "mode": lambda d: plain(fallbacks.mode(d)),
}
