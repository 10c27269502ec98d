"""Gaussian effects with a known pattern of dependence: areas, relatives, times."""

from posteriori.distributions.structured.normals import (
    ICAR,
    PrecisionSumNormal,
    StructuredNormal,
    with_precision,
)
from posteriori.distributions.structured.structure import Structure

__all__ = ["ICAR", "PrecisionSumNormal", "Structure", "StructuredNormal", "with_precision"]
