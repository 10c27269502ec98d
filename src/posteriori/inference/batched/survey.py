"""The first pass: a formula's labels, gaps and summaries such as mean(x), from all rows.

It keeps a few rows as pseudo-observations. Every label and each column's extremes occur among
them, so a model of them has all the unknowns, and so has a model of them and any batch.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from posteriori.data import Table
from posteriori.errors import DataError
from posteriori.formula import FormulaRecipe
from posteriori.formula.design.factors import groups
from posteriori.formula.design.gaps import Gaps, complete_rows
from posteriori.formula.design.moments import Moments, Recording, merged_tallies, replaying
from posteriori.formula.design.rows import Rows
from posteriori.formula.design.variables import holds_truths, settle_if_logical
from posteriori.formula.notation.functions import FACTORS, OF_ROWS, SUMMARIES, labelled_parts
from posteriori.formula.notation.syntax import Tree, as_typed, column
from posteriori.formula.terms.called import CalledTerm
from posteriori.formula.terms.kinds import TERMS
from posteriori.inference.batched.refusals import unbatchable

# Of one grouping. A row is kept for each, and goes into the model of every batch.
MOST_LABELS = 1_000_000
_SUMMARISING = (*SUMMARIES, "center", "scale")
_MERGEABLE = {*OF_ROWS, *_SUMMARISING, *FACTORS, "days", "cbind", "Surv"} - {"median"}
_KINDS = {"O": "text", "M": "dates", "m": "durations"}


@dataclass(frozen=True, eq=False)
class Survey:
    """What some batches hold. `pseudo_observations` is None while no row is complete."""

    gaps: Gaps
    batches: int
    notes: tuple[str, ...]
    pseudo_observations: Table | None
    kinds: dict[str, str]
    tallies: dict[str, Moments]


class Surveyor:
    """Surveys batches for one formula, and merges the surveys."""

    def __init__(self, recipe: FormulaRecipe, header: Table) -> None:
        statement = recipe.statement
        if statement.main.family.needs_all_rows:
            raise unbatchable(f"the {statement.family} family rests on all rows at once")
        if statement.main.open_ends:
            raise unbatchable("the open ends of intervals would be taken for missing values")
        memory, sides, options, used = recipe.plan(header)
        self.recipe, self.names = replace(recipe, memory=memory), used.names
        if "sampling_weights" in options:
            raise unbatchable("the scale of sampling weights rests on all of them at once")
        self.weights = options.get("weights")
        for called in (called for side in sides.values() for called in side.called(CalledTerm)):
            if not called.is_row_wise:
                raise unbatchable(f"{called.text} ties its rows together")
        group_terms = [group for side in sides.values() for group in side.groups]
        terms = [
            term
            for side in sides.values()
            for term in (*side.terms, *(term for group in side.groups for term in group.terms))
        ]
        variables = [variable for term in terms for variable in term]
        roots = [statement.left, *options.values(), *variables]
        roots += [x for side in sides.values() for x in (*side.offsets, *side.called_variables)]
        groupings = [variable for group in group_terms for variable in group.grouping]
        trees = [tree for root in (*roots, *groupings) for tree in root.walk()]
        self.summaries = list(dict.fromkeys(tree for tree in trees if tree.is_call(*_SUMMARISING)))
        self.variables = list(dict.fromkeys(variables))
        self.labelled = statement.labelled(sides, options)
        # Columns whose values are read, and not only their labels
        self.valued = list(dict.fromkeys(name for root in roots for name in _valued(root)))
        in_first_pass = [variable for key in self.labelled for variable in key]
        in_first_pass += [summary.args[0] for summary in self.summaries]
        in_first_pass += [self.weights] if self.weights else []
        as_written = [tree for right in statement.rights.values() for tree in right.walk()]
        _require_mergeable([*trees, *as_written], in_first_pass)

    def survey(self, table: Table) -> Survey:
        """The survey of one batch."""
        complete, gaps = complete_rows(table, table.rows or 0)
        if gaps.dropped == gaps.total:
            return Survey(gaps, 1, table.notes, None, {}, {})
        kinds = {k: _KINDS.get(complete.column(k).dtype.kind, "numbers") for k in self.valued}
        pool = Recording()
        rows = Rows(complete, complete.rows or 0, {}, pool)
        if self.weights is not None:
            rows.weights = rows.counts(self.weights)
        for call in self.summaries:
            rows.numbers(call)
        return Survey(gaps, 1, table.notes, self._few(complete, kinds), kinds, pool.tallies)

    def merge(self, first: Survey, later: Survey) -> Survey:
        """The survey of two runs of batches, the one after the other."""
        kinds, before = later.kinds | first.kinds, first.gaps.total
        for name, kind in later.kinds.items():
            if kind != kinds[name]:
                raise DataError(
                    f"{name!r} holds {kinds[name]} in some batches of rows, and {kind} in others. "
                    f"Correct it, or write C({as_typed(column(name))}) if these are all labels."
                )
        few = first.pseudo_observations
        if later.pseudo_observations is not None:
            more = later.pseudo_observations.numbered_from(before)
            few = more if few is None else self._few(few.followed_by(more), kinds)
        return Survey(
            first.gaps.followed_by(later.gaps),
            first.batches + later.batches,
            tuple(dict.fromkeys(first.notes + later.notes)),
            few,
            kinds,
            merged_tallies(first.tallies, later.tallies),
        )

    def settled(self, survey: Survey) -> FormulaRecipe:
        """The recipe that knows the summaries of all rows."""
        few, memory = survey.pseudo_observations, dict(self.recipe.memory)
        assert few is not None
        rows = Rows(few, few.rows or 0, memory, replaying(survey.tallies))
        with np.errstate(all="ignore"):
            for call in self.summaries:
                rows.evaluate(call)
        for variable in self.variables:
            settle_if_logical(variable, rows)
        return replace(self.recipe, memory=memory)

    def keys(self, kinds: dict[str, str]) -> list[tuple[Tree, ...]]:
        """The variables, or combinations of them, whose every label matters."""
        texts = [(column(name),) for name, kind in kinds.items() if kind == "text"]
        return list(dict.fromkeys([*self.labelled, *texts]))

    def copied(self, table: Table, kinds: dict[str, str]) -> Table:
        """Some rows of a batch, free of the rest."""
        labelled = {name for key in self.keys(kinds) for x in key for name in x.columns}
        return table.copied(labelled | {name for name in kinds if holds_truths(table, name)})

    def _few(self, table: Table, kinds: dict[str, str]) -> Table:
        count = table.rows or 0
        rows, chosen = Rows(table, count, {}, Recording()), [np.array([0, count - 1])]
        for key in self.keys(kinds):
            levels, codes = groups(key, rows)
            if len(levels) > MOST_LABELS:
                title = ":".join(variable.text for variable in key)
                raise unbatchable(f"{title!r} has over {MOST_LABELS:,} labels", "Use wider groups")
            places = np.empty(len(levels), np.int64)
            places[codes] = np.arange(count)
            chosen.append(places)
        for name in (name for name, kind in kinds.items() if kind != "text"):
            values = table.column(name)
            chosen += [np.ravel(values.argmin(axis=0)), np.ravel(values.argmax(axis=0))]
        return self.copied(table.take(np.unique(np.concatenate(chosen))), kinds)


def _valued(tree: Tree) -> Iterator[str]:
    if tree.kind == "column":
        yield tree.name
    elif not labelled_parts(tree):
        for argument in tree.args:
            yield from _valued(argument)


def _require_mergeable(trees: list[Tree], first: list[Tree]) -> None:
    """`first` are evaluated in the first pass, so they cannot rest on its results."""
    for tree in trees:
        if tree.is_call(*TERMS) and not TERMS[tree.name].is_smooth:
            raise unbatchable(f"{tree.text} needs all rows at once")
        if tree.kind == "call" and tree.value not in _MERGEABLE:
            raise unbatchable(
                f"{tree.text} rests on all values of its column at once",
                "Write a curve with powers of scale(x), and a median as a number",
            )
    for tree in first:
        for inner in tree.walk():
            if inner.is_call(*_SUMMARISING, "days"):
                raise unbatchable(
                    f"the summaries, labels or weights of {tree.text} need those of {inner.text} "
                    "first",
                    f"Compute {tree.text} as a column",
                )
