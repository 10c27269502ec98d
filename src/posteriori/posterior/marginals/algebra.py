"""Arithmetic and NumPy functions on quantities, within each draw and exact where that carries over.

An operation is traced on a symbol for each operand, so shapes and labels follow the rules of
models. `kind` is the class of the result, which for users is `Marginal`.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TypeVar

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.distributions import Bernoulli, Distribution
from posteriori.errors import ModelError
from posteriori.graph import Node, as_node, evaluate, evaluate_draws, substitute, symbol
from posteriori.graph.numpy_api import FUNCTIONS, UFUNCS
from posteriori.graph.structure import positions_of
from posteriori.posterior.marginals.extended import (
    Extended,
    LostDigits,
    can_extend,
    evaluate_extended,
    only_picks,
)
from posteriori.posterior.marginals.independence import are_independent, fits_of
from posteriori.posterior.marginals.monotone import has_atoms, mapped
from posteriori.posterior.marginals.quantity import Origin, Quantity
from posteriori.posterior.marginals.rounding import is_saturated
from posteriori.posterior.marginals.streaming import require_room
from posteriori.posterior.marginals.tails import tails_of
from posteriori.posterior.marginals.thinned import Thinned

Result = TypeVar("Result", bound=Quantity)

_SIGNS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "power": "**",
    "matmul": "@",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
    "logical_and": "&",
    "logical_or": "|",
}
_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
_TESTS = (*_ORDERINGS, "equal", "not_equal", "logical_and", "logical_or", "logical_not")
# Functions that graphs lack, and whose result turns on which of two draws is the greater.
_RANKINGS = ("argmax", "argmin", "argsort", "nanargmax", "nanargmin", "sign", "count_nonzero")
# Characters. A longer name would not fit in a table's row.
_LONGEST_NAME = 79


def applied(
    kind: type[Result],
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object] | None = None,
) -> Result:
    """A NumPy function of quantities and numbers."""
    operation, kwargs = function.__name__, kwargs or {}
    if "out" in kwargs:
        raise ModelError("An array cannot hold a marginal: write `a = a + b` in place of `a += b`.")
    name = _name_of(operation, args)
    if operation not in UFUNCS and operation not in FUNCTIONS:
        return _draw_by_draw(kind, name, function, args, kwargs)
    if operation in _TESTS:
        function = _keeping_nan(function)
    result = traced(kind, name, function, args, kwargs)
    if operation in _ORDERINGS:
        low, high = args if operation.startswith("less") else args[::-1]
        result.exact = _exceeds(high, low, or_equal=operation.endswith("equal")) or result.exact
    return result


def traced(
    kind: type[Result],
    name: str,
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object] | None = None,
) -> Result:
    """A function that can be applied to a graph's nodes, of quantities and numbers."""
    operands = _quantities_in([args, kwargs])
    symbols = {operand: symbol(operand.name, operand.shape, operand.axes) for operand in operands}
    node = as_node(_call(function, args, kwargs or {}, symbols.__getitem__))

    is_selection = only_picks(node)
    is_indexing = node.op in ("take", "reshape") and node.args[0].op == "symbol"
    if is_indexing and len(operands) == 1 and operands[0].thinned is not None:
        return _picked(kind, name, operands[0], operands[0].thinned, node)

    @cache
    def in_floats() -> FloatArray:
        require_room(math.prod(_common_grid(operands)), node.size)
        values = {symbols[operand]: _pooled(operand) for operand in operands}
        return evaluate_draws([node], values)[0]

    @cache
    def in_full() -> Extended | None:
        require_room(math.prod(_common_grid(operands)), node.size)
        is_rounded = any(operand.unrounded for operand in operands)
        if not (is_rounded or is_saturated(node, in_floats())) or not can_extend(node):
            return None
        values = {
            symbols[operand]: operand.unrounded or Extended.of(_pooled(operand))
            for operand in operands
        }
        try:
            return evaluate_extended(node, values)
        except LostDigits:
            raise _lost_digits(name) from None

    def make_draws() -> FloatArray:
        grid = _common_grid(operands)
        full = None if is_selection else in_full()
        return (full.floats() if full else in_floats()).reshape(grid + node.shape)

    def picked_moments() -> FloatArray:
        values = {symbols[operand]: np.array([operand.mean, operand.sd]) for operand in operands}
        return evaluate_draws([node], values)[0].reshape(2, -1)

    origin = _origin_of(node, symbols)
    exact = origin.closed_form.marginal(origin.model, origin.node) if origin else None
    if exact is None and len(operands) == 1 and operands[0].exact is not None:
        exact = mapped(operands[0].exact, symbols[operands[0]], node)
    tails = {symbols[operand]: operand.tails for operand in operands}
    inherits_moments = is_selection and any(operand.knows_moments for operand in operands)
    return kind(
        name,
        node.shape,
        make_draws,
        node.labels,
        exact,
        origin=origin,
        fits=fits_of(operands),
        tails=tails_of(node, tails.__getitem__),
        make_moments=picked_moments if inherits_moments else None,
        make_unrounded=in_full,
    )


def _picked(
    kind: type[Result], name: str, operand: Quantity, thinned: Thinned, node: Node
) -> Result:
    """Elements of a thinned array, which are drawn without the others and keep their statistics."""
    (own,) = node.args
    (numbers,) = evaluate([node], {own: positions_of(own.shape)})
    picks = thinned.picked(numbers.astype(int))
    return kind(
        name,
        node.shape,
        lambda: picks.draws().reshape(picks.grid + node.shape),
        node.labels,
        fits=operand.fits,
        tails=operand.tails,
        independent=operand.is_independent,
        thinned=picks,
    )


def _pooled(quantity: Quantity) -> FloatArray:
    """The draws, with one axis for all chains."""
    return quantity.draws.reshape(-1, *quantity.shape)


def _lost_digits(name: str) -> ModelError:
    return ModelError(
        f"{name!r} depends on draws that underflow to 0 or overflow, and whose size is lost. State "
        "that unknown by its logarithm, or give it a prior that keeps it away from 0."
    )


def _origin_of(node: Node, symbols: Mapping[Quantity, Node]) -> Origin | None:
    """The node in terms of a model's unknowns, if all its operands come from one closed form."""
    first = next(iter(symbols)).origin
    if first is None:
        return None
    expressions = {}
    for operand, placeholder in symbols.items():
        if operand.origin is None or operand.origin.model is not first.model:
            return None
        expressions[placeholder] = operand.origin.node
    return first._replace(node=substitute([node], expressions)[0])


def _exceeds(high: object, low: object, or_equal: bool) -> Distribution | None:
    """The event high > low, if its probability has a closed form."""
    if any(side.exact is None for side in _quantities_in([high, low])):
        return None
    if isinstance(high, Quantity) and isinstance(low, Quantity):
        are_numbers = high.shape == low.shape == ()
        if high.exact and low.exact and are_numbers and are_independent([high, low]):
            from posteriori.conjugate.comparison import prob_greater

            return Bernoulli(prob_greater(high.exact, low.exact))
        if high is low:
            return None
        difference = applied(Quantity, np.subtract, (high, low))
        return _tail_event(difference.exact, 0.0, is_above=True, or_equal=or_equal)
    if isinstance(high, Quantity):
        return _tail_event(high.exact, low, is_above=True, or_equal=or_equal)
    if isinstance(low, Quantity):
        return _tail_event(low.exact, high, is_above=False, or_equal=or_equal)
    return None


def _tail_event(
    known: Distribution | None, bound: object, is_above: bool, or_equal: bool
) -> Distribution | None:
    """The event that a variable lies above, or below, a bound that holds only plain numbers."""
    if known is None or known.event_shape or _quantities_in(bound):
        return None
    cut = np.asarray(bound, dtype=float)
    counts_bound_as_above = or_equal == is_above
    if counts_bound_as_above and has_atoms(known):
        cut = np.nextafter(cut, -np.inf)
    with np.errstate(all="ignore"):
        try:
            p = np.exp(known.log_sf(cut)) if is_above else known.cdf(cut)
        except ModelError:  # some families have a cdf alone
            p = 1 - known.cdf(cut)
    return Bernoulli(np.clip(p, 0, 1)) if np.isfinite(p).all() else None


def _keeping_nan(test: Callable[..., object]) -> Callable[..., object]:
    """A test of an undefined value is undefined, and not false."""

    def undefined_with_its_operands(*operands: object) -> object:
        result = as_node(test(*operands))
        for operand in operands:
            result = as_node(np.where(operand != operand, np.nan, result))
        return result

    return undefined_with_its_operands


def _draw_by_draw(
    kind: type[Result],
    name: str,
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> Result:
    """For functions that graphs lack, such as np.median and np.argmax."""
    operands = _quantities_in([args, kwargs])
    grid = _common_grid(operands)
    if function.__name__ in _RANKINGS and any(_has_ties_by_rounding(x) for x in operands):
        raise ModelError(
            f"{name!r} depends on draws that underflow to 0 or round to 1, and so seem equal. Use "
            "comparisons or prob_best(), which can tell them apart."
        )

    def in_draw(index: tuple[int, ...]) -> object:
        return _call(function, args, kwargs, lambda operand: operand.draws[index])

    with np.errstate(all="ignore"):
        results = np.array([in_draw(index) for index in np.ndindex(grid)], dtype=float)
    shape = results.shape[1:]
    axes = None
    if isinstance(function, np.ufunc) or function.__name__ == "round":  # element by element
        axes = next((operand.axes for operand in operands if operand.shape == shape), None)
    return kind(name, shape, results.reshape(grid + shape).view, axes, fits=fits_of(operands))


def _has_ties_by_rounding(quantity: Quantity) -> bool:
    full = quantity.unrounded
    return full is not None and bool(((full.sign != 0) & np.isin(full.floats(), (0, 1))).any())


def _common_grid(operands: Sequence[Quantity]) -> tuple[int, int]:
    """The number of chains, and of draws in each."""
    grids = {operand.draws.shape[:2] for operand in operands}
    if len(grids) > 1:
        raise ModelError(
            f"Marginals with {' and '.join(map(str, sorted(grids)))} chains and draws cannot be "
            "combined. Take them from one fit, whose draws are joint."
        )
    return grids.pop()


def _call(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    value_of: Callable[[Quantity], object],
) -> object:
    """Call the function with another value in place of each quantity."""
    plain_args = [_replaced(arg, value_of) for arg in args]
    plain_kwargs = {key: _replaced(arg, value_of) for key, arg in kwargs.items()}
    return function(*plain_args, **plain_kwargs)


def _replaced(value: object, value_of: Callable[[Quantity], object]) -> object:
    if isinstance(value, Quantity):
        return value_of(value)
    if type(value) is list or type(value) is tuple:
        return type(value)(_replaced(item, value_of) for item in value)
    if isinstance(value, dict):
        return {key: _replaced(item, value_of) for key, item in value.items()}
    return value


def _quantities_in(value: object) -> list[Quantity]:
    """Each quantity in nested lists, tuples and dictionaries, once."""
    quantities: list[Quantity] = []
    _replaced(value, quantities.append)
    return list(dict.fromkeys(quantities))


def _name_of(operation: str, args: Sequence[object]) -> str:
    """The operation as one would write it, such as `(a - b) * 2`."""
    words = [_operand_text(arg) for arg in args]
    if operation in _SIGNS and len(words) == 2:
        name = f" {_SIGNS[operation]} ".join(map(_bracketed, words))
    elif operation == "negative":
        name = f"-{_bracketed(words[0])}"
    else:
        name = f"{operation}({', '.join(words)})"
    return name if len(name) <= _LONGEST_NAME else f"{operation}(...)"


def _operand_text(operand: object) -> str:
    if isinstance(operand, Quantity):
        return operand.name
    return f"{operand:g}" if isinstance(operand, int | float) else "..."


def _bracketed(text: str) -> str:
    outside_brackets = re.sub(r"\[[^\]]*\]|\([^()]*\)", "", text)
    return f"({text})" if " " in outside_brackets else text
