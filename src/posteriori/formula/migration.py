"""Saved formulas of earlier releases, rewritten at load so that today's code gives their model.

| saved as | differs from today in |
|---|---|
| version 1 | the notation of 0.1.0, and all of the next row |
| version 2 | true and false were always 1 and 0; a term's prior was matched by the text of names |
| | all times were in UTC; the prior of the length of gp() was cut to the range of its basis |
| | the default prior of df was Gamma(2, rate=0.1) |

Each rewritten tree keeps its text, and so its parameters keep their names. Text cannot hold such a
tree, so a formula of the first notation is saved again as it was typed, and marked as such.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from posteriori.data.zones import UTC
from posteriori.distributions import Gamma
from posteriori.formula.design.memory import (
    COLUMNS_KEY,
    CUT_LENGTHS_KEY,
    DOT_KEY,
    is_logical_key,
    settle_zones,
    settled_names,
)
from posteriori.formula.notation.algebra import BARS, ONE, ZERO, Algebra, Term, TermSet
from posteriori.formula.notation.dialects import is_proportion
from posteriori.formula.notation.functions import EXACT_TEXT, NOT_ZERO, arguments
from posteriori.formula.notation.syntax import Tree, parse
from posteriori.formula.outcomes.choice import chosen_family
from posteriori.formula.outline import Outline
from posteriori.formula.parameters import CLASSES, Parameter, Response
from posteriori.formula.priors.matching import StatedPriors
from posteriori.formula.priors.text import Prior
from posteriori.formula.statement import Statement, statement_of

VERSION = 3
FIRST_NOTATION = 1
NOTATION = 2
# How version 2 marked, in the memory, a formula of the first notation
_MARK_OF_FIRST_NOTATION = "read as by 0.1.0"


class Migrated(NamedTuple):
    """A saved formula in today's terms, and the `notation` that its text is in."""

    statement: Statement
    memory: dict[str, object]
    notation: int


def migrated(
    version: int,
    notation: int,
    text: str,
    options: Mapping[str, object],
    memory: Mapping[str, object],
) -> Migrated:
    """The statement and the memory that mean today what these meant when they were saved."""
    memory = dict(memory)
    if memory.pop(_MARK_OF_FIRST_NOTATION, False) or version == 1:
        notation = FIRST_NOTATION
    if notation == FIRST_NOTATION:
        statement = _from_first_notation(text, options, settled_names(memory, DOT_KEY))
    else:
        statement = statement_of(text, parse(text), options)
    if version < VERSION and memory:
        memory |= _all_as_numbers(statement, memory)
        memory[CUT_LENGTHS_KEY] = True
        settle_zones(memory, dict.fromkeys(settled_names(memory, COLUMNS_KEY), UTC))
        statement = replace(statement, priors=_with_the_same_reach(statement, memory))
        if statement.family == "student_t" and "df" not in statement.rights:
            statement = replace(statement, priors={"df": Gamma(2, rate=0.1), **statement.priors})
    return Migrated(statement, memory, notation)


def _from_first_notation(text: str, options: Mapping[str, object], dot: Sequence[str]) -> Statement:
    family = chosen_family(options).name
    algebra = _FirstAlgebra(dot)
    formulas = []
    for formula in map(_with_first_tests, parse(text)):
        left, right = formula.args
        if left.kind == "|" or is_proportion(left, family):  # a plain "or", or a plain division
            left = Tree("call", "I", (left,), left.bare.text)
        formulas.append(replace(formula, args=(left, algebra.written_out(right))))
    statement = statement_of(text, formulas, options)
    outcome = statement.main
    expressions = {name: _with_first_tests(tree) for name, tree in outcome.expressions.items()}
    return replace(statement, main=replace(outcome, expressions=expressions))


def _with_first_tests(tree: Tree) -> Tree:
    """In 0.1.0, ifelse() took an undefined test as true, and the text "1" was not "1.0"."""
    tree = replace(tree, args=tuple(map(_with_first_tests, tree.args)))
    if tree.is_call("ifelse"):
        test, yes, no = arguments(tree).values()
        return replace(tree, args=(Tree(NOT_ZERO, None, (test,), test.text), yes, no))
    if tree.kind in ("==", "!="):
        return replace(tree, value=EXACT_TEXT)
    return tree


class _FirstAlgebra(Algebra):
    """In 0.1.0, a -1 stayed within its parentheses, and a test could take in a sum."""

    def summands(self, tree: Tree) -> Iterator[Tree]:
        return iter(tree.args if tree.kind == "+" else (tree,))

    def check_removal(
        self, part: Tree, removed: TermSet, terms: TermSet, inner_sum: Tree | None
    ) -> None:
        """What was fitted needs no check."""

    def refuse_test_of_sum(self, tree: Tree) -> None:
        """What was fitted needs no check."""

    def written_out(self, right: Tree) -> Tree:
        """A right side as `0 + 1 + (a) + (a):(b)`, which both notations read alike."""
        products = map(self._product, self.with_intercept(right))
        return Tree("+", None, (ZERO, *products), right.text)

    def _product(self, term: Term) -> Tree:
        variables = [Tree("()", None, (self._variable(tree),), tree.text) for tree in term]
        return reduce(lambda a, b: Tree(":", None, (a, b)), variables) if variables else ONE

    def _variable(self, tree: Tree) -> Tree:
        if tree.kind not in BARS:
            return tree
        effects, grouping = tree.args
        groupings = Tree("+", None, tuple(map(self._product, self.expand(grouping))))
        return replace(tree, args=(self.written_out(effects), groupings))


def _all_as_numbers(statement: Statement, memory: Mapping[str, object]) -> dict[str, bool]:
    """The entries of the memory by which no variable is coded as true or false."""
    sides = statement.settled_sides(memory).values()
    return {is_logical_key(variable): False for side in sides for variable in side.variables}


def _with_the_same_reach(statement: Statement, memory: Mapping[str, object]) -> Mapping[str, Prior]:
    """The stated priors; if their keys would now cover other parameters, each by its own name."""
    if not statement.priors:
        return statement.priors
    stated = StatedPriors(statement.priors)
    parameters = Outline(statement, memory).parameters_with_priors
    then = {x.name: _keys_by_text(x, statement.priors) for x in parameters}
    now = {x.name: stated.keys_covering(x) for x in parameters}
    same_priors = all(then[name][:1] == now[name][:1] for name in then)
    all_used = {key for keys in now.values() for key in keys} == set(statement.priors)
    if same_priors and all_used:
        return statement.priors
    return {name: statement.priors[keys[0]] for name, keys in then.items() if keys}


def _keys_by_text(parameter: Parameter, priors: Mapping[str, Prior]) -> list[str]:
    """The keys that covered a parameter up to version 2, the narrowest first."""

    def squeezed(name: str) -> str:
        return name if name.endswith("]") and "(" not in name else "".join(name.split())

    is_of_category = parameter.response.category is not None
    wanted = [parameter.name, re.sub(r"\[[^\]]*\]", "", parameter.name)]
    if is_of_category:
        wanted.append(parameter._replace(response=Response()).name)
    if parameter.prior_class is not None:
        wanted.append(parameter.prior_class)
        if is_of_category:
            wanted.append(CLASSES[parameter.kind])
    respaced = {squeezed(key): key for key in priors}
    keys = (key if key in priors else respaced.get(squeezed(key)) for key in wanted)
    return [key for key in keys if key is not None]
