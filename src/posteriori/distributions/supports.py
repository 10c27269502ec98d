"""The sets in which single numbers can lie, and maps onto them from the real line."""

import math
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import BoolArray
from posteriori.distributions.ranges import same, value_range
from posteriori.errors import DataError, ModelError, RowNumber
from posteriori.graph import Condition, Node, Operand, OperandLike, Shape, Tensor, as_node
from posteriori.graph.special import as_operand, expit, softplus

# The most values that a discrete support lists.
MOST_VALUES = 10_000


def operand(x: OperandLike) -> Tensor:
    """A node if the value depends on an unknown, else a plain array of floats."""
    if type(x) is float or type(x) is int:
        return np.array(x, dtype=float)
    x = as_operand(x)
    return x.value if type(x) is Node and x.op == "constant" else x


@overload
def both(first: BoolArray, second: BoolArray | None) -> BoolArray: ...
@overload
def both(first: Condition | None, second: Condition | None) -> Condition | None: ...
def both(first: Condition | None, second: Condition | None) -> Condition | None:
    """The conjunction of two conditions, where None stands for one that always holds."""
    return second if first is None else first if second is None else first & second


def show(value: object) -> str:
    """A short text for a number, an array or a node."""
    if type(value) is Node:
        value = value.args[0] if value.op == "reshape" else value
        return str(value.value) if value.op == "symbol" else "..."
    value = np.asarray(value)
    if value.size > 9:
        return "..."
    if value.size != 1:
        return f"[{', '.join(map(show, value))}]"
    return repr(float(value.item())).removesuffix(".0")


class Support:
    """The values that a distribution can take; also the values allowed for a parameter."""

    discrete = False
    event_ndim = 0
    low: Any
    high: Any

    @property
    def description(self) -> str:
        """The set in words, as in "whole numbers from 0 up"."""
        raise NotImplementedError

    @property
    def values(self) -> np.ndarray | None:
        """Every value of a small, known, finite set; otherwise None."""
        return None

    @property
    def closure(self) -> "Support":
        """The set with its boundary."""
        return self

    def contains(self, x: ArrayLike) -> BoolArray:
        """Which plain values lie in the set. Bounds that are unknowns count as satisfied."""
        raise NotImplementedError

    def condition(self, x: Tensor) -> Condition | None:
        """Where an array or node lies in the set, or None if it provably does everywhere."""
        raise NotImplementedError

    def free_shape(self, shape: Shape) -> Shape:
        """The shape of the unconstrained numbers behind a value of that shape."""
        return shape

    def transform(self, u: Tensor) -> tuple[Tensor, Tensor]:
        """The values for unconstrained numbers, and the log Jacobian of each."""
        raise ModelError(f"No continuous numbers map onto {self.description}.")

    def constrain(self, u: OperandLike) -> tuple[Tensor, Any]:
        """The values for unconstrained numbers, and the total log Jacobian."""
        x, log_jacobian = self.transform(as_operand(u))
        return x, np.sum(log_jacobian)

    def unconstrain(self, x: ArrayLike) -> np.ndarray:
        """The inverse of `constrain`, on plain arrays."""
        raise ModelError(f"No continuous numbers map onto {self.description}.")

    def at(self, position: tuple[int, ...], shape: Shape) -> "Support":
        """The set for one position of a batch of that shape."""
        return self

    def check_values(
        self,
        name: str,
        values: ArrayLike,
        row_numbers: ArrayLike | None = None,
        family: str = "the distribution",
        instead: str = "",
    ) -> None:
        """Raise a `DataError` that names the first row outside the set."""
        values = np.asarray(values, dtype=float)
        wrong = ~np.asarray(self.contains(values))
        if not wrong.any():
            return
        position = first_position(wrong)
        value = np.broadcast_to(values, wrong.shape + values.shape[values.ndim - self.event_ndim :])
        found = f"{name!r} is {show(value[position])}"
        needs = f"but {family} needs {self.at(position, wrong.shape).description}"
        remedy = f", or {instead}." if instead else "."
        if not position:
            raise DataError(f"{found}, {needs}. Correct it{remedy}")
        row = position[0] if row_numbers is None else np.asarray(row_numbers)[position[0]]
        count = int(wrong.reshape(len(wrong), -1).any(axis=1).sum())
        verb, pronoun = ("breaks", "it") if count == 1 else ("break", "them")
        raise DataError(
            f"{found} in row ",
            RowNumber(row),
            f" (counting from 0), {needs}; {count} of {len(wrong)} rows {verb} this. Correct "
            f"{pronoun}{remedy}",
            has_tally=True,
        )

    def __repr__(self) -> str:
        return f"<{self.description}>"


def first_position(mask: np.ndarray) -> tuple[int, ...]:
    """The index of the first true element."""
    return tuple(map(int, np.unravel_index(np.argmax(mask), mask.shape)))


def is_bound(bound: Operand) -> bool:
    """Whether a bound limits anything: it is an unknown, or finite somewhere."""
    if type(bound) is float:
        return math.isfinite(bound)
    return type(bound) is Node or bool(np.isfinite(bound).any())


def _as_bound(bound: OperandLike) -> Operand:
    bound = operand(bound)
    return bound if type(bound) is Node or bound.ndim else float(bound)


class Interval(Support):
    """The numbers from `low` to `high`; with `strict`, without the bounds themselves."""

    def __init__(
        self, low: OperandLike = -math.inf, high: OperandLike = math.inf, *, strict: bool = False
    ) -> None:
        self.low, self.high, self.strict = _as_bound(low), _as_bound(high), strict
        self.has_low, self.has_high = is_bound(self.low), is_bound(self.high)
        self._fixed = type(self.low) is float and type(self.high) is float

    @property
    def description(self) -> str:
        kind = "whole numbers" if self.discrete else "numbers"
        low, high = (
            "a bound" if show(bound) == "..." else show(bound) for bound in (self.low, self.high)
        )
        if self.has_low and self.has_high:
            if self.strict:
                return f"{kind} above {low} and below {high}"
            return f"{kind} from {low} to {high}"
        if self.has_low:
            return f"{kind} above {low}" if self.strict else f"{kind} from {low} up"
        if self.has_high:
            return f"{kind} below {high}" if self.strict else f"{kind} up to {high}"
        return f"finite {kind}"

    def at(self, position: tuple[int, ...], shape: Shape) -> "Interval":
        low, high = (
            bound if type(bound) is Node else np.broadcast_to(bound, shape)[position]
            for bound in (self.low, self.high)
        )
        return type(self)(low, high, strict=self.strict)

    @property
    def closure(self) -> "Interval":
        return Interval(self.low, self.high)

    def _ordered(self, a: Operand, b: Operand) -> Any:
        return a < b if self.strict else a <= b

    def contains(self, x: ArrayLike) -> BoolArray:
        x = np.asarray(x, dtype=float)
        inside = np.isfinite(x)
        if self.has_low and type(self.low) is not Node:
            inside = inside & self._ordered(self.low, x)
        if self.has_high and type(self.high) is not Node:
            inside = inside & self._ordered(x, self.high)
        return inside & (x == np.floor(x)) if self.discrete else inside

    def condition(self, x: Tensor) -> Condition | None:
        if type(x) is Node:
            return self._condition_of_node(x)
        if self._fixed and not x.ndim:  # most parameters, and several times faster than NumPy
            number = float(x)
            if self.low < number < self.high and (not self.discrete or number.is_integer()):
                return None
        inside = self.contains(x)
        found: Condition | None = None if inside.all() else inside
        if type(self.low) is Node:
            found = both(found, self._at_most(self.low, x))
        if type(self.high) is Node:
            found = both(found, self._at_most(x, self.high))
        return found

    def _condition_of_node(self, x: Node) -> Condition | None:
        found: Condition | None = x == np.floor(x) if self.discrete else None
        if not self.discrete and self._is_own_image(x):
            return None
        if self.has_low:
            found = both(found, self._at_most(self.low, x))
        if self.has_high:
            found = both(found, self._at_most(x, self.high))
        return found

    def _at_most(self, a: Operand, b: Operand) -> Condition | None:
        proved = self._ordered(value_range(a)[1], value_range(b)[0])
        return None if proved else self._ordered(a, b)

    def _is_own_image(self, x: Node) -> bool:
        """Whether `x` is what `transform` makes of some node."""
        inner = x
        for _ in range(2):
            if inner.op in ("add", "subtract", "multiply", "negative"):
                inner = inner.args[-1]
        if inner.op not in ("exp", "expit"):
            return False
        # An interval whose ends have crossed is caught by the density's own normalising constant.
        return same(x, as_node(self._image(inner.args[0])))

    def _image(self, u: Tensor) -> Tensor:
        if self.has_low and self.has_high:
            return self.low + (self.high - self.low) * expit(u)
        if self.has_low:
            return self.low + np.exp(u)
        return self.high - np.exp(u) if self.has_high else u

    def _parts(self) -> list[tuple[BoolArray | bool, "Interval"]]:
        """For bounds that are infinite only in places: each kind of interval, and where it is."""
        if self._fixed:
            return []
        below, above = (type(b) is Node or np.isfinite(b) for b in (self.low, self.high))
        is_alike = np.all(below) == self.has_low and np.all(above) == self.has_high
        if is_alike or not np.size(below & above):
            return []
        low = np.where(below, self.low, np.where(above, self.high, 0.0) - 1)
        high = np.where(above, self.high, low + 1)
        return [
            (True, REAL),
            (below, Interval(low)),
            (above, Interval(high=high)),
            (below & above, Interval(low, high)),
        ]

    def transform(self, u: Tensor) -> tuple[Tensor, Tensor]:
        if self.discrete:
            return super().transform(u)
        if parts := self._parts():
            x = log_jacobian = u
            for here, part in parts:
                own_x, own_jacobian = part.transform(u)
                x = np.where(here, own_x, x)
                log_jacobian = np.where(here, own_jacobian, log_jacobian)
            return x, log_jacobian
        if self.has_low and self.has_high:
            return self._image(u), np.log(self.high - self.low) + (u - 2 * softplus(u))
        return self._image(u), u if self.has_low or self.has_high else np.zeros(np.shape(u))

    def unconstrain(self, x: ArrayLike) -> np.ndarray:
        if self.discrete:
            return super().unconstrain(x)
        x = np.asarray(x, dtype=float)
        below, above = np.isfinite(self.low), np.isfinite(self.high)
        with np.errstate(divide="ignore", invalid="ignore"):
            rise, room = np.log(x - self.low), np.log(self.high - x)
            return np.where(below, np.where(above, rise - room, rise), np.where(above, room, x))


class Integers(Interval):
    """The whole numbers from `low` to `high`."""

    discrete = True

    @property
    def values(self) -> np.ndarray | None:
        if Node in (type(self.low), type(self.high)):
            return None
        low, high = np.min(self.low), np.max(self.high)
        return np.arange(low, high + 1) if high - low < MOST_VALUES else None


REAL = Interval()
POSITIVE = Interval(0, strict=True)
NONNEGATIVE = Interval(0)
UNIT = Interval(0, 1)
OPEN_UNIT = Interval(0, 1, strict=True)
COUNTS = Integers(0)
BINARY = Integers(0, 1)
