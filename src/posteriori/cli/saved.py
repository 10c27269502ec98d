"""`posteriori update`, `show` and `compare`: the subcommands that start from a saved fit."""

from dataclasses import replace
from typing import TYPE_CHECKING

import typer

from posteriori.cli import files, options, output
from posteriori.cli.fit import whatever_the_verdict
from posteriori.cli.results import Wanted
from posteriori.errors import DataError

if TYPE_CHECKING:
    from posteriori.inference import Posterior

UPDATE_EXAMPLES = """\b
Examples:
  posteriori update plants.fit june.csv --save plants.fit
  posteriori update plants.fit june.csv --save both.fit --report both.html
"""
SHOW_EXAMPLES = """\b
Examples:
  posteriori show plants.fit --explain
  posteriori show plants.fit --prob "water > 2" --report plants.html
  posteriori show plants.fit --export estimates.csv
"""
COMPARE_EXAMPLES = """\b
Examples:
  posteriori compare plants.fit simpler.fit
  posteriori compare plants.fit simpler.fit --json
"""


def load_fit(path: str) -> "Posterior":
    """The posterior in a file, which must hold one."""
    from posteriori.inference import Posterior
    from posteriori.inference.saving import load

    try:
        found = load(path)
    except DataError as error:
        if "not a file that posteriori saved" not in str(error):
            raise
        raise DataError(f"{error} Name a fit that `posteriori fit --save` wrote.") from None
    if not isinstance(found, Posterior):
        raise DataError(f"'{path}' holds a conjugate belief, and no fit. Use po.load in Python.")
    return found


def update(
    saved: options.Saved,
    file: options.File,
    save: options.Save = None,
    no_rows: options.NoRows = False,
    report: options.Report = None,
    export: options.Export = None,
    prob: options.Prob = None,
    explain: options.Explain = False,
    as_json: options.Json = False,
) -> None:
    """Add the rows of a table to a saved fit, which keeps its priors."""
    wanted = Wanted(as_json, explain, prob or (), report, export, save, no_rows)
    wanted.check([file])
    replace(wanted, save=None, no_rows=False).check([saved])
    before = load_fit(saved)
    after = whatever_the_verdict(lambda: before.update(file))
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
    explain: options.Explain = False,
    as_json: options.Json = False,
) -> None:
    """Print a saved fit, answer questions about it, or write its report."""
    wanted = Wanted(as_json, explain, prob or (), report, export)
    wanted.check([saved])
    raise typer.Exit(wanted.deliver(load_fit(saved)))
