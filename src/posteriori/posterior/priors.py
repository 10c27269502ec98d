"""The prior as a fit: what a model claims before it has seen an outcome."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np

from posteriori.data import Table, with_columns
from posteriori.errors import DataError, InputError, ModelError
from posteriori.formula import FormulaRecipe, JointRecipe
from posteriori.inference.fit import Fit
from posteriori.inference.pipeline import solve
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Draws, Solution
from posteriori.model import FunctionRecipe, Model, Recipe
from posteriori.model.columns import Memory, values_or_labels
from posteriori.model.model import drawn_in_turn
from posteriori.model.tracing import arguments_of
from posteriori.posterior.marginals.streaming import require_room
from posteriori.reductions.conjugacy import closed_form

# To build a formula's model without its outcome, the column is made up. Each family accepts one of
# these pairs, and a prior that differs between the two takes its scale from the outcome.
_MADE_UP_OUTCOMES = (
    ([0, 1], [0, 0, 1]),
    ([1, 2], [1, 9, 70]),
    ([0.2, 0.6], [0.1, 0.2, 0.9]),
)
# Names in a message.
_MOST_LISTED = 8


def prior_fit(recipe: Recipe, table: Table, settings: Settings) -> Fit:
    """The prior, as a fit that has seen no outcome."""
    if isinstance(recipe, FunctionRecipe):
        model, table = _of_function(recipe, table)
    elif isinstance(recipe, FormulaRecipe):
        model, table = _of_formula(recipe, table)
    else:
        raise ModelError("po.prior needs a formula or a model function.")
    for unknown in model.unknowns:
        if not unknown.prior.proper:
            raise ModelError(
                f"The prior of {unknown.name.lstrip('_')!r}, {unknown.prior!r}, is improper, so it "
                "has no draws. Use a proper one, such as a wide Normal."
            )
    solution = _solution(replace(model, observations=()), settings)
    # The rows stay, to say what to predict, and count for nothing.
    unseen = tuple(
        replace(observation, weights=np.zeros(observation.batch_shape))
        for observation in model.observations
    )
    return Fit(replace(model, observations=unseen), table, solution, settings, is_prior=True)


def _solution(model: Model, settings: Settings) -> Solution:
    """Ancestral sampling, unless a factor or an unnormalised prior ties the unknowns together."""
    if model.factors or not all(unknown.prior.normalised for unknown in model.unknowns):
        return solve(model, settings)
    count = settings.chains * settings.draws

    @cache
    def draws() -> Draws:
        require_room(count, sum(unknown.symbol.size for unknown in model.unknowns))
        values = drawn_in_turn(model.unknowns, count, settings.generator("draws"))
        return {unknown.name: values[unknown.symbol] for unknown in model.unknowns}

    step = "Drew each unknown from its prior in turn; no outcome was used."
    grid, closed = (settings.chains, settings.draws), closed_form(model)
    return Solution("prior", grid, draws, (step,), independent=True, closed_form=closed)


def _of_function(recipe: FunctionRecipe, table: Table) -> tuple[Model, Table]:
    """The model and its table, in which an absent outcome is all missing."""
    names = arguments_of(recipe.function, table)
    if not (absent := [name for name in names if name not in table]):
        return recipe.build(table), table
    filled = with_columns(table, dict.fromkeys(absent, np.full(table.rows or (), np.nan)))
    data = {name: values_or_labels(filled, name) for name in names}
    memory = Memory(zones=filled.select(names).zones())
    try:
        recipe = FunctionRecipe.traced(recipe.function, data, memory, predicting=True)
    except InputError as error:
        raise error.followed_by(f"\nThe data lack {absent}; only outcomes may be absent.") from None
    assert recipe.settled is not None and recipe.first is not None
    outcomes = recipe.settled.outcomes
    table.select(name for name in absent if name not in outcomes)  # refuses a missing predictor
    return recipe.first.builder.finish(recipe=recipe), filled


def _of_formula(recipe: FormulaRecipe, table: Table) -> tuple[Model, Table]:
    """The model and its table, in which an absent outcome is made up."""
    name = recipe.statement.left.columns[0]
    if isinstance(recipe, JointRecipe):
        return recipe.build(table), table  # no made-up outcome would show what its defaults need
    if name in table or recipe.statement.main.holds_labels:
        return recipe.build(table), table
    refusals = []
    for pair in _MADE_UP_OUTCOMES:
        columns = [np.resize(outcomes, table.rows or 1) for outcomes in pair]
        tables = [with_columns(table, {name: column}) for column in columns]
        try:
            first, second = map(recipe.build, tables)
        except DataError as error:
            refusals.append(error)
            continue
        scaled = [
            parameter
            for parameter, prior in first.priors.items()
            if repr(prior) != repr(second.priors[parameter])
        ]
        if scaled:
            raise DataError(
                f"The default priors of {', '.join(scaled[:_MOST_LISTED])} take their scale from "
                f"{name!r}, which the data lack. Add that column, or state those priors."
            )
        assert isinstance(first.recipe, FormulaRecipe)
        # The real outcome may hold labels.
        return replace(first, recipe=first.recipe.without_kind_of(name)), tables[0]
    raise refusals[0]
