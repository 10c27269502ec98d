"""What surrounds each family's formulas: values outside the support, and invalid parameters."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from posteriori.arrays import FloatArray
from posteriori.distributions.broadcasting import plain
from posteriori.distributions.interface import Family
from posteriori.distributions.ranges import value_range
from posteriori.distributions.supports import REAL, both, is_bound, operand, show
from posteriori.errors import ModelError
from posteriori.graph import Condition, Node, Operand, OperandLike, Tensor

F = TypeVar("F", bound=Family)
Formula: TypeAlias = Callable[..., Tensor]


def guarded(formula: Callable[[F, Tensor], Operand]) -> Callable[[F, OperandLike], Tensor]:
    """Tell a type checker that callers may pass numbers and lists, though the formula gets arrays.

    `Distribution` puts the `GUARDS` around every subclass's formulas, marked or not.
    """
    return cast("Formula", formula)


def guarded_quantile(
    formula: Callable[[F, FloatArray], Operand],
) -> Callable[[F, ArrayLike], FloatArray]:
    """Like `guarded`, for a quantile function, whose probabilities are always numbers."""
    return cast("Callable[..., FloatArray]", formula)


def probabilities(q: ArrayLike) -> FloatArray:
    """The argument of a quantile, as a checked array."""
    q = np.asarray(q, dtype=float)
    if not ((q >= 0) & (q <= 1)).all():
        raise ModelError(f"A quantile needs probabilities from 0 to 1, not {show(q)}.")
    return q


def _where(condition: Condition | None, value: Tensor, otherwise: float) -> Tensor:
    return value if condition is None else np.where(condition, value, otherwise)


def _guard_parameters(distribution: Family, value: Tensor) -> Tensor:
    allowed = None
    for name, domain in distribution.domains.items():
        if domain is REAL or name in distribution.self_guarding:
            continue
        if (parameter := distribution.parameters.get(name)) is not None:
            allowed = both(allowed, domain.condition(operand(parameter)))
    return plain(_where(allowed, value, np.nan))


def _guard_density(formula: Formula) -> Formula:
    def log_density(self: Family, x: OperandLike) -> Tensor:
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


def _guard_tail(below: float, above: float) -> Callable[[Formula], Formula]:
    """For a tail's logarithm, which takes those values below and above the support."""

    def guard(formula: Formula) -> Formula:
        def tail(self: Family, x: OperandLike) -> Tensor:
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


def _guard_quantile(formula: Formula) -> Formula:
    def quantile(self: Family, q: ArrayLike) -> Tensor:
        q = probabilities(q)
        with np.errstate(all="ignore"):
            value = formula(self, q)
        if q.size and (q.min() == 0 or q.max() == 1):
            value = np.where(q == 0, self.support.low, np.where(q == 1, self.support.high, value))
        return plain(value)

    return quantile


GUARDS: dict[str, Callable[[Formula], Formula]] = {
    "log_density": _guard_density,
    "log_cdf": _guard_tail(-np.inf, 0.0),
    "log_sf": _guard_tail(0.0, -np.inf),
    "quantile": _guard_quantile,
}
