"""Tables of estimates, as frames and as text."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

    from posteriori.posterior.marginals.marginal import Marginal

# Longer arrays are shown by their first few elements.
_LONGEST_SHOWN, _SHOWN_OF_LONG = 30, 5


def as_frame(names: Sequence[str], columns: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """A frame of floats with a row per name."""
    import pandas as pd

    table = np.array([*columns.values()], float)
    return pd.DataFrame(table.T, as_index(names, "parameter"), list(columns), copy=False)


def as_index(labels: Sequence[Any], name: str | None = None) -> pd.Index:
    """An index. pandas holds text as UTF-8, so a lone surrogate is spelled out as it is printed."""
    import pandas as pd

    try:
        return pd.Index(labels, name=name)
    except UnicodeEncodeError:
        return pd.Index([printable(x) if isinstance(x, str) else x for x in labels], name=name)


def format_number(value: float, sd: float) -> str:
    """The value to the third digit of its sd, which shows the answer at any scale."""
    if not math.isfinite(value):
        return str(value)
    if not 0 < sd < math.inf:
        return f"{value:.6g}"
    last_digit = math.floor(math.log10(sd)) - 2
    if -7 < last_digit < 6 or (abs(value) > 1e3 * sd and last_digit > -12 and abs(value) < 1e12):
        return f"{value:z.{max(-last_digit, 0)}f}"
    first_digit = math.floor(math.log10(max(abs(value), sd)))
    return f"{value:.{min(first_digit - last_digit, 16)}e}"


@np.errstate(all="ignore")  # the draws of a failed fit may be infinite
def table_cells(marginals: Sequence[Marginal]) -> list[list[str]]:
    """A header, then rows of the mean, sd, 95% interval and, for draws, their diagnostics."""
    rows = [["", "mean", "sd", "2.5%", "97.5%", "R-hat", "ESS"]]
    for marginal in marginals:
        names = marginal.scalar_names()
        count = len(names) if len(names) <= _LONGEST_SHOWN else _SHOWN_OF_LONG
        figures = marginal.head(count).figures()
        for k, name in enumerate(names[:count]):
            sd, rhat = figures["sd"][k], figures["rhat"][k]
            spread = sd if sd < math.inf else (figures["upper"][k] - figures["lower"][k]) / 4
            row = [
                format_number(figures[key][k], spread) for key in ("mean", "sd", "lower", "upper")
            ]
            ess = min(figures["ess_bulk"][k], figures["ess_tail"][k])
            checks = ["", ""] if math.isnan(rhat) else [f"{rhat:.2f}", f"{ess:.0f}"]
            rows.append([printable(name), *row, *checks])
        if count < len(names):
            rows.append([f"... {len(names) - count} more"] + [""] * 6)
    if not any(row[-1] for row in rows[1:]):
        rows = [row[:-2] for row in rows]
    return rows


def format_table(marginals: Sequence[Marginal]) -> str:
    """The table of estimates as text."""
    return aligned(table_cells(marginals))


def aligned(cells: Sequence[Sequence[str]]) -> str:
    """Cells in columns, the first to the left and the others to the right."""
    rows = [[printable(cell) for cell in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )


def printable(name: str) -> str:
    """Labels come from files, and must not steer the terminal."""
    if name.isprintable():
        return name
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in name)
