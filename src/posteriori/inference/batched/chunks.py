"""The model of each run of a batch's rows, with the unknowns of the model of all rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from posteriori.data import Table
from posteriori.formula import FormulaRecipe
from posteriori.formula.design.moments import Pool, own_rows
from posteriori.model import Model

# Rows in a chunk: enough to repay building its model, and few enough for a column to stay in cache
_CHUNK_ROWS = 2**17
# Numbers in a chunk's design matrix: 64 MB
_CHUNK_NUMBERS = 2**23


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
        longest = max(min(_CHUNK_ROWS, _CHUNK_NUMBERS // self.width), self.first, 1)
        size = math.ceil(count / math.ceil(count / longest))
        return (batch.take(slice(k, k + size)) for k in range(0, count, size))

    def model(self, chunk: Table, pool: Pool = own_rows) -> Model:
        """The model of the pseudo-observations, with no weight, and the chunk's complete rows."""
        model = self.recipe.build(self.pseudo_observations.followed_by(chunk), pool)
        (observed,) = model.observations
        weights = np.ones(model.rows) if observed.weights is None else observed.weights.copy()
        weights[: self.first] = 0
        return replace(model, observations=(replace(observed, weights=weights),))
