"""From the text of a formula, or from what a file holds of it, to its recipe."""

import copy
from collections.abc import Mapping
from dataclasses import replace

from posteriori.errors import DataError, ModelError
from posteriori.formula.joint.members import is_joint, members_of
from posteriori.formula.joint.recipe import JointRecipe
from posteriori.formula.joint.residuals import are_correlated
from posteriori.formula.joint.splitting import split
from posteriori.formula.migration import FIRST_NOTATION, NOTATION, VERSION, migrated
from posteriori.formula.notation.syntax import parse
from posteriori.formula.outcomes.families import FAMILY_OPTIONS
from posteriori.formula.recipe import FormulaRecipe
from posteriori.formula.statement import statement_of


def formula_recipe(text: str, **options: object) -> FormulaRecipe:
    """The recipe of a formula, with `family`, `link`, `priors` and the options of columns."""
    written, options = split(parse(text), options)
    if is_joint(written):
        members = members_of(text, written, options)
        return JointRecipe.of(members, are_correlated(members, options.get("rescor")))
    if options.pop("rescor", None):
        raise ModelError("rescor=True needs several outcomes, as in mvbind(y1, y2) ~ x.")
    own = {name: _single(name, value) for name, value in options.items()} | written[0].options
    return FormulaRecipe(statement_of(text, written[0].formulas, own))


def recipe_from_json(value: object) -> FormulaRecipe:
    """The recipe that `to_json` of this or an earlier release described. No code is run."""
    match value:
        case {
            "version": int(version),
            "formula": str(text),
            "options": dict(options),
            "memory": dict(memory),
            **others,
        }:
            notation = others.get("notation", NOTATION)
        case _:
            raise DataError("This is not a saved formula. Save the fit again.")
    if not 1 <= version <= VERSION or notation not in (FIRST_NOTATION, NOTATION):
        raise DataError(
            "The formula was saved by a newer version of posteriori. Upgrade to load it."
        )
    memory = copy.deepcopy(memory)
    if version == VERSION and notation == NOTATION:
        return _with_memory(formula_recipe(text, **options), memory)
    today = migrated(version, notation, text, options, memory)
    return FormulaRecipe(today.statement, today.memory, notation=today.notation)


def _with_memory(recipe: FormulaRecipe, memory: Mapping[str, object]) -> FormulaRecipe:
    if not isinstance(recipe, JointRecipe):
        return replace(recipe, memory=memory)
    members = []
    for member in recipe.members:
        own = memory.get(member.name)
        if not isinstance(own, dict):
            raise DataError("This is not a saved formula. Save the fit again.")
        members.append(member._replace(recipe=replace(member.recipe, memory=own)))
    return JointRecipe.of(members, recipe.is_correlated)


def _single(option: str, value: object) -> object:
    """An option such as `family=` for one outcome, which may come as a list of one."""
    if option not in FAMILY_OPTIONS or not isinstance(value, list | tuple):
        return value
    if len(value) != 1:
        raise ModelError(f"{option}= has {len(value)} values, but the formula has one outcome.")
    return value[0]
