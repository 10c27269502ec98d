"""What all subcommands print, and their exit statuses."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from posteriori.errors import printable

if TYPE_CHECKING:
    from posteriori.posterior.marginals.marginal import Marginal
    from posteriori.posterior.posterior import Posterior

DONE, FAILED, BAD_INPUT, UNRELIABLE, INTERRUPTED = 0, 1, 2, 3, 130


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def show(text: str) -> None:
    """Print a result."""
    print(_printable_lines(text))


def tell(text: str) -> None:
    """Print a message that is no part of the result."""
    print(_printable_lines(text), file=sys.stderr)


def show_json(value: object) -> None:
    """Print strict JSON, unrounded. A number that is not finite is null."""
    print(json.dumps(_plain(value), indent=2, allow_nan=False))


def describe(posterior: Posterior, explain: bool = False) -> str:
    """The table of estimates, then what was done with the data, or with `explain` every step."""
    table = repr(posterior)
    notes = "\n".join(note for note in posterior.model.notes if note not in table)
    return f"{table}\n\n{posterior.explain() if explain else notes}".rstrip()


def as_json(posterior: Posterior) -> dict[str, object]:
    """The verdict and a summary of each scalar."""
    return {
        "method": posterior.method,
        "ok": posterior.ok,
        "problems": posterior.problems,
        "remarks": posterior.remarks,
        "rows": posterior.rows,
        "seed": posterior.settings.seed,
        "notes": posterior.model.notes,
        "priors": {name: repr(prior) for name, prior in posterior.priors.items()},
        "summary": statistics(posterior),
    }


def statistics(posterior: Posterior) -> dict[str, dict[str, float | str]]:
    """The mean, sd, interval and diagnostics of each scalar, by name, and any `note` on them."""
    return statistics_by_name([posterior[name] for name in posterior])


def statistics_by_name(marginals: Sequence[Marginal]) -> dict[str, dict[str, float | str]]:
    """The same for any marginals of one fit."""
    from posteriori.posterior.marginals.moments import why_missing
    from posteriori.posterior.marginals.quantity import statistics_of

    if not marginals:
        return {}
    found = statistics_of(marginals, 0.95)
    columns = {key: column.tolist() for key, column in found.items()}
    if notes := why_missing(found):
        columns = {"median": columns["median"], **columns, "note": notes}
    rows = zip(*columns.values(), strict=True)
    names = [name for marginal in marginals for name in marginal.scalar_names()]
    named = zip(names, rows, strict=True)
    return {name: dict(zip(columns, row, strict=True)) for name, row in named}


def status_of(posterior: Posterior) -> int:
    """The exit status for a fit."""
    return DONE if posterior.ok else UNRELIABLE


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
