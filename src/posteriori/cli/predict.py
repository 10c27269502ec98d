"""`posteriori predict`: a saved fit's predictions for the rows of a table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from posteriori.cli import files, options, output
from posteriori.cli.options import option
from posteriori.cli.saved import load_fit
from posteriori.errors import DataError

if TYPE_CHECKING:
    from posteriori.data import Table
    from posteriori.formula import FormulaRecipe
    from posteriori.posterior.marginals.marginal import Marginal
    from posteriori.posterior.posterior import Posterior

EXAMPLES = """\b
Examples:
  posteriori predict plants.fit june.csv
  posteriori predict plants.fit june.csv --expected --level 0.8 --json
  posteriori predict plants.fit june.csv --export predictions.csv
"""
_STATISTICS = ("mean", "sd", "lower", "median", "upper")
# Rows × draws that are predicted at once, which bounds the memory.
_DRAWS_AT_ONCE = 4_000_000
# Lines that are printed when all of them go to a file.
_SHOWN_BESIDE_A_FILE = 10
# Columns of the input that fit on a line beside the predictions.
_MOST_COLUMNS_SHOWN = 6


def predict(
    saved: options.Saved,
    file: options.File,
    expected: Annotated[
        bool, typer.Option("--expected", help="The average outcome, without a single row's noise.")
    ] = False,
    level: Annotated[float, option("P", "The probability that each interval holds.")] = 0.95,
    var: Annotated[
        str | None, option("NAME", 'For an ordinal outcome, "probabilities" of each category.')
    ] = None,
    seed: Annotated[int | None, option("N", "By default, the seed of the fit.")] = None,
    sheet: options.Sheet = None,
    export: options.Export = None,
    as_json: options.Json = False,
) -> None:
    """Predict the outcome of each row of a table, with an interval."""
    from posteriori.data import read_table
    from posteriori.inference.recipes import formula_of
    from posteriori.posterior.marginals.moments import why_missing
    from posteriori.posterior.prediction import one_outcome

    files.require_writable({"--export": export}, [saved, file])
    if not 0 < level < 1:
        raise DataError(f"--level needs a probability such as 0.95, not {level:g}.")
    posterior = load_fit(saved)
    formula = formula_of(
        (posterior.fit if var is None else one_outcome.about(posterior.fit, var)[0]).model
    )
    if formula is None:
        posterior.fit.require_rows("predict")
    assert formula is not None  # a file without its formula has no rows either
    table = read_table(file, sheet=sheet)
    complete, notes = _complete_rows(formula, table)
    batches = [complete] if _counts_rows(formula) else _in_batches(posterior, complete)
    predicted = partial(posterior.predict, noise=not expected, var=var, seed=seed)
    parts = [
        (part.name, _categories(posterior, part, var), _statistics(part, level))
        for part in map(predicted, batches)
    ]
    (name, categories, _), statistics = parts[0], np.concatenate([part[2] for part in parts])
    width = max(len(categories), 1)
    reasons = why_missing(dict(zip(_STATISTICS, statistics.T, strict=True)))
    if notes:  # every row keeps its line, so that an export lines up with the input
        found = statistics
        statistics = np.full((len(table.row_numbers) * width, len(_STATISTICS)), np.nan)
        places = np.add.outer(complete.row_numbers * width, np.arange(width)).ravel()
        statistics[places] = found
        if reasons:
            by_place = dict(zip(places.tolist(), reasons, strict=True))
            reasons = [by_place.get(place, "") for place in range(len(statistics))]
    counts = Counter(filter(None, reasons))
    notes += [
        f"{count:,} of {len(statistics):,} predictions: {why}." for why, count in counts.items()
    ]
    rows = np.arange(len(statistics)) // width
    keys: dict[str, list[object]] = {"row": list(rows.tolist())}
    if categories:
        keys["category"] = categories * (len(statistics) // len(categories))
    numbers = dict(zip(_STATISTICS, statistics.T.tolist(), strict=True))
    if reasons:
        numbers["note"] = reasons
    for note in notes:
        output.tell(note)
    if as_json:
        listed = zip(*(keys | numbers).values(), strict=True)
        verdict = {"ok": posterior.ok, "problems": posterior.problems}
        about = {"outcome": name, "noise": not expected, "level": level, "rows": table.rows}
        predictions = [dict(zip(keys | numbers, row, strict=True)) for row in listed]
        output.show_json(verdict | about | {"predictions": predictions})
    else:
        what = f"{'Expected' if expected else 'Predicted'} {name}, with {100 * level:g}% intervals"
        shown = slice(_SHOWN_BESIDE_A_FILE if export else None)
        names = [column for column in formula.columns if column in table]
        given = _as_typed(table, names[:_MOST_COLUMNS_SHOWN], rows[shown])
        lines = _lines(
            [*((k, x[shown]) for k, x in keys.items()), *given], statistics[shown], reasons[shown]
        )
        rest = [f"All {len(rows):,} lines are in '{export}'."] if export else []
        output.show("\n".join([what, lines, *rest, *posterior.problems]))
    if export is not None:
        columns = [*_as_typed(table, table.names, rows), *(keys | numbers).items()]
        header, cells = zip(*columns, strict=True)
        files.write_table(export, header, zip(*cells, strict=True))
    raise typer.Exit(output.status_of(posterior))


def _complete_rows(formula: FormulaRecipe, table: Table) -> tuple[Table, list[str]]:
    """The rows that have all that a formula needs, and a note on any others."""
    gaps = formula.gaps_for_prediction(table) if table.rows else {}
    lacking = np.logical_or.reduce(list(gaps.values()))
    if not gaps or lacking.all():
        return table, []
    causes = ", ".join(f"{name} in {gap.sum()}" for name, gap in gaps.items())
    note = f"{lacking.sum()} of {table.rows} rows have no prediction (missing: {causes})."
    return table.take(~lacking), [note]


def _counts_rows(formula: FormulaRecipe) -> bool:
    """Whether a row's place in the table is its time, as in ar(gr=g)."""
    from posteriori.formula.terms.correlations.base import CorrelationTerm

    return any(isinstance(x, CorrelationTerm) and x.time is None for x in formula.called_terms)


def _in_batches(posterior: Posterior, table: Table) -> Iterator[Table]:
    """Each row's statistics need only its own draws, so memory need not grow with the rows."""
    size = max(_DRAWS_AT_ONCE // int(np.prod(posterior.solution.shape)), 1)
    if not table.rows or table.rows <= size:
        yield table
        return
    for start in range(0, table.rows, size):
        yield table.take(slice(start, start + size))


def _statistics(prediction: Marginal, level: float) -> np.ndarray:
    statistics = prediction.statistics(level, diagnostics=False)
    return np.stack([statistics[key] for key in _STATISTICS], axis=-1)


def _categories(posterior: Posterior, prediction: Marginal, var: str | None) -> list[object]:
    """The names of the values in a row, if it has several."""
    from posteriori.inference.recipes import joint_formula_of
    from posteriori.posterior.prediction import one_outcome
    from posteriori.posterior.prediction.predictive import classes_of

    if prediction.name in posterior:
        raise DataError(f"{prediction.name!r} is a parameter, which `posteriori show` prints.")
    if len(prediction.shape) < 2:
        return []
    joint = joint_formula_of(posterior.model)
    if joint is not None and var is None and len(joint.outcomes) > 1:
        return list(joint.outcomes)
    return classes_of(one_outcome.about(posterior.fit, var)[0].model)


def _as_typed(
    table: Table, names: Iterable[str], rows: np.ndarray
) -> list[tuple[str, list[object]]]:
    """Columns of the input, to stand beside the predictions, but for any that cannot be read."""
    columns = []
    for name in names:
        for read in (table.column, table.labels):
            try:
                values = read(name)
                values = values if values.dtype.kind == "f" else table.labels(name)
            except DataError:
                continue
            columns.append((name, values[rows].tolist()))
            break
    return columns


def _lines(
    given: list[tuple[str, list[object]]], statistics: np.ndarray, reasons: list[str]
) -> str:
    """The table as text. With `reasons` why means or sds are missing, the median leads."""
    from posteriori.posterior.marginals.display import aligned, format_number, printed_scale

    def words(value: object) -> str:
        return "" if value is None or value != value else str(value)

    shown = list(dict.fromkeys(["median", *_STATISTICS])) if reasons else _STATISTICS
    order = [_STATISTICS.index(key) for key in shown]
    rows = [[*(name for name, _ in given), *shown, *(["note"] if reasons else [])]]
    for k, numbers in enumerate(statistics.tolist()):
        _, sd, lower, _, upper = numbers
        scale = printed_scale(sd, upper - lower)
        cells = [words(number) and format_number(number, scale) for number in numbers]
        cells = [cells[place] for place in order] + reasons[k : k + 1]
        rows.append([*(words(values[k]) for _, values in given), *cells])
    return aligned(rows)
