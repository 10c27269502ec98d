"""Walking over draws in cache-sized blocks, and setting aside those that cannot be judged."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

FEWEST_DRAWS = 10  # shorter chains leave Geyer's sum without a term
_BLOCK_VALUES = 2**17  # in smaller blocks, threads mostly wait for the interpreter
_BLOCKS_PER_FETCH = 2
# If chains change value this often, one that never does is stuck rather than unlucky.
_MANY_MOVES = 40


def as_chains(draws: ArrayLike) -> np.ndarray:
    """Draws shaped (chain, draw, ...); a flat array is one chain."""
    draws = np.asarray(draws)
    if draws.ndim == 0 or 0 in draws.shape[:2] or draws.dtype.kind not in "biuf":
        raise ValueError(
            f"Draws must be numbers shaped (chain, draw, ...), not {draws.dtype} {draws.shape}."
        )
    return draws[None] if draws.ndim == 1 else draws


def blocks(draws: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """The scalars a few at a time, as contiguous floats shaped (scalar, chain, draw)."""
    chains, length = draws.shape[:2]
    columns = draws.reshape(chains, length, -1)
    step = max(_BLOCK_VALUES // (chains * length), 1)
    fetch = step * _BLOCKS_PER_FETCH
    for first in range(0, columns.shape[2], fetch):
        # Gathering many neighbours at once uses each cache line of a wide array in full.
        near = columns[:, :, first : first + fetch]
        if columns.shape[2] > fetch:
            near = near.copy("K")
        for start in range(0, near.shape[2], step):
            block = near[:, :, start : start + step].transpose(2, 0, 1)
            where = slice(first + start, first + start + len(block))
            yield where, np.ascontiguousarray(block, np.float64)


def per_scalar(
    measure: Callable[[np.ndarray], ArrayLike], draws: ArrayLike, outputs: int = 1
) -> np.ndarray:
    """Apply `measure` to blocks, giving (output, ...), with NaN for draws that show nothing.

    Those are draws that are too few, not finite, constant, or stuck in one chain.
    """
    draws = as_chains(draws)
    results = np.full((outputs, draws[0, 0].size), np.nan)
    if draws.shape[1] >= FEWEST_DRAWS:
        with np.errstate(all="ignore"):
            for where, block in blocks(draws):
                usable = _usable(block)
                if usable.all():
                    results[:, where] = measure(block)
                elif usable.any():
                    results[:, where][:, usable] = measure(block[usable])
    return results.reshape(outputs, *draws.shape[2:])


def halves(block: np.ndarray) -> np.ndarray:
    """Each chain as two, without the middle draw of an odd number."""
    scalars, chains, length = block.shape
    if length % 2:
        block = np.delete(block, length // 2, axis=2)
    return block.reshape(scalars, 2 * chains, length // 2)


def standardized(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The block with mean 0 and sd 1, and its sd, for draws of any magnitude."""
    flat = block.reshape(len(block), -1)
    size = flat.shape[1]
    centred = flat - flat.sum(axis=1, keepdims=True) / size
    unit: float | np.ndarray = 1.0
    squares = np.vecdot(centred, centred)
    if not 1e-200 < squares.min() <= squares.max() < 1e200:
        unit = np.abs(centred).max(axis=1)
        centred /= unit[:, None]
        squares = np.vecdot(centred, centred)
    sd = np.sqrt(squares / (size - 1))
    centred *= (1 / sd)[:, None]
    return centred.reshape(block.shape), sd * unit


def stuck_chains(draws: ArrayLike) -> np.ndarray:
    """Which chains keep one value through their first or second half, shaped (chain, ...)."""
    draws = as_chains(draws)
    half = draws.shape[1] // 2
    first = (draws[:, :half] == draws[:, :1]).all(axis=1)
    return first | (draws[:, half:] == draws[:, -1:]).all(axis=1)


def _usable(block: np.ndarray) -> np.ndarray:
    usable = np.isfinite(block.sum(axis=(1, 2)))
    split = halves(block)
    if (split[:, :, 0] == split[:, :, -1]).any():
        moves = np.count_nonzero(split[:, :, 1:] != split[:, :, :-1], axis=2)
        moving = np.count_nonzero(moves, axis=1)
        usual = moves.sum(axis=1) / moving
        # A rare event may well be absent from a whole chain.
        by_chance = usual < min(_MANY_MOVES, split.shape[2] - 1)
        usable &= (moving == split.shape[1]) | by_chance
    return usable
