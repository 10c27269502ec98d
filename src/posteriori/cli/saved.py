"""`posteriori update`, `show` and `compare`: the subcommands that start from a saved fit."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from posteriori.cli import files, options, output
from posteriori.cli.fit import whatever_the_verdict
from posteriori.cli.results import Wanted
from posteriori.errors import DataError, ForeignFile, ModelError, UnreliableWarning

if TYPE_CHECKING:
    from posteriori.posterior.posterior import Posterior

UPDATE_EXAMPLES = """\b
Examples:
  posteriori update plants.fit june.csv --save plants.fit
  posteriori update plants.fit june.csv --save both.fit --report both.html
"""
SHOW_EXAMPLES = """\b
Examples:
  posteriori show plants.fit --explain
  posteriori show plants.fit --prob "water > 2" --report plants.html
  posteriori show plants.fit --means soil --effect water
  posteriori show plants.fit --export estimates.csv
"""
COMPARE_EXAMPLES = """\b
Examples:
  posteriori compare plants.fit simpler.fit
  posteriori compare plants.fit simpler.fit --json
"""


def load_fit(path: str) -> "Posterior":
    """The posterior in a file, which must hold one."""
    from posteriori.posterior.fitting import load
    from posteriori.posterior.posterior import Posterior

    try:
        found = load(path)
    except ForeignFile as error:
        raise DataError(f"{error} Name a fit that `posteriori fit --save` wrote.") from None
    if not isinstance(found, Posterior):
        raise DataError(f"'{path}' holds a conjugate belief, and no fit. Use po.load in Python.")
    return found


def update(
    saved: options.Saved,
    file: options.File,
    sheet: options.Sheet = None,
    save: options.Save = None,
    no_rows: options.NoRows = False,
    again: Annotated[
        bool, typer.Option("--again", help="Add rows even if the fit seems to have them.")
    ] = False,
    report: options.Report = None,
    export: options.Export = None,
    prob: options.Prob = None,
    means: options.Means = None,
    effect: options.Effect = None,
    explain: options.Explain = False,
    as_json: options.Json = False,
) -> None:
    """Add the rows of a table to a saved fit, which keeps its priors."""
    from posteriori.cli.repeats import refuse_repeated_rows
    from posteriori.data import read_table

    wanted = Wanted(
        as_json, explain, prob or (), report, export, save, no_rows, means or (), effect or ()
    )
    wanted.check([file])
    replace(wanted, save=None, no_rows=False).check([saved])
    before = load_fit(saved)
    table = read_table(file, sheet=sheet)
    after = whatever_the_verdict(lambda: before.update(table))
    if not again and not before.solution.absorbed_rows:
        refuse_repeated_rows(before.table, table, file)
    if save is None:
        output.tell(f"'{saved}' is unchanged. To keep the update, add --save PATH.")
    elif not after.ok and files.is_same(save, saved):
        output.tell(f"The update failed its checks, so '{saved}' is unchanged.")
        wanted = replace(wanted, save=None)
    raise typer.Exit(wanted.deliver(after))


def show(
    saved: options.Saved,
    report: options.Report = None,
    export: options.Export = None,
    prob: options.Prob = None,
    means: options.Means = None,
    effect: options.Effect = None,
    explain: options.Explain = False,
    as_json: options.Json = False,
) -> None:
    """Print a saved fit, answer questions about it, or write its report."""
    wanted = Wanted(
        as_json, explain, prob or (), report, export, means=means or (), effects=effect or ()
    )
    wanted.check([saved])
    raise typer.Exit(wanted.deliver(load_fit(saved)))


def compare(
    saved: Annotated[
        list[str], typer.Argument(metavar="SAVED...", help="Two or more fits of the same rows.")
    ],
    export: options.Export = None,
    as_json: options.Json = False,
) -> None:
    """Rank saved fits by how well they predict each row from the others."""
    from posteriori.inference.recipes import formula_of
    from posteriori.posterior import assessment

    if len(set(saved)) < 2:
        raise ModelError("compare needs two or more saved fits, as in: compare a.fit b.fit")
    files.require_writable({"--export": export}, saved)
    fits = {path: load_fit(path) for path in saved}
    for path, fit in fits.items():
        fit.fit.require_rows(f"Comparing '{path}'")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnreliableWarning)  # the problems are printed
        found = assessment.compare(fits)
    failed = [f"{path!r} failed its own checks." for path, fit in fits.items() if not fit.ok]
    recipes = {path: formula_of(fits[path].model) for path in found.names}
    formulas = {path: recipe.text if recipe else "" for path, recipe in recipes.items()}
    header = ["file", "formula", *found.columns]
    statistics = zip(*(column.tolist() for column in found.columns.values()), strict=True)
    rows = [[*model, *numbers] for model, numbers in zip(formulas.items(), statistics, strict=True)]
    ok = found.ok and not failed
    if as_json:
        verdict = {"ok": ok, "problems": [*found.problems, *failed], "notes": found.notes}
        output.show_json(verdict | {"models": [dict(zip(header, x, strict=True)) for x in rows]})
    else:
        legend = (f"{path}: {text}" for path, text in formulas.items())
        output.show("\n".join([repr(found), *failed, "", *legend]))
    if export is not None:
        files.write_table(export, header, rows)
    raise typer.Exit(output.DONE if ok else output.UNRELIABLE)
