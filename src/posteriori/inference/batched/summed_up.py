"""`SummedUp`: a posterior from batches, which holds none of the rows and says so."""

from dataclasses import dataclass
from typing import Any

from posteriori.errors import ModelError
from posteriori.inference.posterior import Posterior
from posteriori.reductions.conjugacy import Exact


@dataclass(frozen=True, eq=False, repr=False)
class SummedUp(Posterior):
    """Its model has only a few rows, which stand in for the labels and ranges of all."""

    def require_rows(self, purpose: str) -> None:
        raise ModelError(
            f"{purpose} needs the {self.rows:,} fitted rows, which a fit from batches does not "
            "keep. Fit them in memory, as posteriori.data.read_table(data)."
        )

    def update(self, more: Any, **options: Any) -> Posterior:
        if not isinstance(self.solution.closed_form, Exact):
            raise ModelError(
                "A fit from batches keeps no rows, so only a closed form can be updated. Fit the "
                "old and the new rows together."
            )
        return super().update(more, **options)
