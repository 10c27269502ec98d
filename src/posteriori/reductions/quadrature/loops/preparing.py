"""The loops that prepare what holds no effect, once for a point, and take its gradient back."""

from collections.abc import Mapping

from posteriori.codegen.ir import Value
from posteriori.graph import Node, constant, symbol
from posteriori.reductions.quadrature.loops.routine import Routine
from posteriori.reductions.quadrature.loops.rows import (
    Row,
    RowRoutine,
    RowSlot,
    each_run,
    uniform_values,
)
from posteriori.reductions.quadrature.stages import StagedTerm


def preparing_routine(staged: StagedTerm, with_constants: bool) -> str:
    """Fills the prepared values of some runs. Draws need no constants, such as a log Γ."""
    code = RowRoutine(staged.term)
    prepared = code.slot(RowSlot.PREPARED)
    uniform = uniform_values(code, staged.uniform)
    for run in each_run(code, staged):
        stages = run.stages
        totals = dict(list(stages.totals.items())[0 if with_constants else 1 :])
        with run.each_row() as (loop, index, places):
            row = Row(code, index, uniform)
            sums = {own: loop.carry(code.vector(0.0)) for own in totals}
            for own, value in zip(totals, row.values([*totals.values()]), strict=True):
                loop.next[sums[own]] = sums[own] + value
            for own, value in zip(places, row.values([*stages.of_row.values()]), strict=True):
                code.write(prepared, places[own], value)
        for own, total in sums.items():
            code.write(prepared, run.places[own], code.last(loop, total))
        if not with_constants:
            code.write(prepared, next(iter(run.places.values())), code.vector(0.0))
        row = Row(code, run.first_row, uniform)
        for own, value in zip(stages.of_run, row.values([*stages.of_run.values()]), strict=True):
            code.write(prepared, run.places[own], value)
    return code.function.finish()


def collecting_routine(staged: StagedTerm) -> str:
    """Moves the gradient in the prepared values of some runs to the entries of the table."""
    code = RowRoutine(staged.term)
    uniform = uniform_values(code, staged.uniform)
    for run in each_run(code, staged):
        stages, of_run = run.stages, _taken(code, run.places)
        with run.each_row() as (_, index, places):
            row = Row(code, index, uniform)
            _add_gradient(row, stages.totals | stages.of_row, of_run | _taken(code, places))
        row = Row(code, run.first_row, uniform)
        _add_gradient(row, stages.of_run, of_run)
    return code.function.finish()


def _taken(code: Routine, places: Mapping[Node, Value]) -> dict[Node, Value]:
    """The adjoints at these places, which are left at 0 for the next batch."""
    adjoints = code.slot(RowSlot.PREPARED_ADJOINTS)
    found = {own: code.read(adjoints, place) for own, place in places.items()}
    for place in places.values():
        code.write(adjoints, place, code.vector(0.0))
    return found


def _add_gradient(row: Row, prepared: Mapping[Node, Node], adjoints: Mapping[Node, Value]) -> None:
    """That of Σ adjoint × prepared value, in the row's sources."""
    weighted = constant(0.0)
    for own, expression in prepared.items():
        adjoint = symbol("adjoint")
        row.known[adjoint] = adjoints[own]
        weighted += adjoint * expression
    row.add_gradient(weighted)
