"""Arithmetic and NumPy functions on marginals, within each draw and exact where that carries over.

An operation is traced on stand-in symbols, so shapes and labels follow the rules of models.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from posteriori.distributions import Bernoulli, Beta, Distribution, Gamma
from posteriori.errors import ModelError
from posteriori.graph import Node, as_node, evaluate_draws, substitute, symbol, symbols_in
from posteriori.graph.numpy_api import FUNCTIONS, UFUNCS
from posteriori.graph.structure import positions_of
from posteriori.inference.solution import ClosedForm
from posteriori.model import Model
from posteriori.posterior.marginals.monotone import mapped
from posteriori.posterior.marginals.streaming import require_room

if TYPE_CHECKING:
    from posteriori.posterior.marginals.marginal import Marginal

SIGNS = {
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


class Origin(NamedTuple):
    """A marginal as an expression in the unknowns of a model that has a closed form."""

    node: Node
    model: Model
    closed: ClosedForm


def applied(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Marginal:
    """A NumPy function of marginals and numbers."""
    name = function.__name__
    if "out" in kwargs:
        raise ModelError("An array cannot hold a marginal: write `a = a + b` in place of `a += b`.")
    words = [_word(each) for each in args]
    if name in SIGNS and len(words) == 2:
        title = f" {SIGNS[name]} ".join(map(_bracketed, words))
    elif name == "negative":
        title = f"-{_bracketed(words[0])}"
    else:
        title = f"{name}({', '.join(words)})"
    title = title if len(title) < 80 else f"{name}(...)"
    if name not in UFUNCS and name not in FUNCTIONS:
        return _draw_by_draw(title, function, args, kwargs)
    result = traced(title, _keeping_nan(function) if name in _TESTS else function, args, kwargs)
    if name in _ORDERINGS:
        low, high = args if name.startswith("less") else args[::-1]
        result.exact = _exceeds(high, low, name.endswith("equal")) or result.exact
    return result


def traced(title: str, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Marginal:
    """The marginal of a function that can be applied to a graph's nodes."""
    operands = _marginals_in([args, kwargs])
    symbols = {each: symbol(each.name, each.shape, each.axes) for each in operands}
    node = as_node(function(*_replaced(args, symbols.get), **_replaced(kwargs, symbols.get)))

    def make_draws() -> np.ndarray:
        grid = _grid(operands)
        require_room(grid[0] * grid[1], node.size)
        values = {symbols[each]: each.draws.reshape(-1, *each.shape) for each in operands}
        return evaluate_draws([node], values)[0].reshape(grid + node.shape)

    first, origin, exact = operands[0].origin, None, None
    origins = {symbols[each]: each.origin for each in operands if each.origin}
    if first and sum(each.model is first.model for each in origins.values()) == len(operands):
        (whole,) = substitute([node], {key: each.node for key, each in origins.items()})
        origin, exact = first._replace(node=whole), first.closed.marginal(first.model, whole)
    if exact is None and len(operands) == 1 and operands[0].exact is not None:
        exact = mapped(operands[0].exact, symbols[operands[0]], node)
    sources: dict[str, Any] = {"origin": origin, "fits": fits_of(operands)}
    return type(operands[0])(title, node.shape, make_draws, node.labels, exact, **sources)


def are_independent(marginals: Sequence[Marginal]) -> bool:
    """Whether all their elements are different conjugate rates or shares, which are independent."""
    seen: set[tuple[Node, int]] = set()
    for each in marginals:
        if each.origin is None or type(each.exact) not in (Beta, Gamma):
            return False
        node, model, _ = each.origin
        source = node.args[0] if node.op in ("take", "reshape") else node
        plain = (u for u in model.unknowns if not u.prior.event_shape)
        if not any(u.symbol is source and not symbols_in(u.prior.leaves()) for u in plain):
            return False
        if model is not marginals[0].origin.model:  # type: ignore[union-attr]
            return False
        places = node.value if node.op == "take" else positions_of(node.shape)
        seen.update((source, place) for place in places.ravel().tolist())
    return len(seen) == sum(np.prod(each.shape) for each in marginals)


def _exceeds(high: Any, low: Any, or_equal: bool) -> Distribution | None:
    """The event high > low, if its probability has a closed form."""
    sides = _marginals_in([high, low])
    if any(each.exact is None for each in sides):
        return None
    if len(sides) == 2 and high.shape == low.shape == () and are_independent(sides):
        from posteriori.conjugate.comparison import prob_greater

        return Bernoulli(prob_greater(high.exact, low.exact))
    if len(sides) == 2:
        gap, bound, is_above = (high - low).exact, np.asarray(0.0), True
    else:
        is_above = sides[0] is high
        gap, bound = sides[0].exact, low if is_above else high
    if gap is None or _marginals_in(bound) or gap.event_shape:
        return None
    bound = np.asarray(bound, dtype=float)
    if or_equal == is_above:  # an atom at the bound then belongs above it
        bound = np.nextafter(bound, -np.inf)
    with np.errstate(all="ignore"):
        try:
            p = np.exp(gap.log_sf(bound)) if is_above else gap.cdf(bound)
        except ModelError:  # some have a cdf alone
            p = 1 - gap.cdf(bound)
    return Bernoulli(np.clip(p, 0, 1)) if np.isfinite(p).all() else None


def _keeping_nan(test: Callable[..., Any]) -> Callable[..., Any]:
    """A test of an undefined value is undefined, and not false."""

    def kept(*args: Any) -> Any:
        result = test(*args)
        for each in args:
            result = np.where(each != each, np.nan, result)
        return result

    return kept


def _draw_by_draw(title: str, function: Any, args: Any, kwargs: dict[str, Any]) -> Marginal:
    """For functions that graphs lack, such as np.median and np.argmax."""
    operands = _marginals_in([args, kwargs])
    grid = _grid(operands)

    def of(pick: Callable[[Marginal], np.ndarray]) -> Any:
        return function(*_replaced(args, pick), **_replaced(kwargs, pick))

    with np.errstate(all="ignore"):
        found = [of(lambda x, at=at: x.draws[at]) for at in np.ndindex(grid)]  # type: ignore[misc]
    shape = np.shape(found[0])
    draws = np.array(found, dtype=float).reshape(grid + shape)
    axes = next((each.axes for each in operands if each.shape == shape), None)
    is_elementwise = isinstance(function, np.ufunc) or function.__name__ == "round"
    axes = axes if is_elementwise else None
    return type(operands[0])(title, shape, lambda: draws, axes, fits=fits_of(operands))


def fits_of(operands: Sequence[Marginal]) -> dict[int, object]:
    """The solutions behind the operands. Two with one seed would seem to be correlated."""
    fits: dict[int, object] = {}
    for seed, solution in (pair for each in operands for pair in each.fits.items()):
        if fits.setdefault(seed, solution) is not solution:
            raise ModelError(
                f"These marginals come from two fits with the seed {seed}, so their draws are "
                "neither joint nor independent. Give the fits different seeds, or fit one model."
            )
    return fits


def _grid(operands: Sequence[Marginal]) -> tuple[int, int]:
    grids = {each.draws.shape[:2] for each in operands}
    if len(grids) > 1:
        raise ModelError(
            f"Marginals with {' and '.join(map(str, sorted(grids)))} chains and draws cannot be "
            "combined. Take them from one fit, whose draws are joint."
        )
    return grids.pop()


def _is_marginal(value: Any) -> bool:
    return hasattr(type(value), "scalar_names")


def _marginals_in(value: Any) -> list[Marginal]:
    found: list[Marginal] = []
    _replaced(value, found.append)
    return list(dict.fromkeys(found))


def _replaced(value: Any, stand_in: Callable[[Marginal], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_replaced(each, stand_in) for each in value)
    if isinstance(value, dict):
        return {key: _replaced(each, stand_in) for key, each in value.items()}
    return stand_in(value) if _is_marginal(value) else value


def _bracketed(word: str) -> str:
    outside = re.sub(r"\[[^\]]*\]|\([^()]*\)", "", word)
    return f"({word})" if " " in outside else word


def _word(value: Any) -> str:
    if _is_marginal(value):
        return value.name
    return f"{value:g}" if isinstance(value, int | float) else "..."
