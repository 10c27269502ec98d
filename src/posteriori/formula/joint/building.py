"""One model of all the members of a joint model, for fitted rows or for new ones."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.data import Table, with_columns
from posteriori.errors import DataError, ModelError
from posteriori.formula.assembly import finished, likelihood_with_curve, notes_on, refuse_gaps
from posteriori.formula.design.memory import (
    DOT_KEY,
    ZONES_KEY,
    settle_zones,
    settled_widening,
    settled_zones,
)
from posteriori.formula.design.rows import Rows, row_count
from posteriori.formula.design.uncertain import Uncertain, bind
from posteriori.formula.joint import true_values
from posteriori.formula.joint.members import Member, measured_by
from posteriori.formula.joint.residuals import CorrelatedErrors, residual_correlations
from posteriori.formula.joint.selection import Selection, linked, mark_latent_rows
from posteriori.formula.notation.syntax import Tree, column
from posteriori.formula.outcomes.likelihood import observe
from posteriori.formula.outcomes.parts import OutcomeParts
from posteriori.formula.priors.declaring import Priors
from posteriori.formula.priors.text import Prior
from posteriori.formula.recipe import Plan
from posteriori.graph import Operand
from posteriori.model import Builder, Model
from posteriori.notes import Note, Topic, topic_of

# A column of the rows of a question: each one's number among the fitted rows
FITTED_ROW = "the fitted row"
# Rows that counted rows with unknown values are written out to
MOST_COPIES = 1_000_000
_COUNTS = "the counts of the rows as written out"
_TYPICAL_KEY = "the typical value"


def exact_key(name: str) -> str:
    """The column whose presence says that a question has set a predictor's true value."""
    return f"{name} is exact"


def given_key(name: str) -> str:
    """The column with the rows' own values, where a question sets that column to others."""
    return f"{name} as given"


class Built(NamedTuple):
    """A model, its members with what they have settled, and any correlated errors."""

    model: Model
    members: tuple[Member, ...]
    correlated: CorrelatedErrors | None


def of_fitted_rows(members: Sequence[Member], table: Table, is_correlated: bool) -> Built:
    """The model of the rows that each outcome can use."""
    selections = fitted_selections(members, table)
    builder = Builder()
    for selection in selections:
        builder.notes += _notes_on_gaps(selection, members)
    numbers = selections[0].plan.used.row_numbers
    selections, labels = _written_out(selections, numbers)
    with np.errstate(over="ignore"):  # data too large for a default prior are refused
        return _Assembly(members, builder, labels).built(selections, is_correlated)


def fitted_selections(members: Sequence[Member], table: Table) -> Sequence[Selection]:
    """Each member's plan for these rows, and its part of them."""
    for member in members:
        _require_outcome(member, members, table)
    plans = [_plan(member, members, table) for member in members]
    count = row_count(table.select(name for plan in plans for name in plan.used.names))
    return _for_fitting(members, plans, count)


def of_new_rows(
    members: Sequence[Member], wanted: Collection[str], table: Table, is_correlated: bool
) -> Built:
    """The model of new rows for the `wanted` outcomes."""
    selections = new_selections(members, wanted, table)
    count = selections[0].count
    for selection in (x for x in selections if x.member.name in wanted):
        refuse_gaps(selection.causes(selection.observed), table)
    numbers = table.row_numbers if table.rows else np.arange(count)
    labels = table.numbers(FITTED_ROW) if FITTED_ROW in table else numbers * 1.0
    assembly = _Assembly(members, Builder(predicting=True), labels)
    return assembly.built(selections, is_correlated)


def new_selections(
    members: Sequence[Member], wanted: Collection[str], table: Table
) -> Sequence[Selection]:
    """The wanted outcomes and their predictors. Columns that no row needs may be absent."""
    needed: list[Member] = []
    for member in reversed(members):
        lefts = [measured_by(call) for later in needed for call in later.calls]
        if member.name in wanted or member.statement.left in lefts:
            needed.insert(0, member)
    count = table.rows or 1
    absent = {name for x in needed for name in x.recipe.columns if name not in table}
    filled = with_columns(table, dict.fromkeys(absent, np.full(count, np.nan)))
    selections = []
    for member in needed:
        own = filled if member.name in wanted else _as_given(filled)
        plan = member.recipe.plan_for_prediction(own)
        plan = plan._replace(options=member.statement.main.options_for_prediction(table))
        errors = None if member.name in wanted else _errors_in(member, table)
        selection = Selection(member, plan, count, errors, [], predicting=True)
        if member.name in wanted:
            table.select(selection.plain_columns)  # raises the usual error for a missing column
            selection.observed[:] = True
        else:
            measured = table.select(selection.measured_columns).in_zones(settled_zones(plan.memory))
            selection.plan = plan._replace(used=plan.used.updated(measured))
            if FITTED_ROW in table:
                is_set = exact_key(member.name) in table
                latent = () if is_set or member.latent is None else member.latent
                selection.was_latent = np.isin(table.numbers(FITTED_ROW), latent)
        selections.append(selection)
    mark_latent_rows(linked(selections))
    return selections


def _as_given(table: Table) -> Table:
    """A question that sets one column keeps the rest, and so what is known of their true values."""
    columns = table.columns
    own = {name: columns[given_key(name)] for name in columns if given_key(name) in columns}
    return table.updated(Table(own)) if own else table


class _Assembly:
    """Assembles the members in turn. `labels` name the rows, which may be the fit's own."""

    def __init__(
        self,
        members: Sequence[Member],
        builder: Builder,
        labels: FloatArray,
    ) -> None:
        first = members[0].recipe
        self.members, self.builder = members, builder
        self.labels = labels
        stated = _stated_priors(members)
        self.priors = Priors(stated, builder, settled_widening(first.memory))
        self.unknowns: dict[str, Operand] = {}

    def built(self, selections: Sequence[Selection], is_correlated: bool) -> Built:
        settled = {member.name: member for member in self.members}
        for selection in selections:
            member = selection.member
            if selection.was_latent is not None and selection.latent.any():
                labels = self.labels[selection.latent]
                self.unknowns[member.name] = true_values.fitted_unknown(
                    selection, labels, self.builder
                )
            elif selection.evaluated.any():
                self._add(selection)
            if not self.builder.predicting:
                fitted = selection.plan.used.take(selection.observed)
                latent = self.labels[selection.latent]
                recipe = replace(member.recipe, memory=selection.plan.memory, fitted=fitted)
                settled[member.name] = member._replace(recipe=recipe, latent=latent)
        members = tuple(settled.values())
        correlations = None
        if is_correlated:
            parameters = residual_correlations(members)
            correlations = parameters.declare(self.priors.find(parameters.matrix), self.priors)
        self.builder.notes[:] = dict.fromkeys(self.builder.notes)
        model = finished(self.priors, [(x.statement, x.recipe.memory) for x in members])
        if correlations is None:
            return Built(model, members, None)
        has = np.array([x.observed for x in selections if not x.member.is_predictor])
        return Built(
            model, members, CorrelatedErrors(model.observations[-len(has) :], has, correlations)
        )

    def _add(self, selection: Selection) -> None:
        member, plan, builder = selection.member, selection.plan, self.builder
        rows = self._rows(selection)
        parts = OutcomeParts(member.statement.main, plan.sides, plan.options, rows, self.priors)
        earlier = len(builder.notes)
        likelihood = likelihood_with_curve(parts)
        if member.statement.main.label is not None:
            builder.notes[earlier:] = [_about(member, note) for note in builder.notes[earlier:]]
        builder.notes += [*notes_on(rows), *plan.used.notes]
        distribution = likelihood.distribution
        if selection.latent.any():
            labels = self.labels[selection.latent]
            self.unknowns[member.name] = true_values.declare_unknown(
                distribution, selection, labels, builder
            )
        if not selection.observed.any():
            return
        if not selection.latent.any() and selection.errors is None:
            observe(parts, likelihood)
            builder.observations[-1] = replace(builder.observations[-1], name=member.name)
            return
        observed = selection.observed[selection.evaluated]
        builder.observe(
            member.name,
            likelihood.values[observed],
            true_values.as_measured(distribution, selection),
            weights=None if rows.weights is None else rows.weights[observed],
            columns=frozenset(member.statement.left.columns),
            row_numbers=rows.row_numbers[observed],
        )

    def _rows(self, selection: Selection) -> Rows:
        """The rows that need the member's distribution, with its uncertain predictors."""
        member, used, chosen = selection.member, selection.plan.used, selection.evaluated
        table = used if chosen.all() else used.take(chosen)
        if not self.builder.predicting and (gaps := ~selection.has_value[chosen]).any():
            # An outcome is read in all its rows, so measured values fill the gaps, unobserved.
            sources = np.flatnonzero(chosen)
            sources[gaps] = np.resize(sources[~gaps], gaps.sum())
            table = table.updated(used.select(member.statement.left.columns).take(sources))
        rows = Rows(table, int(chosen.sum()), selection.plan.memory)
        rows.matrices, rows.with_gaps = member.statement.matrices, used
        bind_predictors(rows, selection, self.unknowns)
        return rows


def bind_predictors(rows: Rows, selection: Selection, unknowns: Mapping[str, Operand]) -> None:
    """Give a member's rows the values of its mi() and me()."""
    predictors = {x.member.statement.left: x for x in selection.predictors}
    chosen, calls = selection.evaluated, {}
    for call in selection.member.calls:
        predictor = predictors[measured_by(call)]
        values, has_value, memory = predictor.values, predictor.has_value, predictor.plan.memory
        if _TYPICAL_KEY not in memory:
            memory[_TYPICAL_KEY] = float(values[has_value].mean())
        typical = np.where(has_value, values, np.array(memory[_TYPICAL_KEY]))
        value = true_values.in_rows(predictor, unknowns.get(predictor.member.name), chosen)
        calls[call] = Uncertain(value, typical[chosen])
    sides = selection.plan.sides.values()
    bind(rows, calls, (variable for side in sides for variable in side.predictors))


def _plan(member: Member, members: Sequence[Member], table: Table) -> Plan:
    """What a member reads of the table. A dot stands for no other outcome, and for no errors."""
    statement, recipe = member.statement, member.recipe
    if statement.has_dot and DOT_KEY not in recipe.memory:
        trees = [tree for x in members for tree in (x.statement.left, x.errors) if tree is not None]
        others = {name for tree in trees for name in tree.columns}
        dot = [
            name for name in statement.dot(table, statement.options(table)) if name not in others
        ]
        recipe = replace(recipe, memory={**recipe.memory, DOT_KEY: dot})
    plan = recipe.plan(table)
    if ZONES_KEY not in plan.memory:
        settle_zones(plan.memory, plan.used.zones())
    errors = table.select(() if member.errors is None else member.errors.columns)
    return plan._replace(used=plan.used.updated(errors))


def _for_fitting(
    members: Sequence[Member], plans: Sequence[Plan], count: int
) -> Sequence[Selection]:
    pairs = zip(members, plans, strict=True)
    selections = linked([Selection(x, plan, count, x.errors, [], False) for x, plan in pairs])
    for selection in selections:
        selection.observed = selection.has_value & selection.is_defined
    mark_latent_rows(selections)
    return selections


def _written_out(
    selections: Sequence[Selection], numbers: FloatArray
) -> tuple[Sequence[Selection], FloatArray]:
    """Each count of a row has a true value of its own, so a row that needs one is repeated.

    The copies of row 7 are labelled 7, 7.1, 7.2 and so on.
    """
    last = selections[-1]
    is_latent = np.any([selection.latent for selection in selections], axis=0)
    if "weights" not in last.plan.options or not is_latent.any():
        return selections, numbers
    tree = last.plan.options["weights"]
    is_used = np.any([selection.observed for selection in selections], axis=0)
    rows = Rows(last.plan.used.take(is_used), int(is_used.sum()), last.plan.memory)
    counts = np.full(last.count, np.nan)
    counts[is_used] = rows.counts(tree)
    is_whole = (counts % 1 == 0) | ~is_latent
    rows.require(
        tree.text, counts[is_used], is_whole[is_used], "a whole number where mi() is unknown"
    )
    repeats = np.where(is_latent, np.maximum(counts, 1), 1)
    if repeats.sum() - len(repeats) > MOST_COPIES:
        raise ModelError(
            f"The rows with unknown predictors count {repeats[is_latent].sum():,.0f} times, and "
            f"the limit is {MOST_COPIES:,}, since each count has its own value. Leave mi() out."
        )
    if repeats.max() == 1:
        return selections, numbers
    sources = np.repeat(np.arange(last.count), repeats.astype(int))
    copies = np.arange(len(sources)) - np.searchsorted(sources, sources)
    labels = numbers[sources] + copies / 10 ** len(str(copies.max()))
    plans = [
        plan._replace(
            used=with_columns(plan.used.take(sources), {_COUNTS: (counts / repeats)[sources]}),
            options=plan.options | {"weights": replace(column(_COUNTS), text=tree.text)},
        )
        for plan in (selection.plan for selection in selections)
    ]
    return _for_fitting([x.member for x in selections], plans, len(sources)), labels


def _stated_priors(members: Sequence[Member]) -> dict[str, Prior]:
    """Each member has them all, with the names of its own curve's intercepts in full."""
    of_members = [member.statement.priors for member in members]
    given = {key: prior for priors in of_members for key, prior in priors.items()}
    short_names = (key for key in given if f"{key}_Intercept" in given)
    renamed = {key for key in short_names if any(key not in priors for priors in of_members)}
    return {key: prior for key, prior in given.items() if key not in renamed}


def _errors_in(member: Member, table: Table) -> Tree | None:
    """New rows without the column of errors have true values."""
    if member.errors is None or exact_key(member.name) in table:
        return None
    return member.errors if all(name in table for name in member.errors.columns) else None


def _notes_on_gaps(selection: Selection, members: Sequence[Member]) -> list[str]:
    member, dropped = selection.member, selection.dropped().notes()
    if not member.is_predictor:
        is_alone = member.statement.main.label is None
        return dropped if is_alone else [_about(member, note) for note in dropped]
    gaps = int((selection.latent & ~selection.has_value).sum())
    found = f"{member.name} is estimated in the {gaps:,} row{'s' * (gaps != 1)} where it is missing"
    if member.errors is not None:
        found = (
            f"The true {member.name} is estimated from its measured value and {member.errors.text}"
        )
    right = member.statement.rights[""].text
    return [Note(f"{found}, by {member.name} ~ {right} and by what it predicts.", Topic.ESTIMATES)]


def _about(member: Member, note: str) -> Note:
    return Note(f"For {member.name}: {note}", topic_of(note))


def _require_outcome(member: Member, members: Sequence[Member], table: Table) -> None:
    left = member.statement.left
    for name in (name for name in left.columns if name not in table):
        _refuse_absent_outcome(name, members, table)
    if member.is_predictor and left.kind == "column" and table.column(left.name).dtype.kind in "OM":
        raise DataError(
            f"mi() and me() stand for numbers, but {left.name!r} holds labels or dates. For two "
            f"labels, make it 0 and 1, and give {left.name} ~ z the family bernoulli."
        )


def _refuse_absent_outcome(name: str, members: Sequence[Member], table: Table) -> None:
    """A misspelt `sigma ~ x`, or a curve's parameter without nl=True, reads as an outcome."""
    others = [x.statement for x in members if name not in x.statement.left.columns]
    try:
        table.select([name])
    except DataError as error:
        if any(name in right.columns for x in others for right in x.all_rights if not x.curve):
            raise error.followed_by(" If it is a parameter of a curve, give nl=True.") from None
        known = dict.fromkeys(x.name for other in others for x in other.main.family.parameters)
        advice = f" A formula is for an outcome, or for {' or '.join(known)}." if known else ""
        raise error.followed_by(advice) from None
