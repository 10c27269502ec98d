"""How much arithmetic a node stands for, as far as is known before it is compiled."""

from posteriori.graph.node import Node
from posteriori.graph.traverse import topological


def numbers_in(node: Node) -> int:
    """How many numbers it computes."""
    if node.op == "scan":
        return node.value.steps * len(topological([*node.value.updates, *node.value.outputs]))
    return 0 if node.op in ("constant", "reshape", "symbol") else node.size


def multiplications_in(node: Node) -> int:
    """Those of a product, a factorisation or a solve, at most; 0 for any other operation."""
    if node.op in ("matmul", "cholesky", "solve"):
        return node.size * node.args[0].size // len(node)
    return 0
