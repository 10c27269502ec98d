"""`posteriori fit`: from a file and a formula to a checked posterior."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from posteriori.cli import options
from posteriori.cli.options import option
from posteriori.cli.results import Wanted
from posteriori.cli.segments import fit_segments
from posteriori.errors import ModelError, UnreliableError, UnreliableWarning

if TYPE_CHECKING:
    from distributed import Client

    from posteriori.inference.settings import Settings
    from posteriori.model import Recipe
    from posteriori.posterior.posterior import Posterior

EXAMPLES = """\b
Examples:
  posteriori fit plants.csv "height ~ water + soil + (1 | bench)"
  posteriori fit plants.csv "flowered ~ water" --family bernoulli --json
  posteriori fit plants.csv "height ~ water" --prior "water=Normal(0, 5)"
  posteriori fit plants.csv "height ~ water" --by soil
  posteriori fit plants.csv "height ~ water" --prob "water > 2"
  posteriori fit plants.csv "height ~ water" --save plants.fit --report plants.html
"""
_FAMILIES = (
    "The outcome's distribution: gaussian, student_t, skew_normal, quantile, lognormal, bernoulli, "
    "binomial, beta_binomial, zero_inflated_binomial, poisson, negative_binomial, geometric, "
    "zero_inflated_poisson, zero_inflated_negative_binomial, hurdle_poisson, "
    "hurdle_negative_binomial, hurdle_lognormal, hurdle_gamma, gamma, beta, zero_inflated_beta, "
    "zero_one_inflated_beta, weibull, loglogistic, exponential, cox, ordinal or categorical. By "
    "default gaussian, or weibull for Surv(). Repeat it, and --link, for several outcomes."
)


def fit(
    file: options.File,
    formula: Annotated[
        str, typer.Argument(metavar="FORMULA", help='The model, as in "y ~ x + (1 | group)".')
    ],
    family: Annotated[list[str] | None, option("NAME", _FAMILIES)] = None,
    link: Annotated[
        list[str] | None,
        option("NAME", "identity, log, logit, probit or cloglog; by default the usual."),
    ] = None,
    quantile: Annotated[
        float | None, option("LEVEL", "Fit this quantile of the outcome, such as 0.9.")
    ] = None,
    prior: Annotated[
        list[str] | None,
        option("NAME=PRIOR", 'As in "x=Normal(0, 10)"; a number fixes the parameter. Repeatable.'),
    ] = None,
    weights: Annotated[str | None, option("COLUMN", "How often each row counts.")] = None,
    sampling_weights: Annotated[
        str | None, option("COLUMN", "A survey's weights, scaled to the effective number of rows.")
    ] = None,
    censored: Annotated[
        str | None, option("COLUMN", "Flags rows whose true outcome is at least the recorded one.")
    ] = None,
    se: Annotated[str | None, option("COLUMN", "Each outcome's known standard error.")] = None,
    matrix: Annotated[
        list[str] | None,
        option("NAME=FILE", "A matrix or table of neighbours that the formula names. Repeatable."),
    ] = None,
    nl: Annotated[
        bool, typer.Option("--nl", help="The formula is a curve, whose parameters have formulas.")
    ] = False,
    rescor: Annotated[
        bool | None,
        typer.Option("--rescor/--no-rescor", help="Correlate the errors of Gaussian outcomes."),
    ] = None,
    by: Annotated[str | None, option("COLUMN", "Fit each label's rows on their own.")] = None,
    method: Annotated[str, option("NAME", "The method; auto takes the cheapest.")] = "auto",
    seed: Annotated[int | None, option("N", "Makes the result repeatable.")] = None,
    draws: Annotated[int, option("N", "Draws per chain.")] = 1000,
    chains: Annotated[int, option("N", "The number of chains.")] = 4,
    batch_rows: Annotated[
        int | None, option("N", "Read the file N rows at a time, as is done with a large one.")
    ] = None,
    cluster: Annotated[
        str | None, option("ADDRESS", "A Dask scheduler, to take the segments, batches or chains.")
    ] = None,
    sheet: options.Sheet = None,
    save: options.Save = None,
    no_rows: options.NoRows = False,
    report: options.Report = None,
    export: options.Export = None,
    prob: options.Prob = None,
    means: options.Means = None,
    effect: options.Effect = None,
    explain: options.Explain = False,
    as_json: options.Json = False,
) -> None:
    """Fit a formula to a table, check the answer and print it."""
    from posteriori.data import read_table
    from posteriori.formula import formula_recipe, read_named_priors
    from posteriori.inference.cluster import connected
    from posteriori.inference.settings import Settings

    if "~" in file and "~" not in formula:
        raise ModelError(f"The file comes before the formula: fit {formula} {file!r}")
    stated: dict[str, Any] = {"family": _per_outcome(family), "link": _per_outcome(link)}
    stated |= {"priors": read_named_priors(prior), "nl": nl, "rescor": rescor}
    stated |= {"weights": weights, "sampling_weights": sampling_weights}
    stated |= {"censored": censored, "se": se, "quantile": quantile}
    stated |= {"matrices": _named_files(matrix or [])}
    if seed is None:  # short enough to retype, and exact in every reader of JSON
        seed = int(np.random.default_rng().integers(10**9))
    # Mistakes in the command show before a large file is read.
    recipe = formula_recipe(formula, **stated)
    settings = Settings(method=method, seed=seed, chains=chains, draws=draws)
    wanted = Wanted(
        as_json, explain, prob or (), report, export, save, no_rows, means or (), effect or ()
    )
    wanted.check([file])
    if by is not None and batch_rows is not None:
        raise ModelError("--by holds all rows in memory. Leave --batch-rows out.")
    if by is not None and cluster is not None and (save or report):
        raise ModelError(
            "Segments fitted on a cluster write no files here. Use --export or --json."
        )
    data = file if sheet is None else read_table(file, sheet=sheet)
    with nullcontext() if cluster is None else connected(cluster) as client:
        if by is None:
            posterior = _fitted(recipe, settings, data, batch_rows=batch_rows, client=client)
            status = wanted.deliver(posterior)
        else:
            fit_rows, table = partial(_fitted, recipe), read_table(data)
            status = fit_segments(table, recipe, by, fit_rows, settings, wanted, file, client)
    raise typer.Exit(status)


def _named_files(words: list[str]) -> dict[str, str]:
    for word in words:
        if "=" not in word:
            raise ModelError(f"--matrix needs a name and a file, as in A=kin.csv, not {word!r}.")
    return {name.strip(): file for name, _, file in (word.partition("=") for word in words)}


def _per_outcome(given: list[str] | None) -> str | list[str] | None:
    """An option that is given once holds for all outcomes."""
    return given[0] if given and len(given) == 1 else given or None


def _fitted(
    recipe: "Recipe",
    settings: "Settings",
    data: object,
    batch_rows: int | None = None,
    client: "Client | None" = None,
) -> "Posterior":
    from posteriori.inference.fitting import fitted
    from posteriori.posterior.posterior import Posterior

    return whatever_the_verdict(
        lambda: Posterior(fitted(recipe, data, settings, batch_rows, client))
    )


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
