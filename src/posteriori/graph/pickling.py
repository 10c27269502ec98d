"""Pickling objects that hold deep graphs.

`pickle` recurses into a node's arguments, so a chain of a few hundred operations would pass the
recursion limit. It does not recurse into an object that it has already written. An object that
puts `nodes_within(self)` first in its pickled state is therefore safe at any depth.
"""

import gc
from collections.abc import Iterator
from types import FunctionType, ModuleType

from posteriori.graph.node import Node

# These are pickled by name, and lead on to the whole interpreter.
_NOT_SEARCHED = (type, ModuleType, FunctionType)


def nodes_within(holder: object) -> list[Node]:
    """Every node that can be reached from an object, each after all the nodes that it holds."""
    nodes: list[Node] = []
    seen = {id(holder)}
    path: list[tuple[object, Iterator[object]]] = [(holder, iter(gc.get_referents(holder)))]
    while path:
        current, parts = path[-1]
        for part in parts:
            if id(part) not in seen and not isinstance(part, _NOT_SEARCHED):
                seen.add(id(part))
                path.append((part, iter(gc.get_referents(part))))
                break
        else:
            path.pop()
            if type(current) is Node:
                nodes.append(current)
    return nodes
