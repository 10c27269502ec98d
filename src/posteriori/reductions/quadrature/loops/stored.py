"""Routines that hold no data and no address, so that their machine code can be stored by name."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import numpy as np

from posteriori.arrays import IntArray
from posteriori.codegen.instructions import can_be_inlined
from posteriori.codegen.jit import stored_by_name
from posteriori.codegen.lanes import LANES
from posteriori.codegen.routines import vector_routine
from posteriori.graph import Node, symbol, topological
from posteriori.graph.gradient import scalar_gradient
from posteriori.graph.primitives import PRIMITIVES

# Each primitive that is called, and its place in a table of addresses
CALLED = {op: place for place, op in enumerate(PRIMITIVES) if not can_be_inlined(op)}
_ADDRESSES: dict[str, int] = {}


def stored(name: str, write: Callable[[], str]) -> int:
    """The address of the routine. The name must tell it from all others of this package."""
    if name not in _ADDRESSES:
        _ADDRESSES[name] = stored_by_name(name, write, Path(__file__).parents[1])
    return _ADDRESSES[name]


def function_table(expressions: Iterable[Node]) -> IntArray:
    """The addresses of what some expressions and their derivatives call."""
    table = np.zeros(len(PRIMITIVES), np.int64)
    for op in {node.op for node in topological(expressions)}.intersection(CALLED):
        for needed in _with_derivatives(op):
            table[CALLED[needed]] = vector_routine(needed, LANES, len(PRIMITIVES[needed].rules))
    return table


@cache
def _with_derivatives(op: str) -> set[str]:
    """What the primitive and its first two derivatives call."""
    args = tuple(symbol("argument") for _ in PRIMITIVES[op].rules)
    gradient = scalar_gradient(Node(op, args, ()), args)
    hessian = [second for slope in gradient for second in scalar_gradient(slope, args)]
    return {op, *(node.op for node in topological([*gradient, *hessian]))}.intersection(CALLED)
