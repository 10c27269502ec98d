"""The first and the last steps of making a model, which one outcome and several share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from posteriori.arrays import BoolArray
from posteriori.data import Table
from posteriori.errors import DataError, ModelError
from posteriori.formula.design.rows import Rows
from posteriori.formula.nonlinear.scales import settle_scales
from posteriori.formula.outcomes.likelihood import (
    likelihood_of,
    outcome_parameters,
    possible_responses,
)
from posteriori.formula.outcomes.parts import Likelihood, OutcomeParts
from posteriori.formula.priors.declaring import Priors
from posteriori.formula.priors.ties import Tie, declare_ties, ties_among
from posteriori.formula.statement import Statement
from posteriori.model import Model
from posteriori.notes import Note, Topic

# An outcome's statement, and the memory of what its rows have settled
Settled = tuple[Statement, Mapping[str, object]]


def likelihood_with_curve(parts: OutcomeParts) -> Likelihood:
    """Declare an outcome's unknowns, and give its distribution. A curve is first fitted roughly."""
    settle_scales(parts)
    return likelihood_of(parts)


def finished(priors: Priors, outcomes: Sequence[Settled]) -> Model:
    """The model. Single numbers are reported first, and a name may begin with an underscore."""
    builder = priors.builder
    tied_effects = declare_ties(_ties(outcomes), priors) if priors.tied else {}
    if not builder.predicting:
        possible = (possible_responses(statement.main, memory) for statement, memory in outcomes)
        priors.require_all_used(response for responses in possible for response in responses)
    if not builder.unknowns and not builder.predicting:  # new rows leave out their correlation
        raise ModelError(f"Nothing in {outcomes[0][0].text!r} is unknown. Add a term, or fix less.")
    model = builder.finish(priors=priors.shown, priors_from_data=priors.from_data)
    named = sorted(builder.named.items(), key=lambda item: item[1].ndim)
    recorded = {name: node for name, node in named if name not in priors.hidden}
    model = replace(model, recorded=recorded, defaults=priors.defaults())
    return model.substituted(tied_effects) if tied_effects else model


def notes_on(rows: Rows) -> list[str]:
    """What to tell of the factors and summaries that were read from some rows."""
    notes: list[str] = [
        Note(f"The reference level of {factor} is {level!r}.", Topic.ESTIMATES)
        for factor, level in rows.references.items()
    ]
    if rows.frozen:
        notes.append(f"These keep their values for new rows: {', '.join(rows.frozen.values())}.")
    return notes


def refuse_gaps(gaps: Mapping[str, BoolArray], new: Table) -> None:
    """Refuse new rows if there are `gaps`, which say of some columns where they are missing."""
    for name, missing in gaps.items():
        new.select([name])  # raises the usual error for a column that is absent
        row = new.row_numbers[missing.argmax()] if new.rows else 0
        raise DataError(
            f"{name!r} is missing in row {row} (counting from 0), and in {missing.sum()} of "
            f"the {len(missing)} new rows in all. Fill them in, or leave those rows out."
        )


def _ties(outcomes: Sequence[Settled]) -> list[Tie]:
    found = (outcome_parameters(x.main, x.settled_sides(memory), memory) for x, memory in outcomes)
    return ties_among(effect for parameters in found for effect in parameters.derived)
