"""Some elements of a long expression for all draws, without computing the others.

Values here are shaped (element, draw): a row's draws lie together, a group's effect is one copy,
and a design matrix meets all draws of its coefficients in one product.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from posteriori.diagnostics.loops import FUNCTIONS, elementwise
from posteriori.graph import Node, evaluate_draws, topological
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.special import logsumexp
from posteriori.posterior.marginals.streaming import require_room

# A step with no more numbers than this is computed once; so is the transposed copy of an unknown.
_SMALL, _WORTH_A_COPY = 1 << 18, 1 << 24


class Elements:
    """The `outputs` at chosen flat positions. `values` hold each symbol's draws, draws first."""

    def __init__(self, outputs: Sequence[Node], values: Mapping[Node, Any], count: int) -> None:
        self.outputs, self.count = outputs, count
        self.steps, whole = _divided(outputs, count)
        # Others may hold views of these, so each of their readers gets a copy.
        self.viewed = {*outputs, *(x.args[0] for x in self.steps if x.op in ("take", "reshape"))}
        self.sources = {node: _sources(node) for node in self.steps if node.op == "scatter"}
        varying = [node for node in whole if node.op != "constant"]
        require_room(count, sum(node.size for node in varying if node.op != "symbol"))
        self.whole = {node: node.value.reshape(-1, 1) for node in whole if node.op == "constant"}
        for node, draws in zip(varying, evaluate_draws(varying, values), strict=True):
            turned = np.asarray(draws, dtype=float).reshape(len(draws), node.size).T
            self.whole[node] = turned.copy() if turned.size <= _WORTH_A_COPY else turned
        for each in self.whole.values():
            each.flags.writeable = False  # no step may take it for a spare

    def __call__(self, positions: Sequence[np.ndarray]) -> list[np.ndarray]:
        """For each output, its values shaped as its positions, and then an axis of draws or 1."""
        asked: dict[Node, list[np.ndarray]] = {}
        for node, places in zip(self.outputs, positions, strict=True):
            asked.setdefault(node, []).append(places)
        plans, alike = {}, set()
        for node in reversed(self.steps):
            first, *others = asked[node]
            if not others or (
                node not in self.viewed and all(np.array_equal(first, x) for x in others)
            ):
                own = first.ravel()
                alike.add(node)
            else:
                own = np.unique(np.hstack([x.ravel() for x in asked[node]]))
            needs, combine = self._plan(node, own)
            plans[node] = own, needs, combine
            for arg, places in zip(self.steps[node], needs, strict=True):
                asked.setdefault(arg, []).append(places)
        found: dict[Node, np.ndarray] = {}
        uses = {node: len(each) for node, each in asked.items()}

        def fetch(node: Node, places: np.ndarray) -> np.ndarray:
            if node in self.whole:
                whole = self.whole[node]
                return whole if len(whole) == 1 and places.shape == (1,) else whole[places]
            uses[node] -= 1
            values = found[node] if uses[node] else found.pop(node)
            if node in alike:
                return values.reshape(*places.shape, values.shape[-1])
            if uses[node] and np.array_equal(plans[node][0], places.ravel()):
                shared = values.reshape(*places.shape, values.shape[-1])
                shared.flags.writeable = values.flags.writeable = False
                return shared
            return values[plans[node][0].searchsorted(places)]

        for node, inputs in self.steps.items():
            own, needs, combine = plans[node]
            args = list(map(fetch, inputs, needs))
            # An argument that nothing else reads takes the result, which spares memory traffic.
            spare = [
                x
                for arg, x in zip(inputs, args, strict=True)
                if arg in plans
                and not uses[arg]
                and x.flags.writeable
                and x.shape == (len(own), self.count)
            ]
            into = {"out": spare[0]} if spare and isinstance(combine, np.ufunc | partial) else {}
            values = np.asarray(combine(*args, **into), dtype=float)
            shape = (len(own), values.shape[-1])
            found[node] = values if values.shape == shape else np.broadcast_to(values, shape)
        return list(map(fetch, self.outputs, positions))

    def _plan(self, node: Node, own: np.ndarray) -> tuple[list[np.ndarray], Callable[..., Any]]:
        """The positions that are needed of each argument, and what to do with their values."""
        first = self.steps[node][0]
        if first is not node.args[0]:
            return [own[:, None] * first.shape[-1] + np.arange(first.shape[-1])], _logsumexp
        if node.op in PRIMITIVES:
            meaning = _QUICKER.get(node.op, PRIMITIVES[node.op].meaning)
            return [broadcast_from(arg.shape, node.shape, own) for arg in node.args], meaning
        if node.op in ("take", "reshape"):
            return [node.value.flat[own] if node.op == "take" else own], np.asarray
        if node.op == "sum":
            kept = [1 if k in node.value else n for k, n in enumerate(first.shape)]
            summed = [n if k in node.value else 1 for k, n in enumerate(first.shape)]
            starts = np.ravel_multi_index(np.unravel_index(own, kept), first.shape)
            offsets = np.ravel_multi_index(tuple(np.indices(summed)), first.shape).ravel()
            return [starts[:, None] + offsets], lambda x: x.sum(1)
        if node.op == "matmul":
            inner, width = node.args[1].shape
            rows, places = own, np.arange(len(own))
            if width > 1:
                rows, places = np.unique(own // width, return_inverse=True)
            picked = places * width + own % width
            in_order = np.array_equal(picked, np.arange(len(rows) * width))
            kept_whole = self.whole.get(node.args[1])

            def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
                b = b if kept_whole is None else kept_whole
                result = (a[..., 0] @ b.reshape(inner, -1)).reshape(-1, b.shape[-1])
                return result if in_order else result[picked]

            right = np.arange(inner * width if kept_whole is None else 0)
            return [rows[:, None] * inner + np.arange(inner), right], product
        sources = [source[own] for source in self.sources[node]]
        tile = (np.count_nonzero(np.array(sources) >= 0, axis=0) == 1).all()

        def scattered(*pieces: np.ndarray) -> np.ndarray:
            make = np.empty if tile else np.zeros
            result = make((len(own), max(piece.shape[-1] for piece in pieces)))
            for source, piece in zip(sources, pieces, strict=True):
                result[source >= 0] = piece if tile else result[source >= 0] + piece
            return result

        return [source[source >= 0] for source in sources], scattered


def needs_little_room(outputs: Sequence[Node], count: int) -> bool:
    """Whether `Elements` would hold no long array of draws but those of the unknowns."""
    whole = [x for x in _divided(outputs, count)[1] if x.op not in ("constant", "symbol")]
    return count * sum(node.size for node in whole) <= _WORTH_A_COPY // 2


def _divided(outputs: Sequence[Node], count: int) -> tuple[dict[Node, Any], list[Node]]:
    """The steps that each block takes in turn, with their inputs, and what is computed once."""
    wanted, steps, whole = set(outputs), [], []
    for node in reversed(topological(outputs)):
        if node not in wanted:
            continue
        if node.size * count > _SMALL and _splits(node):
            steps.append((node, inputs := _logsumexp_of(node) or node.args))
            wanted.update(inputs)
        else:
            whole.append(node)
    return dict(steps[::-1]), whole


def _logsumexp_of(node: Node) -> tuple[Node] | None:
    """x, if the node is log Σ exp(x − c) + c along x's last axis. c takes many steps to find."""
    inner = node
    for op in ("add", "log", "reshape", "sum", "exp", "subtract"):
        if inner.op != op or (op == "sum" and inner.value != (node.ndim - 1,)):
            return None
        last, inner = inner, inner.args[0]
    is_kept = node.shape == node.args[1].shape == (*inner.shape[:-1], 1)
    return (inner,) if is_kept and last.args[1] is node.args[1] else None


def _splits(node: Node) -> bool:
    if node.op == "matmul":
        return node.args[0].op == "constant" and not any(node.value)
    if node.op == "scatter":
        return all(np.bincount(places.ravel()).max() <= 1 for places in node.value)
    return node.op in PRIMITIVES or node.op in ("take", "reshape", "sum")


def _sources(scatter: Node) -> list[np.ndarray]:
    """For each piece, which does not overlap itself, a map back to its elements."""
    sources = [np.full(scatter.size, -1) for _ in scatter.args]
    for source, arg, places in zip(sources, scatter.args, scatter.value, strict=True):
        source[places.ravel()] = np.arange(places.size) % arg.size
    return sources


def broadcast_from(small: tuple[int, ...], large: tuple[int, ...], at: np.ndarray) -> np.ndarray:
    """The flat positions in a `small` array that broadcasting takes to those `at` in a `large`."""
    if small == large:
        return at
    if all(length == 1 for length in small):
        return np.zeros(1, int)
    index = np.unravel_index(at, large)[len(large) - len(small) :]
    return np.ravel_multi_index(index, small, mode="clip")


@np.errstate(over="ignore")
def _logsumexp(x: np.ndarray) -> np.ndarray:
    total = elementwise("exp", x).sum(1)
    if not 1e-280 < total.min() <= total.max() < np.inf:
        return logsumexp(x, 1)
    return elementwise("log", total, total)


def _where(condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A condition on the data picks whole rows."""
    if condition.shape != (len(a), 1) or a.shape != b.shape:
        return np.where(condition, a, b)
    result, rows = b.copy(), np.flatnonzero(condition)
    result[rows] = a[rows]
    return result


_QUICKER: dict[str, Any] = {"where": _where} | {x: partial(elementwise, x) for x in FUNCTIONS}
