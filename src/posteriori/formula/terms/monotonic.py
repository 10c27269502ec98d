"""Monotonic predictors, mo(x), as in Bürkner and Charpentier (2020).

With D steps between its levels, a row at rank r has the value D (ζ₁ + ... + ζᵣ), where the simplex
ζ has each step's share of the whole change. The coefficient is then the mean step. The design
matrix holds the ranks, which are the values at equal shares.

Each design column has a simplex of its own, as in brms. Calls with an `id=` share one, and the
slopes of groups share that of the same column among the population-level terms.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from posteriori.distributions import Dirichlet
from posteriori.errors import ModelError
from posteriori.formula.design.columns import DesignColumn, Piece
from posteriori.formula.design.memory import settled_levels
from posteriori.formula.design.variables import read_variable
from posteriori.formula.notation.functions import MONOTONIC, arguments
from posteriori.formula.notation.syntax import Tree
from posteriori.formula.parameters import Parameter, Response
from posteriori.formula.terms.context import Context
from posteriori.graph import Node, Operand, as_node
from posteriori.graph.labels import with_labels
from posteriori.graph.structure import take
from posteriori.model import Labels
from posteriori.notes import Topic


def simplex_parameters(columns: Sequence[DesignColumn], response: Response) -> list[Parameter]:
    """The simplexes of some design columns, each once."""
    found = (simplex for column in columns for _, simplex in _simplexes(column, response))
    return list({simplex.name: simplex for simplex in found}.values())


def monotonic_values(
    columns: Sequence[DesignColumn], context: Context
) -> dict[int, dict[Tree, Operand]]:
    """For the place of each column that has any, the values of its calls of mo() in the rows."""
    found: dict[int, dict[Tree, Operand]] = {}
    for place, column in enumerate(columns):
        for call, simplex in _simplexes(column, context.response):
            steps = len(settled_levels(context.rows.memory, call)) - 1
            shares = with_labels(_shares(call, simplex, context), [None])
            if steps > 1:
                at_levels = as_node(steps * np.tri(steps + 1, steps, -1) @ shares)
                ranks = read_variable(call, context.rows)[1][:, 0].astype(int)
                found.setdefault(place, {})[call] = take(at_levels, ranks)
    return found


def _simplexes(column: DesignColumn, response: Response) -> Iterator[tuple[Tree, Parameter]]:
    """Each call of mo() in a column, with its simplex. A second call has `simplex2`."""
    pieces = (piece for piece in column if piece.variable.tree.is_call(MONOTONIC))
    for number, piece in enumerate(pieces, start=1):
        call = piece.variable.tree
        if "id" in arguments(call):
            yield call, Parameter("other", response, ((Piece(piece.variable),),), symbol="simplex")
        else:
            symbol = f"simplex{number if number > 1 else ''}"
            yield call, Parameter("other", response, (column,), symbol=symbol)


def _shares(call: Tree, simplex: Parameter, context: Context) -> Node:
    """The simplex, which is declared when it is first needed."""
    priors, name = context.priors, simplex.name
    if name in priors.builder.named:
        return priors.builder.named[name]
    _require_own_id(call, context)
    levels = settled_levels(context.rows.memory, call)
    steps = np.array([f"{low} to {high}" for low, high in pairwise(levels)], object)
    if len(steps) == 1:  # which is the whole change
        return priors.builder.record(name, np.ones(1))
    prior = priors.find(simplex)
    if prior is None:
        prior = Dirichlet(np.ones(len(steps)))
    if not isinstance(prior, Dirichlet) or prior.concentration.shape != steps.shape:
        raise ModelError(
            f"{name!r} has the shares of {len(steps)} steps, so it needs a prior such as "
            f"Dirichlet({[1] * len(steps)})."
        )
    priors.shown[name] = prior
    sentence = (
        f"The coefficient of {call.text} is its mean step, and the whole change from "
        f"{levels[0]!r} to {levels[-1]!r} is {len(steps)} times that."
    )
    if sentence not in priors.builder.notes:
        context.note(sentence, Topic.ESTIMATES)
    shares = priors.declare_hidden(name, prior)
    return priors.builder.record(name, with_labels(shares, [Labels("steps", steps)]))


def _require_own_id(call: Tree, context: Context) -> None:
    own = arguments(call).get("id")
    others = (tree for tree in context.rows.variables if tree.is_call(MONOTONIC) and tree != call)
    for other in others:
        if own is not None and arguments(other).get("id") == own:
            raise ModelError(
                f"{call.text} and {other.text} have one id. A simplex that is shared between "
                "different variables is not supported."
            )
