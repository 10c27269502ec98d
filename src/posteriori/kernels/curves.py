"""What a model tells of the curves in it that a finite basis stands for.

After a fit, a check asks of each whether its basis limits the answer. A `key` names the entry of
the recipe that holds a grown basis.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from posteriori.arrays import BoolArray, FloatArray
from posteriori.distributions import Distribution
from posteriori.graph import Node, Operand, Tensor, is_symbolic
from posteriori.kernels.basis import Basis

# Entries of a recipe by their keys, as plain values that a file can hold.
Grown: TypeAlias = Mapping[str, float | list[float]]

# In spans of the input: the lengths that a basis serves at first
USUAL_LENGTHS = (1 / 25, 20.0)
# The share of a prior that each end of a first range need not serve
_TAIL = 0.005
# Long lengths cost little, so the range goes this factor past that end of the prior.
_ROOM_ABOVE_PRIOR = 3.0
# A basis still serves lengths that lie these factors below and above its range.
SLACK_BELOW = 2.0
SLACK_ABOVE = 1.3
# A wall that keeps chains near a grown range stands this factor further out again.
_WALL_BEYOND_SLACK = 1.25
# How far the log of a length can stray past a wall.
_WALL_WIDTH = 0.03
# Of a place on Morton's curve, shared among the inputs
_BITS = 32

# For a range of lengths that limits the answer: one that the user stated, and one that cannot grow
STATED_REMEDY = "Widen lengths=, or leave it out."
OPEN_REMEDY = "Add terms for a season, or use a smoother kernel, or a series such as po.AR."


class Curve(NamedTuple):
    """The `values` of a function of one input at `x`, with the `sd` of its prior."""

    values: Node
    x: FloatArray
    sd: Operand
    rows: BoolArray | None = None  # those that it applies to, if not all
    is_of_location: bool = True  # and not of a further parameter, such as sigma


class Spline(NamedTuple):
    """A penalised spline, with its `columns` in each row."""

    name: str
    curve: Curve
    knots: int
    columns: FloatArray
    knots_key: str | None  # None if the user stated their number
    spread: float  # that the default prior of the sd follows
    spread_key: str | None  # None if the user stated that prior


class Functions(NamedTuple):
    """A basis at some points: the columns that no penalty reaches, and the `penalised` ones.

    The weight of column j has the precision Σ_p roughness[p, j] / sd[p]².
    """

    free: FloatArray
    penalised: FloatArray
    roughness: FloatArray


class Smoother(Protocol):
    """A kind of basis, which can be laid out in other sizes."""

    def fit(self, x: FloatArray, size: tuple[int, ...]) -> Mapping[str, FloatArray]: ...

    def at(self, x: FloatArray, fitted: Mapping[str, FloatArray]) -> Functions: ...

    def larger(self, x: FloatArray, size: tuple[int, ...]) -> list[tuple[int, ...]]: ...


class Surface(NamedTuple):
    """A penalised smooth of a cycle or of several `inputs`. Its curve runs `along_z_curve`."""

    name: str
    curve: Curve
    inputs: FloatArray
    sds: Sequence[Operand]
    size: tuple[int, ...]
    functions: Functions
    smoother: Smoother
    size_key: str | None  # None if the user stated the size


class Plane(NamedTuple):
    """A process's two `inputs`, and the basis of a kernel for a range of lengths."""

    inputs: FloatArray
    basis: Callable[..., Basis]


class Process(NamedTuple):
    """A Gaussian process, whose basis serves the lengths from `shortest` to `longest`."""

    name: str
    length: Operand
    shortest: float
    longest: float
    key: str | None  # None if the user stated the range
    remedy: str  # for a range that limits the answer
    is_held: bool = False  # whether the length cannot leave the range
    is_only_remarked: bool = False  # whether a stated range may limit the answer
    # Only a process with one RBF or Matérn kernel in one input has these.
    curve: Curve | None = None
    nu: float = np.inf
    over: tuple[float, float] = (0.0, 0.0)
    is_fourier: bool = False  # whether its basis is `fourier_basis`, and not `sines`
    plane: Plane | None = None  # in two inputs, where its curve runs `along_z_curve`


BasisRecord: TypeAlias = Spline | Surface | Process


class CurveKeeper(Protocol):
    """A model under construction, with the bases that its recipe has `grown`."""

    grown: Grown
    curves: list[BasisRecord]

    def prior_of(self, number: Operand, /) -> Distribution | None: ...


def along_z_curve(points: FloatArray) -> FloatArray:
    """Each point's rank along Morton's curve, on which neighbours are mostly close in space."""
    bits = _BITS // points.shape[1]
    shares = (points - points.min(axis=0)) / np.maximum(np.ptp(points, axis=0), 1e-300)
    cells = (shares * (2**bits - 1)).astype(np.int64)
    codes = np.zeros(len(points), np.int64)
    for bit in reversed(range(bits)):
        for along in cells.T:
            codes = 2 * codes + (along >> bit & 1)
    return np.unique(codes, return_inverse=True)[1].astype(float)


def first_range(prior: Distribution | None, shortest: float, longest: float) -> list[float]:
    """The usual lengths and the middle half of the length's prior, less what that rules out."""
    is_known = prior is not None and prior.normalised and not is_symbolic(prior.leaves())
    if prior is None or not is_known or prior.event_shape or prior.support.low < 0:
        return [shortest, longest]
    lowest, low = (float(np.min(prior.quantile(level))) for level in (_TAIL, 0.25))
    high, highest = (float(np.max(prior.quantile(level))) for level in (0.75, 1 - _TAIL))
    return [max(lowest, min(shortest, low)), min(_ROOM_ABOVE_PRIOR * highest, max(longest, high))]


def wall(length: Operand, shortest: Operand, longest: Operand) -> Tensor:
    """A log density that is 0 within a range of lengths, and falls steeply outside it."""
    beyond = np.maximum(np.log(shortest / length), np.log(length / longest))
    return -0.5 * (np.maximum(beyond, 0.0) / _WALL_WIDTH) ** 2


def outer_wall(length: Operand, shortest: Operand, longest: Operand) -> Tensor:
    """The wall around a grown range, beyond which the basis could give a false mode.

    Draws come near it only if the range must grow again.
    """
    below, above = _WALL_BEYOND_SLACK * SLACK_BELOW, _WALL_BEYOND_SLACK * SLACK_ABOVE
    return wall(length, shortest / below, longest * above)
