"""`posteriori fit`: from a file and a formula to a checked posterior."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from posteriori.cli import output
from posteriori.errors import DataError, ModelError, UnreliableError, UnreliableWarning
from posteriori.progress import progress_bar

if TYPE_CHECKING:
    from posteriori.data import Table
    from posteriori.inference import Posterior

MOST_SEGMENTS = 10_000

EXAMPLES = """\b
Examples:
  posteriori fit plants.csv "height ~ water + soil + (1 | bench)"
  posteriori fit plants.csv "flowered ~ water" --family bernoulli --json
  posteriori fit plants.csv "height ~ water" --prior "water=Normal(0, 5)"
  posteriori fit plants.csv "height ~ water" --by soil
"""
_FAMILIES = (
    "The outcome's distribution: gaussian, student_t, lognormal, bernoulli, binomial, poisson, "
    "negative_binomial, zero_inflated_poisson, zero_inflated_negative_binomial, gamma, beta, "
    "weibull, exponential, ordinal or categorical."
)


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def fit(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="A CSV, TSV, Excel, Parquet or JSON Lines file; - reads a pipe."
        ),
    ],
    formula: Annotated[
        str, typer.Argument(metavar="FORMULA", help='The model, as in "y ~ x + (1 | group)".')
    ],
    family: Annotated[str, _option("NAME", _FAMILIES)] = "gaussian",
    link: Annotated[
        str | None,
        _option("NAME", "identity, log, logit, probit or cloglog; by default the usual."),
    ] = None,
    prior: Annotated[
        list[str] | None,
        _option("NAME=PRIOR", 'As in "x=Normal(0, 10)"; a number fixes the parameter. Repeatable.'),
    ] = None,
    weights: Annotated[str | None, _option("COLUMN", "How often each row counts.")] = None,
    censored: Annotated[
        str | None, _option("COLUMN", "Flags rows whose true outcome is at least the recorded one.")
    ] = None,
    se: Annotated[str | None, _option("COLUMN", "Each outcome's known standard error.")] = None,
    by: Annotated[str | None, _option("COLUMN", "Fit each label's rows on their own.")] = None,
    method: Annotated[str, _option("NAME", "The method; auto takes the cheapest.")] = "auto",
    seed: Annotated[int | None, _option("N", "Makes the result repeatable.")] = None,
    draws: Annotated[int, _option("N", "Draws per chain.")] = 1000,
    chains: Annotated[int, _option("N", "The number of chains.")] = 4,
    explain: Annotated[
        bool, typer.Option("--explain", help="Also show the priors and each step taken.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, unrounded.")] = False,
) -> None:
    """Fit a formula to a table, check the answer and print it."""
    from posteriori import inference
    from posteriori.data import read_table
    from posteriori.formula import formula_recipe, read_named_priors
    from posteriori.inference.settings import Settings

    if "~" in file and "~" not in formula:
        raise ModelError(f"The file comes before the formula: fit {formula} {file!r}")
    stated: dict[str, Any] = {"family": family, "link": link, "priors": read_named_priors(prior)}
    stated |= {"weights": weights, "censored": censored, "se": se}
    if seed is None:  # short enough to retype, and exact in every reader of JSON
        seed = int(np.random.default_rng().integers(10**9))
    how: dict[str, Any] = {"method": method, "seed": seed, "chains": chains}
    # Mistakes in the command show before a large file is read.
    columns = formula_recipe(formula, **stated).columns
    Settings(draws=draws, **how)
    table = read_table(file)

    def fit_rows(rows: "Table") -> "Posterior":
        quiet = False if by else None
        return whatever_the_verdict(
            lambda: inference.fit(formula, rows, draws=draws, progress=quiet, **how, **stated)
        )

    if by is not None:
        table.select(columns)
        raise typer.Exit(_fit_segments(table, by, fit_rows, as_json, explain))
    posterior = fit_rows(table)
    if as_json:
        output.show_json(output.as_json(posterior))
    else:
        output.show(output.describe(posterior, explain))
    raise typer.Exit(output.status_of(posterior))


def whatever_the_verdict(run: Callable[[], "Posterior"]) -> "Posterior":
    """The posterior even if it failed its checks; the output and the exit status say so."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnreliableWarning)
        try:
            return run()
        except UnreliableError as error:
            if error.posterior is None:
                raise
            return error.posterior


def _fit_segments(
    table: "Table",
    by: str,
    fit_rows: Callable[["Table"], "Posterior"],
    as_json: bool,
    explain: bool,
) -> int:
    """Fit and print each segment. One that cannot be fitted does not stop the others."""
    segments, statuses, results = _segments(table, by), set(), {}
    with progress_bar(f"Fitting each {by}", None if as_json else False) as report:
        for done, (label, rows) in enumerate(segments.items()):
            report(done / len(segments))
            try:
                posterior = fit_rows(table.take(rows))
            except (DataError, ModelError, UnreliableError) as error:
                output.tell(f"Error for {by} = {label}: {error}")
                doubtful = isinstance(error, UnreliableError)
                statuses.add(output.UNRELIABLE if doubtful else output.BAD_INPUT)
                results[label] = {"ok": False, "error": str(error)}
                continue
            statuses.add(output.status_of(posterior))
            if as_json:
                results[label] = output.as_json(posterior)
            else:
                output.show(f"== {by} = {label} ==\n{output.describe(posterior, explain)}\n")
    if as_json:
        output.show_json({"by": by, "ok": statuses == {output.DONE}, "segments": results})
    return output.BAD_INPUT if output.BAD_INPUT in statuses else max(statuses)


def _segments(table: "Table", by: str) -> dict[str, np.ndarray]:
    """The rows of each label."""
    from posteriori.data import encode

    levels, codes = encode(table.labels(by))
    if not 0 < len(levels) <= MOST_SEGMENTS:
        raise DataError(
            f"{by!r} has {len(levels):,} labels, but --by takes 1 to {MOST_SEGMENTS:,}. Many small "
            f"segments are better served by one fit with the term (1 | {by})."
        )
    counts = np.bincount(codes + 1)
    unlabelled, *parts = np.split(np.argsort(codes, kind="stable"), np.cumsum(counts)[:-1])
    if unlabelled.size:
        output.tell(
            f"Warning: {by!r} is missing in {unlabelled.size} of {len(codes)} rows, first in row "
            f"{unlabelled[0]} (counting from 0). They are in no segment."
        )
    return dict(zip(map(str, levels.tolist()), parts, strict=True))
