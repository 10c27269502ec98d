"""Coefficients that share one prior sd, rotated so that the data see them one by one.

With the design U S V', the values V'b have the prior of b, and each meets one row of U'y alone. So
they are eliminated as group effects are, with no matrix to factorise, and the rest of b keeps its
prior. This serves ridge regression, on more columns than rows too, and a single smooth.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from posteriori.graph import Node, as_node, symbol
from posteriori.linalg import thin_svd, triangular
from posteriori.reductions.analysis.effects import Effect
from posteriori.reductions.gaussian.blocks import EffectBlock, column_spans
from posteriori.reductions.gaussian.groups import StandardValues
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics
from posteriori.reductions.gaussian.system import UNIT_NOISE, GaussianSystem, Likelihood

# In directions that the data see. Fewer have a Cholesky factor that is written out, and is cheap.
_MIN_DIRECTIONS = 5
# In directions. The one SVD takes time in their cube.
_MAX_DIRECTIONS = 3000
# In columns beside the block. Their products with each other are kept for every direction.
_MAX_OTHER_COLUMNS = 40
# A block with a known sd is diagonalised anyway, but in all of its directions. It gains from the
# rotation only if it has this many times more columns than there are rows.
_MIN_COLUMNS_PER_ROW = 2


def ridge_block(shared: Sequence[EffectBlock], rows: int, width: int) -> EffectBlock | None:
    """The largest block that gains from the rotation, in a design of that many rows and columns."""

    def gains(block: EffectBlock) -> bool:
        if block.is_flat or block.effect.correlated or block.scale.size > 1:
            return False
        if width - block.size > _MAX_OTHER_COLUMNS:
            return False
        if block.is_fixed and block.size <= _MIN_COLUMNS_PER_ROW * rows:
            return False
        return _MIN_DIRECTIONS <= min(block.size, rows) <= _MAX_DIRECTIONS

    return max(filter(gains, shared), key=lambda block: block.size, default=None)


class RidgeSystem(GaussianSystem):
    """The system for statistics without groups, in which `ridge` is one of the `shared` blocks."""

    def __init__(
        self,
        statistics: QRStatistics,
        ridge: EffectBlock,
        shared: Sequence[EffectBlock],
        likelihood: Likelihood = UNIT_NOISE,
    ) -> None:
        index = [block.effect for block in shared].index(ridge.effect)
        design, others = (part.shared for part in statistics.split(column_spans(shared)[index]))
        self.axes, singular_values, left_vectors = thin_svd(design.T)
        projections = left_vectors @ others
        by_direction = QRStatistics(
            own=singular_values[:, None, None],
            crossed=projections[:, None],
            shared=triangular(others - left_vectors.T @ projections),
        )

        self.original = ridge.effect
        self.rotated = replace(
            ridge.effect,
            scale=as_node(ridge.effect.scale).reshape(()),
            deviation=symbol("rotated", singular_values.shape),
        )
        multiplier = None if ridge.multiplier is None else ridge.multiplier.reshape(())
        grouped = [EffectBlock(self.rotated, multiplier)]
        super().__init__(by_direction, grouped, [*shared[:index], *shared[index + 1 :]], likelihood)

    def standard_values(self, normals: Mapping[Effect, Node]) -> StandardValues:
        z = normals[self.original].reshape(-1)
        sees_all = len(z) == self.rotated.size
        rotated_z = z if sees_all else z @ self.axes
        values, log_jacobian = super().standard_values({**normals, self.rotated: rotated_z})
        rotated_v = values.pop(self.rotated)
        # In the directions that the data do not see, z is a draw from the prior already.
        v = self.axes @ rotated_v if sees_all else z + self.axes @ (rotated_v - rotated_z)
        values[self.original] = as_node(v).reshape(self.original.deviation.shape)
        return StandardValues(values, log_jacobian)
