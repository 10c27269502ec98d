"""`Fit`: the plain record of a model, its rows, and the solution that was found for them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING

from posteriori.data import Table
from posteriori.errors import ModelError
from posteriori.inference.settings import Settings
from posteriori.inference.solution import Solution
from posteriori.inference.tally import Tally, tally_of
from posteriori.model import Model

if TYPE_CHECKING:
    from posteriori.storage import Saved

# Up to this many rows a fit costs no more than an update, and keeps the rows for other uses.
MOST_ROWS_KEPT = 2000


class MissingRows(Enum):
    """Why a fit cannot use its rows. Each value ends the sentence that refuses such a use."""

    ABSORBED = (
        "needs the fitted rows, which an exact posterior does not keep once it is updated past "
        f"{MOST_ROWS_KEPT:,} of them. Give the rows, or fit them together."
    )
    READ_IN_BATCHES = (
        "needs the {rows:,} fitted rows, which a fit from batches does not keep. Fit them in "
        "memory, as posteriori.data.read_table(data)."
    )
    NOT_SAVED = (
        "needs the fitted rows, which the file does not hold. Save the fit with rows=True, or fit "
        "the rows again."
    )
    NO_FUNCTION = (
        "needs the model function, which a file does not hold. Pass it again, as in "
        "po.load(path, model=function). For a formula with a class as its family, pass that class."
    )


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A model, its rows and their solution. Predicting, updating and criticism are functions of it.

    With `missing_rows`, the model and the table hold at most a few pseudo-observations, which
    stand for the labels and ranges of the real rows. `file` has the contents that such a fit was
    loaded from, and `can_update` says whether they suffice for an update. A fit that `is_prior`
    has seen no outcome: its rows only say what to predict.

    `files` names where each lot of rows was read from, with None for data in memory. A
    `known_tally` counts rows that the model may no longer hold.
    """

    model: Model
    table: Table
    solution: Solution
    settings: Settings
    missing_rows: MissingRows | None = None
    file: Saved | None = None
    can_update: bool = True
    is_prior: bool = False
    files: tuple[str | None, ...] = ()
    known_tally: Tally | None = None

    @property
    def ok(self) -> bool:
        """Whether the answer passed its checks."""
        return not self.solution.problems

    @property
    def problems(self) -> list[str]:
        """What failed, each with the parameter, the likely cause and a remedy."""
        return [str(problem) for problem in self.solution.problems]

    @property
    def rows(self) -> int:
        """The number of rows of the longest observation, with those that were let go."""
        return 0 if self.is_prior else self.model.rows + self.solution.absorbed_rows

    @property
    def tally(self) -> Tally:
        """The rows that all observations used, and the count that their weights stand for."""
        if self.known_tally is not None:
            return self.known_tally
        if self.is_prior or self.solution.absorbed_rows:
            return Tally(self.rows, self.rows)
        return tally_of(self.model, self.table)

    def require_rows(self, purpose: str) -> None:
        """Refuse what needs the fitted rows, if the fit does not hold them."""
        if self.missing_rows is not None:
            raise ModelError(f"{purpose} {self.missing_rows.value.format(rows=self.rows)}")

    def require_outcomes(self) -> None:
        """Refuse what needs observed outcomes, if this is a prior."""
        if self.is_prior:
            raise ModelError(
                "This is a prior, which has seen no outcome. Call .update(data) first."
            )
