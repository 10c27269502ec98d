"""The model of each run of a batch's rows, with the unknowns of the model of all rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from posteriori.data import Table
from posteriori.formula import FormulaRecipe
from posteriori.formula.design.moments import Pool, own_rows
from posteriori.model import Model

# Few enough to stay in the cache, and enough to repay building a model
_CHUNK_ROWS, _CHUNK_NUMBERS = 2**17, 2**23


@dataclass(frozen=True, eq=False)
class Chunks:
    """`width` is about the number of columns of the design matrix."""

    recipe: FormulaRecipe
    pseudo_observations: Table
    width: int

    @property
    def first(self) -> int:
        """The position of a chunk's own first row in its model."""
        return self.pseudo_observations.rows or 0

    def of(self, batch: Table) -> Iterator[Table]:
        """The batch in runs of nearly equal length."""
        count = batch.rows or 0
        size = max(min(_CHUNK_ROWS, _CHUNK_NUMBERS // self.width), self.first, 1)
        size = -(-count // -(-count // size))
        return (batch.take(slice(k, k + size)) for k in range(0, count, size))

    def model(self, chunk: Table, pool: Pool = own_rows) -> Model:
        """The model of the stand-ins, which have no weight, and then the chunk's complete rows."""
        model = self.recipe.build(self.pseudo_observations.followed_by(chunk), pool)
        (observed,) = model.observations
        weights = np.ones(model.rows) if observed.weights is None else observed.weights.copy()
        weights[: self.first] = 0
        return replace(model, observations=(replace(observed, weights=weights),))
