"""Array expressions: built with NumPy's own syntax, evaluated, simplified and differentiated."""

# isort: off
from posteriori.graph.node import Condition, Node, Operand, OperandLike, Shape, Tensor
from posteriori.graph.node import as_node, constant, is_symbolic, symbol
from posteriori.graph.evaluation import evaluate, evaluate_draws
from posteriori.graph.gradient import value_and_gradient
from posteriori.graph.loops import scan
from posteriori.graph.lowering import lower
from posteriori.graph.matrices import cholesky, solve_triangular
from posteriori.graph.traverse import substitute, symbols_in, topological

__all__ = [
    "Condition",
    "Node",
    "Operand",
    "OperandLike",
    "Shape",
    "Tensor",
    "as_node",
    "cholesky",
    "constant",
    "evaluate",
    "evaluate_draws",
    "is_symbolic",
    "lower",
    "scan",
    "solve_triangular",
    "substitute",
    "symbol",
    "symbols_in",
    "topological",
    "value_and_gradient",
]
