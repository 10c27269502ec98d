"""Coefficients that share one prior sd, turned so that the data see them one by one.

With the design U S V', the values V'b have the prior of b, and each meets one row of U'y alone. So
they are eliminated as group effects are, with no matrix to factorise, and the rest of b keeps its
prior. This serves ridge regression, on more columns than rows too, and a single smooth.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from posteriori.graph import Node, as_node, symbol
from posteriori.linalg import triangular
from posteriori.reductions.analysis.effects import Effect
from posteriori.reductions.gaussian.blocks import EffectBlock
from posteriori.reductions.gaussian.sufficient_statistics import QRStatistics
from posteriori.reductions.gaussian.system import GaussianSystem

_FEWEST, _MOST_DIRECTIONS = 5, 3000
_MOST_BESIDE = 40  # other columns, whose products are kept for each direction


def ridge_block(shared: Sequence[EffectBlock], rows: int, width: int) -> EffectBlock | None:
    """The largest block with one sd, if that is unknown or there are too few rows to settle it."""

    def gains(block: EffectBlock) -> bool:
        effect = block.effect
        if effect.scale is None or effect.correlated or block.root.size > 1:
            return False
        if width - effect.size > _MOST_BESIDE:
            return False
        is_dear = not block.is_fixed or effect.size > 2 * rows
        return is_dear and _FEWEST <= min(effect.size, rows) <= _MOST_DIRECTIONS

    return max(filter(gains, shared), key=lambda each: each.effect.size, default=None)


class RidgeSystem(GaussianSystem):
    """The system of squares without groups, in which `ridge` is one of the `shared` blocks."""

    def __init__(
        self, squares: QRStatistics, ridge: EffectBlock, shared: Sequence[EffectBlock], *args: Any
    ) -> None:
        place = [each.effect for each in shared].index(ridge.effect)
        start = sum(each.effect.size for each in shared[:place])
        design, rest = (x.shared for x in squares.split(slice(start, start + ridge.effect.size)))
        self.axes, lengths, directions = np.linalg.svd(design.T, full_matrices=False)
        along = directions @ rest
        self.original, root = ridge.effect, as_node(ridge.effect.scale).reshape(())
        self.turned = replace(ridge.effect, scale=root, deviation=symbol("turned", lengths.shape))
        super().__init__(
            QRStatistics(
                lengths[:, None, None], along[:, None], triangular(rest - directions.T @ along)
            ),
            [
                EffectBlock(
                    self.turned, ridge.scale if ridge.scale is None else ridge.scale.reshape(())
                )
            ],
            [*shared[:place], *shared[place + 1 :]],
            *args,
        )

    def standard_values(self, normals: dict[Effect, Node]) -> tuple[dict[Effect, Any], Any]:
        z: Any = normals[self.original].reshape(-1)
        is_whole = len(z) == self.turned.size
        seen = z if is_whole else z @ self.axes
        found, log_jacobian = super().standard_values(normals | {self.turned: seen})
        v = found.pop(self.turned)
        v = self.axes @ v if is_whole else z + self.axes @ (v - seen)
        return found | {self.original: v.reshape(self.original.deviation.shape)}, log_jacobian
