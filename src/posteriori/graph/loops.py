"""`scan`: a recurrence, traced once however many steps it runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from posteriori.errors import ModelError
from posteriori.graph.evaluation import evaluate
from posteriori.graph.hoisting import hoisted
from posteriori.graph.indexing import at
from posteriori.graph.node import Node, as_node, require_small, symbol
from posteriori.graph.structure import broadcast_to
from posteriori.graph.traverse import dependents, substitute, symbols_in, topological


@dataclass(frozen=True, eq=False)
class Loop:
    """The body of a scan node, whose arguments are the first states and then the operands.

    `updates` (the next states) and `outputs` depend only on the symbols `states` and `operands`.
    An operand that is `stepped` has a leading axis of `steps` values, one for each step.
    """

    states: Sequence[Node]
    operands: Sequence[Node]
    stepped: Sequence[bool]
    updates: Sequence[Node]
    outputs: Sequence[Node]
    steps: int
    reverse: bool = False

    @property
    def is_running_sum(self) -> bool:
        """Whether each step only adds its operand to the state, and puts out that total."""
        if len(self.states) != 1 or list(self.stepped) != [True] or self.reverse:
            return False
        (state,), (term,), (update,) = self.states, self.operands, self.updates
        is_sum = update.op == "add" and set(update.args) == {state, term}
        return is_sum and state.shape == term.shape and all(x is update for x in self.outputs)


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], start: Any, sequence: Any = None, *, steps: int = 0
) -> tuple[Any, Any]:
    """Run `state, output = step(state, x)` for each row x of `sequence`, from `start`.

    Returns the last state and the outputs stacked along a new first axis. The state, the sequence
    and the output may each be a tuple of arrays; the output may be None. Without a sequence, give
    the number of `steps`, and x is None. The step can use any unknown of the model.
    """
    starts, sequences = _leaves(start), _leaves(sequence)
    lengths = {len(node) if node.shape else None for node in sequences} | ({steps} - {0})
    if len(lengths) != 1 or not (length := lengths.pop()):
        raise ModelError(
            "po.scan needs sequences of one length, at least 1, or steps=; it got shapes "
            f"{[node.shape for node in sequences]} and steps={steps}."
        )
    states = [symbol("state", node.shape, node.labels) for node in starts]
    rows = [symbol("row", node.shape[1:]) for node in sequences]
    returned = step(_like(start, iter(states)), _like(sequence, iter(rows)))
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise ModelError(
            "The step of po.scan must return two things: the next state and an output."
        )
    updates, outputs = _next_states(_leaves(returned[0]), states), _leaves(returned[1])

    results = [*updates, *outputs]
    for node in results:
        require_small((length, *node.shape), *(x.shape for x in sequences))
    outer = frontier(results, [*states, *rows])
    inner = [symbol("operand", node.shape) for node in outer]
    results = substitute(results, dict(zip(outer, inner, strict=True)))
    stepped = [True] * len(rows) + [False] * len(inner)
    loop = Loop(states, [*rows, *inner], stepped, results[: len(states)], results, length)
    stacked: list[Any] = outputs_of(loop, [*starts, *sequences, *outer])
    if not symbols_in(stacked):
        stacked = evaluate(stacked, {})
    last = (at(node, -1) for node in stacked[: len(states)])
    return _like(start, last), _like(returned[1], iter(stacked[len(states) :]))


def outputs_of(loop: Loop, args: Sequence[Node]) -> list[Node]:
    """A node for each of the loop's outputs, stacked over the steps."""
    node = Node("scan", tuple(args), (), loop)
    return [
        Node("output", (node,), (loop.steps, *output.shape), position)
        for position, output in enumerate(loop.outputs)
    ]


def frontier(results: Sequence[Node], sources: Sequence[Node]) -> list[Node]:
    """The largest subexpressions of `results` that do not depend on the sources."""
    order = topological(results)
    inside = dependents(order, sources)
    used = [*results, *(arg for node in order if node in inside for arg in node.args)]
    outside = (node for node in used if node not in inside)
    return list(dict.fromkeys(node for node in outside if node.op != "constant" or node.shape))


def recurrence(
    starts: Sequence[Node],
    states: Sequence[Node],
    updates: Sequence[Node],
    reverse: bool = False,
    adjoint: bool = False,
) -> list[Node]:
    """The values that scalar states hold before each step.

    Here `states` are symbols with one element per step, and `updates` are elementwise in them.
    Whatever does not depend on a state stays outside the loop, where it can be vectorised.
    """
    updates = hoisted(updates, states, adjoint)
    outer = frontier(updates, states)
    scalars = [symbol("state") for _ in states]
    operands = [symbol("operand") for _ in outer]
    body = substitute(updates, dict(zip([*states, *outer], scalars + operands, strict=True)))
    stepped = [bool(operand.shape) for operand in outer]
    loop = Loop(scalars, operands, stepped, body, scalars, states[0].size, reverse)
    return outputs_of(loop, [*starts, *outer])


def _next_states(updates: list[Node], states: list[Node]) -> list[Node]:
    fits = len(updates) == len(states) and all(
        update.shape in (state.shape, ()) for update, state in zip(updates, states, strict=True)
    )
    if not fits:
        raise ModelError(
            f"The step of po.scan turns a state of shapes {[node.shape for node in states]} into "
            f"one of shapes {[node.shape for node in updates]}. Give `start` the latter shapes."
        )
    return [broadcast_to(new, old.shape) for new, old in zip(updates, states, strict=True)]


def _leaves(tree: object) -> list[Node]:
    if isinstance(tree, tuple):
        return [leaf for branch in tree for leaf in _leaves(branch)]
    return [] if tree is None else [as_node(tree)]


def _like(tree: object, leaves: Iterator[Any]) -> Any:
    if isinstance(tree, tuple):
        return tuple([_like(branch, leaves) for branch in tree])
    return None if tree is None else next(leaves)
