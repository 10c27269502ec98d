"""`Distribution`: what every family shares."""

from collections.abc import Callable
from functools import cached_property, wraps
from inspect import signature
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from posteriori.distributions import numerics
from posteriori.distributions.ranges import value_range
from posteriori.distributions.supports import (
    REAL,
    Support,
    both,
    first_position,
    is_bound,
    operand,
    show,
)
from posteriori.errors import ModelError
from posteriori.graph import Node, Shape
from posteriori.graph.structure import positions_of, take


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

    def __init__(self, *values: Any, **parameters: Any) -> None:
        if values:
            if len(values) > len(self.domains):
                raise ModelError(f"{type(self).__name__} needs its parameters by name.")
            parameters = dict(zip(self.domains, values, strict=False)) | parameters
        for name, value in parameters.items():
            if name in self.domains or not (name in self.settings or _holds_no_numbers(value)):
                parameters[name] = self._as_numbers(name, value)
        self.__dict__.update(parameters, parameters=parameters)
        self.check_parameters()

    def _as_numbers(self, name: str, value: Any) -> Any:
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
        for name, guard in _GUARDS.items():
            if name in vars(cls):
                setattr(cls, name, wraps(vars(cls)[name])(guard(vars(cls)[name])))

    def __setattr__(self, name: str, value: Any) -> None:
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

    def require(self, name: str, holds: Any, needs: str) -> None:
        """Raise a `ModelError` for the first position of a parameter at which a test fails."""
        if type(holds) is Node or np.all(holds):
            return
        holds, value = np.asarray(holds), self.parameters[name]
        position = first_position(~holds)
        event = value.shape[value.ndim - self.domains.get(name, REAL).event_ndim :]
        value = np.broadcast_to(value, holds.shape + event)[position]
        place = f" at position {', '.join(map(str, position))} (counting from 0)"
        remedy = "Correct the value, or the data that it comes from."
        self._refuse(name, value, needs, remedy, place if position else "")

    def _refuse(self, name: str, value: Any, needs: str, remedy: str, place: str = "") -> None:
        found = "unfit" if show(value) == "..." else show(value)
        raise ModelError(
            f"{type(self).__name__}'s {name!r} is {found}{place}, but it needs {needs}. {remedy}"
        )

    def check_values(self, name: str, values: Any, row_numbers: Any = None) -> None:
        """Raise a `DataError` that names the first row that this distribution cannot produce."""
        self.support.check_values(name, values, row_numbers, type(self).__name__, self.instead)

    def _event_ndim(self, name: str) -> int:
        """How many trailing axes of a parameter, or of its batch, are not axes of this batch."""
        return self.domains.get(name, REAL).event_ndim

    def map_rows(self, function: Callable[[Any, int], Any]) -> Self:
        """Like `map`, but the function also gets the leaf's number of trailing event axes."""

        def mapped(value: Any, extra: int) -> Any:
            if isinstance(value, Distribution):
                return value.map_rows(lambda leaf, own: function(leaf, own + extra))
            if isinstance(value, tuple | list):
                return tuple(mapped(each, extra) for each in value)
            return None if value is None else function(value, extra)

        parameters = {
            name: value if name in self.settings else mapped(value, self._event_ndim(name))
            for name, value in self.parameters.items()
        }
        return self.unchecked(**parameters)

    @classmethod
    def unchecked(cls, **parameters: Any) -> Self:
        """The distribution with these arrays or nodes as its parameters, taken on trust."""
        new = object.__new__(cls)
        new.__dict__.update(parameters, parameters=parameters)
        return new

    def map(self, function: Callable[[Any], Any]) -> Self:
        """The same distribution with a function applied to each of its `leaves`, unchecked."""
        return self.map_rows(lambda leaf, event_ndim: function(leaf))

    def leaves(self) -> list[Any]:
        """Every numeric parameter, including those of wrapped distributions."""
        found: list[Any] = []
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

    def per(self, column_or_count: Any, levels: Any = None) -> Per:
        """One unknown per label of a column, or a vector of that many."""
        return Per(self, column_or_count, levels)

    def log_density(self, x: Any) -> Any:
        """The log of the density or probability at x; -inf outside the support."""
        raise self._lacks("log_density")

    def log_cdf(self, x: Any) -> Any:
        """log P(X ≤ x)."""
        if self.support.discrete and not self.event_shape:
            return numerics.summed_log_cdf(self, x)
        raise self._lacks("log_cdf")

    def log_sf(self, x: Any) -> Any:
        """log P(X > x)."""
        discrete = self.support.discrete and not self.event_shape
        if discrete and value_range(self.support.high)[1] < np.inf:
            return numerics.summed_log_cdf(self, x, upper=True)
        return numerics.log1mexp(self.log_cdf(x))

    def cdf(self, x: Any) -> Any:
        """P(X ≤ x)."""
        return np.exp(self.log_cdf(x))

    def quantile(self, q: Any) -> Any:
        """The least x with P(X ≤ x) ≥ q."""
        q = _probabilities(q)
        with np.errstate(divide="ignore"):
            return numerics.invert(self, np.log(q), np.log1p(-q))

    def interval(self, level: float = 0.95, kind: str = "equal") -> tuple[Any, Any]:
        """The ends of an interval with equal tails, or with `kind="hdi"` of the shortest one."""
        if not 0 < level < 1 or kind not in ("equal", "hdi"):
            raise ModelError(
                f"An interval needs a level between 0 and 1 and the kind 'equal' or 'hdi', not "
                f"{level!r} and {kind!r}."
            )
        below = (1 - level) / 2 if kind == "equal" else numerics.shortest_start(self, level)
        return self.quantile(below), self.quantile(np.minimum(below + level, 1))

    def draw(self, rng: np.random.Generator, shape: Shape | None = None) -> Any:
        """Random values. `shape` is the whole batch shape, to which the parameters broadcast."""
        return self.quantile(rng.random(self.batch_shape if shape is None else shape))

    def spread(self, value: Any) -> Any:
        """A figure of each member, repeated to the batch shape."""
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


def _holds_no_numbers(value: Any) -> bool:
    if isinstance(value, tuple | list) and value:
        value = value[0]
    return value is None or isinstance(value, Distribution)


def _show_argument(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_show_argument, value))}]"
    return repr(value) if isinstance(value, Distribution) else show(value)


def expand(value: Any, shape: Shape) -> Any:
    """An array or node, broadcast with that shape."""
    own = np.shape(value)
    if own != shape and (shape := np.broadcast_shapes(own, shape)) != own:
        return np.broadcast_to(value, shape)
    return plain(value)


def chosen_rows(x: Any, chosen: np.ndarray, event_ndim: int = 0) -> Any:
    """The elements of an array or node that a mask picks, once it is broadcast with the mask."""
    event = np.shape(x)[np.ndim(x) - event_ndim :]
    if type(x) is Node:
        return (
            x
            if x.shape == event
            else take(x, chosen_rows(positions_of(x.shape), chosen, event_ndim))
        )
    return np.broadcast_to(x, chosen.shape + event)[chosen]


def plain(value: Any) -> Any:
    """A result as users expect it: a NumPy scalar in place of an array without axes."""
    return value[()] if type(value) is np.ndarray else value


def with_last_axis(distribution: Distribution) -> Distribution:
    """The same batch, with at least one batch axis in every parameter."""
    return distribution.map_rows(
        lambda leaf, event_ndim: np.expand_dims(leaf, 0) if leaf.ndim == event_ndim else leaf
    )


def wrapped(wrapper: str, distribution: Any, *, scalar: bool = True) -> Distribution:
    """The argument of a wrapper, once it is known to be a suitable distribution."""
    if not isinstance(distribution, Distribution) or (scalar and distribution.event_shape):
        found = "the result of .per" if isinstance(distribution, Per) else f"{distribution!r:.60}"
        raise ModelError(
            f"{wrapper} needs a distribution{' of single numbers' if scalar else ''}, such as "
            f"Normal(0, 1), not {found}. Any .per comes after {wrapper}(...)."
        )
    return distribution


def one_of(family: str, unnamed: tuple[Any, ...], **options: Any) -> dict[str, Any]:
    """The single option that was given, for parameters on which conventions clash."""
    given = {name: value for name, value in options.items() if value is not None}
    if unnamed or len(given) != 1:
        choices = " or ".join(f"{name}=" for name in options)
        raise ModelError(
            f"Libraries disagree on the parameters of {family}, so give one by name: {choices}."
        )
    return given


def _probabilities(q: Any) -> np.ndarray:
    q = np.asarray(q, dtype=float)
    if not ((q >= 0) & (q <= 1)).all():
        raise ModelError(f"A quantile needs probabilities from 0 to 1, not {show(q)}.")
    return q


def _where(condition: Any, value: Any, otherwise: float) -> Any:
    return value if condition is None else np.where(condition, value, otherwise)


def _guard_parameters(distribution: Distribution, value: Any) -> Any:
    allowed = None
    for name, domain in distribution.domains.items():
        if domain is REAL or name in distribution.self_guarding:
            continue
        if (parameter := distribution.parameters.get(name)) is not None:
            allowed = both(allowed, domain.condition(operand(parameter)))
    return plain(_where(allowed, value, np.nan))


def _guarded_density(formula: Callable[..., Any]) -> Callable[..., Any]:
    def log_density(self: Distribution, x: Any) -> Any:
        x = operand(x)
        support = REAL if self.delegates else self.support
        if support.event_ndim and x.shape[x.ndim - support.event_ndim :] != self.event_shape:
            raise ModelError(
                f"{type(self).__name__} describes values of shape {self.event_shape}, but got "
                f"shape {x.shape}. Put rows on the first axis and components on the last."
            )
        if self.density_at_bounds:
            support = support.closure
        with np.errstate(all="ignore"):
            inside = None if support is REAL else support.condition(x)
            return _guard_parameters(self, _where(inside, formula(self, x), -np.inf))

    return log_density


def _guarded_tail(below: float, above: float) -> Callable[..., Any]:
    """For a tail's logarithm, which takes those values below and above the support."""

    def guard(formula: Callable[..., Any]) -> Callable[..., Any]:
        def tail(self: Distribution, x: Any) -> Any:
            x, support = operand(x), self.support
            x, low = (np.floor(x), support.low - 1) if support.discrete else (x, support.low)
            least, most = value_range(x)
            with np.errstate(all="ignore"):
                value = formula(self, x)
            # Known values may be infinite; unknowns are taken to be finite.
            if (is_bound(low) or type(x) is not Node) and not least > value_range(low)[1]:
                value = np.where(x <= low, below, value)
            high = support.high
            if (is_bound(high) or type(x) is not Node) and not most < value_range(high)[0]:
                value = np.where(x >= high, above, value)
            return _guard_parameters(self, value)

        return tail

    return guard


def _guarded_quantile(formula: Callable[..., Any]) -> Callable[..., Any]:
    def quantile(self: Distribution, q: Any) -> Any:
        q = _probabilities(q)
        with np.errstate(all="ignore"):
            value = formula(self, q)
        if q.size and (q.min() == 0 or q.max() == 1):
            value = np.where(q == 0, self.support.low, np.where(q == 1, self.support.high, value))
        return plain(value)

    return quantile


_GUARDS: dict[str, Callable[..., Any]] = {
    "log_density": _guarded_density,
    "log_cdf": _guarded_tail(-np.inf, 0.0),
    "log_sf": _guarded_tail(0.0, -np.inf),
    "quantile": _guarded_quantile,
}


def _no_support(distribution: Distribution) -> Support:
    raise ModelError(
        f"{type(distribution).__name__} needs a `support`, such as REAL, POSITIVE or COUNTS from "
        "posteriori.distributions."
    )


_DEFAULTS: dict[str, Callable[[Any], Any]] = {
    "support": _no_support,
    "proper": lambda d: all(part.proper for part in numerics.parts(d)),
    "normalised": lambda d: all(part.normalised for part in numerics.parts(d)),
    "event_shape": lambda d: (),
    "mean": lambda d: plain(numerics.moment(d, numerics.mean)),
    "variance": lambda d: plain(numerics.moment(d, numerics.variance)),
    "sd": lambda d: np.sqrt(d.variance),
    "mode": lambda d: plain(numerics.mode(d)),
}
