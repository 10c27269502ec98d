"""The NumPy meaning of a graph, for one set of values or for many draws at once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from posteriori.graph.by_row import computed
from posteriori.graph.external import called
from posteriori.graph.matrices import factor_arrays, solve_arrays
from posteriori.graph.node import Node, OperandLike, as_node
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.traverse import symbols_in, topological

# Draws are evaluated in blocks that keep the widest intermediate near this many numbers.
BLOCK_NUMBERS = 1 << 20
_NUMBERS_KEPT = 200_000  # with fewer in all intermediates, none is worth freeing early
# Arbitrary values are taken from here, which suits real, positive and probability parameters.
ARBITRARY_RANGE = (0.2, 0.8)


def evaluate(outputs: Sequence[OperandLike], values: Mapping[Node, ArrayLike]) -> list[np.ndarray]:
    """The outputs, given a value for each symbol."""
    one_draw = {node: np.asarray(value, dtype=float)[None] for node, value in values.items()}
    return [result[0] for result in evaluate_draws(outputs, one_draw)]


def at_arbitrary_point(outputs: Sequence[OperandLike]) -> list[np.ndarray]:
    """The outputs at random values of their symbols, the same in every run.

    Elements that are equal there, or zero, are likely to be so everywhere.
    """
    rng = np.random.default_rng(0)
    symbols = sorted(symbols_in(outputs), key=lambda node: node.value)
    return evaluate(outputs, {node: rng.uniform(*ARBITRARY_RANGE, node.shape) for node in symbols})


def evaluate_draws(
    outputs: Sequence[OperandLike], values: Mapping[Node, np.ndarray]
) -> list[np.ndarray]:
    """The outputs for each draw. Values and results have a leading axis of draws."""
    nodes = [as_node(output) for output in outputs]
    order = topological(nodes)
    draws = max((len(value) for value in values.values()), default=1)
    most = BLOCK_NUMBERS // max(draws, 1)
    widest = max([node.size for node in order], default=0)
    is_tiny = widest * draws * len(order) < _NUMBERS_KEPT
    if widest > most:
        widest = max([node.size for node in order if not _is_view(node)], default=0)
    block = max(1, BLOCK_NUMBERS // widest) if widest else draws
    with np.errstate(all="ignore"):
        if draws <= block:
            found = _run(order, nodes, values, {} if is_tiny else _last_uses(order, nodes))
            return [x if len(x) == draws else np.repeat(x, draws, 0) for x in found]
        results = [np.empty((draws, *node.shape)) for node in nodes]
        used = [node for node in order if node.op == "symbol"]
        last_uses = _last_uses(order, nodes)
        for start in range(0, draws, block):
            part = {node: values[node][start : start + block] for node in used}
            for result, piece in zip(results, _run(order, nodes, part, last_uses), strict=True):
                result[start : start + block] = piece
        return results


def _is_view(node: Node) -> bool:
    """Whether the node needs no memory of its own."""
    if node.op == "take":
        return _as_slice(node.value) is not None
    return node.op in ("constant", "symbol", "reshape")


def _last_uses(order: list[Node], outputs: Sequence[Node]) -> dict[Node, list[Node]]:
    """For some nodes, the arguments that nothing needs after them."""
    last_user = {arg: node for node in order for arg in node.args if arg.op != "constant"}
    for output in outputs:
        last_user.pop(output, None)
    last_uses: dict[Node, list[Node]] = {}
    for arg, node in last_user.items():
        last_uses.setdefault(node, []).append(arg)
    return last_uses


def _run(
    order: list[Node],
    outputs: Sequence[Node],
    given: Mapping[Node, np.ndarray],
    last_uses: Mapping[Node, list[Node]],
) -> list[np.ndarray]:
    """Every value here has a leading axis of draws, which is 1 if all draws agree."""
    values: dict[Node, Any] = {}
    for node in order:
        op = node.op
        if op == "constant":
            values[node] = node.value[None]
            continue
        args = [values[arg] for arg in node.args]
        if (primitive := PRIMITIVES.get(op)) is None:
            values[node] = given[node] if op == "symbol" else _MEANINGS[op](node, *args)
        elif rank := len(node.shape):
            values[node] = primitive.meaning(*[_align(x, rank + 1) for x in args])
        else:
            values[node] = primitive.meaning(*args)
        for arg in last_uses.get(node, ()):
            del values[arg]
    return [values[output] for output in outputs]


def _align(x: np.ndarray, rank: int) -> np.ndarray:
    if x.ndim == rank:
        return x
    return x.reshape(x.shape[:1] + (1,) * (rank - x.ndim) + x.shape[1:])


def _as_slice(positions: np.ndarray) -> slice | None:
    """The positions as a slice, if they rise evenly. Slices copy nothing, or copy faster."""
    if positions.size == 1:
        return slice(positions.item(), positions.item() + 1)
    flat = positions.ravel()
    first, last = int(flat[0]), int(flat[-1])
    step = int(flat[1]) - first
    if step < 1 or last - first != step * (len(flat) - 1):
        return None
    if len(flat) > 3 and (flat[1:] - flat[:-1] != step).any():
        return None
    return slice(first, last + 1, step)


def _take(node: Node, x: np.ndarray) -> np.ndarray:
    table = x.reshape(len(x), -1)
    if (span := _as_slice(node.value)) is None:
        return table.take(node.value, axis=1)
    return table[:, span].reshape(len(x), *node.shape)


def _scatter(node: Node, *pieces: np.ndarray) -> np.ndarray:
    draws = max(map(len, pieces))
    result = np.zeros((draws, node.size))
    for piece, positions in zip(pieces, node.value, strict=True):
        if (span := _as_slice(positions)) is not None:
            result[:, span] += piece.reshape(len(piece), -1)
            continue
        places = np.arange(0, result.size, node.size)[:, None] + positions.ravel()
        values = np.broadcast_to(piece.reshape(len(piece), -1), places.shape)
        np.add.at(result.ravel(), places.ravel(), values.ravel())
    return result.reshape(draws, *node.shape)


def _matmul(node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    a, b = (x.mT if flip else x for x, flip in zip((a, b), node.value, strict=True))
    if len(a) == 1 and b.shape[2] == 1:  # one large product in place of one per draw
        return (b[:, :, 0] @ a[0].T)[:, :, None]
    return a @ b


def _scan(node: Node, *args: np.ndarray) -> list[np.ndarray]:
    loop = node.value
    count, draws = len(loop.states), max(map(len, args), default=1)
    states, operands = args[:count], args[count:]
    if loop.is_running_sum:
        start = _align(states[0], 1 + loop.states[0].ndim)[:, None]
        return [start + np.cumsum(operands[0], 1)] * len(loop.outputs)
    results = [*loop.updates, *loop.outputs]
    order = topological(results)
    stacked = [np.empty((draws, loop.steps, *output.shape)) for output in loop.outputs]
    for step in reversed(range(loop.steps)) if loop.reverse else range(loop.steps):
        now = [
            x[:, step] if stepped else x for x, stepped in zip(operands, loop.stepped, strict=True)
        ]
        given = dict(zip([*loop.states, *loop.operands], [*states, *now], strict=True))
        found = _run(order, results, given, {})
        states = tuple(found[:count])
        for target, output in zip(stacked, found[count:], strict=True):
            target[:, step] = output
    return stacked


_MEANINGS: dict[str, Callable[..., Any]] = {
    "take": _take,
    "reshape": lambda node, x: x.reshape(len(x), *node.shape),
    "sum": lambda node, x: x.sum(tuple(axis + 1 for axis in node.value)),
    "scatter": _scatter,
    "matmul": _matmul,
    "cholesky": lambda node, a: factor_arrays(a),
    "solve": lambda node, factor, b: solve_arrays(factor, b, node.value),
    "external": called,
    "by_row": computed,
    "scan": _scan,
    "output": lambda node, stacked: stacked[node.value],
}
