"""`fit --by`: a separate fit for each label of a column."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import quote

import numpy as np

from posteriori.cli import output
from posteriori.cli.processes import processes
from posteriori.cli.results import Wanted, export_summary
from posteriori.errors import DataError, ModelError, UnreliableError
from posteriori.progress import progress_bar

if TYPE_CHECKING:
    from distributed import Client

    from posteriori.data import Table
    from posteriori.formula import FormulaRecipe
    from posteriori.inference.settings import Settings
    from posteriori.posterior.posterior import Posterior

MOST_SEGMENTS = 10_000
SEGMENTS_PER_PROCESS = 150  # fewer would not repay its start


def fit_segments(
    table: "Table",
    recipe: "FormulaRecipe",
    by: str,
    fit_rows: Callable[["Settings", "Table"], "Posterior"],
    settings: "Settings",
    wanted: Wanted,
    source: str,
    client: "Client | None" = None,
) -> int:
    """Fit and print each segment. A failure does not stop the others."""
    from posteriori.inference.cluster import each_result
    from posteriori.methods.threads import available_threads

    results: dict[str, object] = {}
    segments, statuses, exported = _segments(table, by), set(), []
    own = _wanted_by_label(wanted, segments, source)
    jobs = zip(_parts(table, recipe, by, segments.values()), own.values(), strict=True)
    count = min(available_threads(), len(segments) // SEGMENTS_PER_PROCESS)
    uses_processes = client is None and count > 1
    # Processes fill the processors already, and the threads of a small fit would only wait.
    settings = replace(settings, progress=False, threads=1 if uses_processes else None)
    with (
        processes(count) if uses_processes else nullcontext(client) as workers,
        progress_bar(f"Fitting each {by}", None if wanted.as_json else False) as report,
    ):
        found = each_result(partial(_segment, partial(fit_rows, settings)), jobs, workers)
        for done, (label, (status, result, rows)) in enumerate(zip(segments, found, strict=True)):
            report(done / len(segments))
            statuses.add(status)
            if rows is None:
                output.tell(f"Error for {by} = {label}: {result}")
                results[label] = {"ok": False, "error": result}
                continue
            exported += [[label, *row] for row in rows]
            if wanted.as_json:
                results[label] = result
            else:
                output.show(f"== {by} = {label} ==\n{result}\n")
    if wanted.as_json:
        output.show_json({"by": by, "ok": statuses == {output.DONE}, "segments": results})
    if wanted.export is not None:
        export_summary(wanted.export, [by, "ok", "parameter"], exported)
    return output.BAD_INPUT if output.BAD_INPUT in statuses else max(statuses)


def _parts(
    table: "Table", recipe: "FormulaRecipe", by: str, segments: Iterable[np.ndarray]
) -> Iterator["Table"]:
    """What the formula reads of each segment, free of the other rows so that it can be sent."""
    from posteriori.data import Table

    file = table.file
    splitting = table.select([by])  # the same throughout a segment, so no part of a dot
    if recipe.statement.has_dot and not any(name in splitting for name in recipe.columns):
        table = table.select(name for name in table.names if name not in splitting)
    used, labelled = recipe.columns_read(table)
    for rows in segments:
        part = used.take(rows).copied(labelled)
        yield Table(part.columns, used.notes, part.row_numbers, file)


def _segment(
    fit_rows: Callable[["Table"], "Posterior"], job: tuple["Table", Wanted]
) -> tuple[int, object, list[list[object]] | None]:
    """The status, the result and the rows to export; or the status, the error and None."""
    table, wanted = job
    try:
        posterior = fit_rows(table)
        result, rows = wanted.result(posterior)
    except (DataError, ModelError, UnreliableError) as error:
        doubtful = isinstance(error, UnreliableError)
        return output.UNRELIABLE if doubtful else output.BAD_INPUT, str(error), None
    return output.status_of(posterior), result, [[int(posterior.ok), *row] for row in rows]


def _wanted_by_label(wanted: Wanted, labels: Iterable[str], source: str) -> dict[str, Wanted]:
    """The options of each segment, whose files have its label in place of {}."""
    if wanted.save is None and wanted.report is None:
        return dict.fromkeys(labels, wanted)
    if any(path is not None and "{}" not in path for path in (wanted.save, wanted.report)):
        raise DataError(
            "With --by, each segment has a file of its own. Put {} where its label goes in the "
            "name, as in --save 'fit-{}.fit'."
        )
    found, names = {}, set()
    for label in labels:
        # A label can name no other folder, and no file that differs from another only by case.
        name = "".join(char if char.isalnum() else quote(char, safe="") for char in label)
        while (name := name.replace(".", "%2E")).casefold() in names:
            name += "_"
        names.add(name.casefold())
        save, report = (path and path.replace("{}", name) for path in (wanted.save, wanted.report))
        found[label] = replace(wanted, save=save, report=report)
        found[label].check([source])
    return found


def _segments(table: "Table", by: str) -> dict[str, np.ndarray]:
    """The rows of each label."""
    from posteriori.data import encode

    levels, codes = encode(table.labels(by))
    if not len(levels):
        raise DataError(
            f"{by!r} is missing in every row." if len(codes) else "The data have no rows."
        )
    if len(levels) > MOST_SEGMENTS:
        raise DataError(
            f"{by!r} has {len(levels):,} labels, but --by takes up to {MOST_SEGMENTS:,}. Many "
            f"small segments are better served by one fit with the term (1 | {by})."
        )
    counts = np.bincount(codes + 1)
    unlabelled, *parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])
    if unlabelled.size:
        output.tell(
            f"Warning: {by!r} is missing in {unlabelled.size} of {len(codes)} rows, first in row "
            f"{unlabelled[0]} (counting from 0). They are in no segment."
        )
    return dict(zip(map(str, levels.tolist()), parts, strict=True))
