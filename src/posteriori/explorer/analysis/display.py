"""A finished fit as a view: its verdict, figures, tables and downloads."""

from collections.abc import Sequence

from posteriori.explorer.analysis.question import REPORT, SAVED_FIT, TABLE, Question
from posteriori.explorer.analysis.result import Estimate, Listing, Result
from posteriori.explorer.page import Figure, Notice, Table, View

# Tiles. They fill about one row.
_MOST_FIGURES = 6
_HEADINGS = ["Median", "95% from", "95% to"]
_DOWNLOADS = {
    "Download the report": REPORT,
    "Download the table": TABLE,
    "Download the fit": SAVED_FIT,
}


def view_of(key: str, question: Question, result: Result, before: Result | None) -> View:
    """`key` is that of the job, and `before` the fit under the earlier priors."""
    alone = [estimate for estimate in result.parameters.estimates if estimate.is_alone]
    tables = [_parameters(result, before), *map(_comparison, result.comparisons)]
    if not result.ok:
        tables = [Table(f"Not to be relied on. {caption}", rows) for caption, rows in tables]
    printing = [f"print({listing.python})" for listing in result.comparisons]
    return View(
        [_figure(estimate) for estimate in alone[:_MOST_FIGURES]] if result.ok else [],
        "\n".join([question.script(), *printing]),
        notices=[
            Notice("passed" if result.ok else "failed", result.verdict),
            *(Notice("warning", warning) for warning in result.warnings),
        ],
        note=f"{result.description} The figures are posterior medians. The downloaded fit opens "
        "with po.load, and may hold rows of your data.",
        tables=tables,
        report=f"/fits/{key}/{REPORT}",
        downloads={label: f"/fits/{key}/{name}" for label, name in _DOWNLOADS.items()},
        command=question.command(),
    )


def _figure(estimate: Estimate) -> Figure:
    python = f"post[{estimate.name!r}].median"
    return Figure(estimate.name, estimate.median, python, lambda median: estimate.cells[0])


def _parameters(result: Result, before: Result | None) -> Table:
    listing = result.parameters
    header = ["Parameter", *_HEADINGS, "Prior"]
    rows = [[estimate.name, *estimate.cells, estimate.prior] for estimate in listing.estimates]
    if before is None:
        return Table(_caption(listing), [header, *rows])
    earlier = {estimate.name: estimate for estimate in before.parameters.estimates}
    for row, estimate in zip(rows, listing.estimates, strict=True):
        row[-1:-1] = _move(estimate, earlier.get(estimate.name))
        row.append(_earlier_prior(estimate, earlier.get(estimate.name)))
    header[-1:] = ["Median before", "Moved by", "Prior", "Prior before"]
    beside = "beside the fit before the priors changed" + ("" if before.ok else ", which failed")
    return Table(f"{_caption(listing)}, {beside}", [header, *rows])


def _move(now: Estimate, before: Estimate | None) -> Sequence[str]:
    if before is None:
        return ["", ""]
    if not before.spread > 0:  # it was fixed
        return [before.cells[0], ""]
    return [before.cells[0], f"{(now.median - before.median) / before.spread:+z.1f} sd"]


def _earlier_prior(now: Estimate, before: Estimate | None) -> str:
    if before is None:
        return ""
    return "the same" if before.prior and before.prior == now.prior else before.prior


def _comparison(listing: Listing) -> Table:
    rows = [[estimate.name, *estimate.cells] for estimate in listing.estimates]
    return Table(_caption(listing), [["Quantity", *_HEADINGS], *rows])


def _caption(listing: Listing) -> str:
    if len(listing.estimates) == listing.total:
        return listing.title
    rest = "the script prints" if listing.python else "the downloaded table has"
    return f"{listing.title}: the first {len(listing.estimates)} of {listing.total:,} ({rest} more)"
