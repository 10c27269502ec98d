"""From the traced slopes of a system to `Equations` in scalars, and the inputs that they need."""

from collections.abc import Sequence

from posteriori.errors import ModelError
from posteriori.graph import Node, substitute, symbol, topological
from posteriori.graph.loops import frontier
from posteriori.graph.lowering import in_scalars
from posteriori.graph.primitives import PRIMITIVES
from posteriori.graph.structure import positions_of, reshape, take, total
from posteriori.graph.traverse import deduplicate, dependents, rebuild
from posteriori.odes.equations import Equations

MOST_STATES = 200  # the implicit method inverts a dense matrix of this order at each step
# The operations of the slopes, times the unknown inputs. Each is compiled for every stage.
_MOST_WORK = 100_000

_CHEAP = ("add", "subtract", "multiply", "negative")  # enough to repeat at every stage

_BY_ROW = (
    "Where the derivative of po.ode has a value for each row, as with m.rate[subject], it must "
    "work on single states: unpack them, as in `gut, blood = state`, and return a tuple of slopes."
)


def read_equations(
    time: Node, states: Sequence[Node], slopes: Sequence[Node], rows: int
) -> tuple[Equations, list[Node]]:
    """The equations, and the expression of each parameter: one number, or one for each row."""
    sources = [time, *states]
    one_row = _OneRow(dependents(topological(slopes), sources), rows)
    slopes = [one_row.of(slope) if slope.shape else slope for slope in slopes]
    arrays = frontier(slopes, sources)
    # Inside the equations, a symbol stands for each number that comes from outside.
    outside = {array: symbol("operand", array.shape) for array in arrays}
    cells = {node: [symbol("number") for _ in range(node.size)] for node in outside.values()}
    cells |= {node: [symbol("number") for _ in range(node.size)] for node in states}
    scalars = in_scalars(substitute(slopes, outside), cells | {time: [time]})
    meanings = {
        cell: one_row.number(array, place)
        for array, node in outside.items()
        for place, cell in enumerate(cells[node])
    }
    scalars, parameters = _with_few_parameters(scalars, meanings)
    state_cells = tuple(cell for state in states for cell in cells[state])
    equations = Equations(time, state_cells, tuple(parameters.values()), tuple(scalars))
    _require_solvable(equations, sum(node.op != "constant" for node in parameters))
    return equations, list(parameters)


class _OneRow:
    """Turns an expression with a first axis of rows into that of any one row."""

    def __init__(self, varying: set[Node], rows: int) -> None:
        self.varying, self.rows = varying, rows
        self.known: dict[Node, Node] = {}
        self.columns: dict[Node, Node] = {}  # what each new symbol stands for

    def of(self, node: Node) -> Node:
        if node not in self.known:
            self.known[node] = self._of(node)
        return self.known[node]

    def _of(self, node: Node) -> Node:
        if len(node) == 1 and self.rows > 1:
            return reshape(node, node.shape[1:])
        if len(node) != self.rows:
            raise ModelError(
                f"The derivative of po.ode has shape {node.shape} for a state that is one number. "
                "To have a state per subject, give each row its own values, as in m.rate[subject]."
            )
        if node not in self.varying:
            own = symbol("row", node.shape[1:])
            self.columns[own] = node
            return own
        if node.op in PRIMITIVES:
            return rebuild(node, [self.of(x) if x.ndim == node.ndim else x for x in node.args])
        (arg, *_) = node.args
        if node.op == "reshape" and arg.shape[:1] == (self.rows,):
            return reshape(self.of(arg), node.shape[1:])
        if node.op == "sum" and 0 not in node.value:
            return total(self.of(arg), [axis - 1 for axis in node.value])
        if node.op == "take" and (node.value == node.value[0]).all():  # the same in all rows
            return take(arg, node.value[0])
        raise ModelError(_BY_ROW)

    def number(self, node: Node, place: int) -> Node:
        """One element of an array from outside, for each row if it has rows."""
        if node in self.columns:
            whole = self.columns[node]
            return take(whole, positions_of(whole.shape).reshape(self.rows, -1)[:, place])
        if any(inner in self.columns for inner in topological([node])):
            raise ModelError(_BY_ROW)
        return take(node, place)


def _with_few_parameters(
    slopes: Sequence[Node], meanings: dict[Node, Node]
) -> tuple[list[Node], dict[Node, Node]]:
    """The slopes, and a symbol for each expression that they then need.

    Each parameter costs a set of sensitivities. So one that follows from the others, as -a and
    a + b do from a and b, is computed within the equations.
    """
    used = [node for node in topological(slopes) if node in meanings]
    expressions = deduplicate([meanings[node] for node in used])
    wanted = {x.args[0] if x.op == "negative" else x for x in expressions}
    inside: dict[Node, Node] = {}
    parameters: dict[Node, Node] = {}
    for node in topological(expressions):
        if node.op == "constant" and not node.shape:
            inside[node] = node
        elif node.op in _CHEAP and all(arg in inside for arg in node.args):
            inside[node] = rebuild(node, [inside[arg] for arg in node.args])
        elif node in wanted:
            inside[node] = parameters[node] = symbol("parameter")
    replaced = {cell: inside[x] for cell, x in zip(used, expressions, strict=True)}
    return deduplicate(substitute(slopes, replaced)), parameters


def _require_solvable(equations: Equations, unknowns: int) -> None:
    if equations.tests_for_an_instant:
        raise ModelError(
            "The derivative of po.ode tests for an instant, as in t == 5, which lasts no time and "
            "so changes nothing. Give a dose a length: np.where((t > 5) & (t < 5.01), dose / 0.01, "
            "0)."
        )
    work = (equations.operations + len(equations.states)) * (1 + unknowns)
    if work > _MOST_WORK:
        raise ModelError(
            f"The derivative of po.ode takes {equations.operations:,} operations and has "
            f"{unknowns:,} unknown numbers. Their product may be about {_MOST_WORK:,}."
        )
