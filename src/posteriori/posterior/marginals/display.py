"""Tables of estimates, as frames and as text."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.errors import printable
from posteriori.posterior.marginals.moments import REASONS, why_missing
from posteriori.posterior.marginals.quantity import Quantity

if TYPE_CHECKING:
    import pandas as pd

# Elements of an array that is shown in full.
_LONGEST_SHOWN = 30
# Elements that are shown of a longer one.
_SHOWN_OF_LONG = 5
_HEADER = ("", "median", "mean", "sd", "2.5%", "97.5%", "R-hat", "ESS", "note")
_ESTIMATES = ("median", "mean", "sd", "lower", "upper")
# A 95% interval is about this many sds wide, which gives a scale where the sd is infinite.
_SDS_IN_INTERVAL = 4


def as_frame(names: Sequence[str], columns: Mapping[str, FloatArray]) -> pd.DataFrame:
    """A frame of floats with a row per name.

    If a mean or an sd is missing, the median leads, and the name of the columns says why.
    """
    import pandas as pd

    # Only the gravest reason, since pandas hides columns to make room for it.
    found = set(why_missing(columns))
    reason = next((reason for reason in REASONS if reason in found), None)
    if reason:
        columns = {"median": columns["median"], **columns}
    header = pd.Index(list(columns), name=reason)
    table = np.array([*columns.values()], float)
    return pd.DataFrame(table.T, as_index(names, "parameter"), header, copy=False)


def as_index(labels: Sequence[object], name: str | None = None) -> pd.Index:
    """An index. pandas holds text as UTF-8, so a lone surrogate is spelled out as it is printed."""
    import pandas as pd

    try:
        return pd.Index(labels, name=name)
    except UnicodeEncodeError:
        spelled = [printable(label) if isinstance(label, str) else label for label in labels]
        return pd.Index(spelled, name=name)


def printed_scale(sd: float, width: float) -> float:
    """What sets the digits of a row: its sd, or without one the width of its interval."""
    return sd if sd < math.inf else width / _SDS_IN_INTERVAL


def format_number(value: float, sd: float) -> str:
    """The value to the third digit of its sd, which shows the answer at any scale."""
    if not math.isfinite(value):
        return str(value)
    if not 0 < sd < math.inf:
        return f"{value:.6g}"
    # The powers of ten of the last and the first digit to show.
    last_digit = math.floor(math.log10(sd)) - 2
    first_digit = math.floor(math.log10(max(abs(value), sd)))
    has_few_zeros = -7 < last_digit < 6
    # An exponent saves no room on a value that needs many digits anyway.
    has_many_digits = abs(value) > 1e3 * sd
    is_of_moderate_size = last_digit > -12 and abs(value) < 1e12
    if has_few_zeros or (has_many_digits and is_of_moderate_size):
        return f"{value:z.{max(-last_digit, 0)}f}"
    return f"{value:.{min(first_digit - last_digit, 16)}e}"


@np.errstate(all="ignore")  # the draws of a failed fit may be infinite
def table_cells(marginals: Sequence[Quantity]) -> list[list[str]]:
    """A header, then rows of the mean, sd, 95% interval and, for draws, their diagnostics.

    If a mean or an sd is missing, the median leads, and a note says why.
    """
    rows = [row for marginal in marginals for row in _rows_of(marginal)]
    unused: set[str] = set()
    for telling, optional in ("R-hat", ("R-hat", "ESS")), ("note", ("median", "note")):
        if not any(row[_HEADER.index(telling)] for row in rows):
            unused.update(optional)
    shown = [place for place, heading in enumerate(_HEADER) if heading not in unused]
    return [[row[place] for place in shown] for row in [list(_HEADER), *rows]]


def _rows_of(marginal: Quantity) -> Iterator[list[str]]:
    names = marginal.scalar_names()
    count = len(names) if len(names) <= _LONGEST_SHOWN else _SHOWN_OF_LONG
    columns = marginal.head(count).statistics()
    notes = why_missing(columns) or [""] * count
    for position, name in enumerate(names[:count]):
        row = {key: column[position] for key, column in columns.items()}
        scale = printed_scale(row["sd"], row["upper"] - row["lower"])
        estimates = [format_number(row[key], scale) for key in _ESTIMATES]
        ess = min(row["ess_bulk"], row["ess_tail"])
        diagnostics = ["", ""] if math.isnan(row["rhat"]) else [f"{row['rhat']:.2f}", f"{ess:.0f}"]
        yield [printable(name), *estimates, *diagnostics, notes[position]]
    if count < len(names):
        yield [f"... {len(names) - count} more"] + [""] * (len(_HEADER) - 1)


def format_table(marginals: Sequence[Quantity]) -> str:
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
