"""`Findings`: a table of statistics, with what they mean in plain sentences."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from posteriori.errors import ModelError, printable
from posteriori.posterior.marginals.display import aligned

if TYPE_CHECKING:
    import pandas as pd

# Printed findings fit on a screen; the rest is in `to_frame()` and `problems`.
_MOST_ROWS = 30
_MOST_PROBLEMS = 6


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """`problems` say what is amiss, and `notes` what else a reader should know."""

    title: str
    heading: str
    names: Sequence[str]
    columns: Mapping[str, np.ndarray]
    problems: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def ok(self) -> bool:
        """Whether nothing is amiss."""
        return not self.problems

    def to_frame(self) -> pd.DataFrame:
        """The table as a pandas frame."""
        import pandas as pd

        return pd.DataFrame(dict(self.columns), index=pd.Index(self.names, name=self.heading))

    def __repr__(self) -> str:
        return as_lines([self.title, *aligned(self._cells()).splitlines(), *self._sentences()])

    def _repr_html_(self) -> str:
        from posteriori.plots.page import notebook_cell

        cells = [list(map(printable, row)) for row in self._cells()]
        return notebook_cell([printable(self.title)], cells, map(printable, self._sentences()))

    def _cells(self) -> list[list[str]]:
        rows = [["", *self.columns]]
        for place, name in enumerate(self.names[:_MOST_ROWS]):
            rows.append([name, *(_cell(column[place]) for column in self.columns.values())])
        return rows

    def _sentences(self) -> list[str]:
        """What stands below the table."""
        return [
            *_more(len(self.names) - _MOST_ROWS, "rows, in .to_frame()"),
            *self.problems[:_MOST_PROBLEMS],
            *_more(len(self.problems) - _MOST_PROBLEMS, "problems, in .problems"),
            *self.notes,
        ]


def as_lines(lines: Sequence[str]) -> str:
    """The lines as one text that is safe to print."""
    return "\n".join(map(printable, lines))


def require_count(name: str, value: object, least: int) -> None:
    """Refuse an option that is not a whole number from `least` up."""
    if not isinstance(value, Integral) or int(value) < least:
        raise ModelError(f"{name}= needs a whole number from {least} up, not {value!r}.")


def _more(count: int, what: str) -> list[str]:
    return [f"... {count} more {what}"] if count > 0 else []


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:z.1f}" if 100 <= abs(value) < 1e9 else f"{value:z.3g}"
