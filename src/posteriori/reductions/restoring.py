"""The way back from a reduction that is a graph of the kept unknowns and fresh normal draws."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from posteriori.codegen.batches import Batch
from posteriori.distributions import Distribution
from posteriori.graph import Node, substitute, symbol, symbols_in
from posteriori.graph.structure import positions_of, take
from posteriori.methods.threads import Workers
from posteriori.model.model import given_draws
from posteriori.reductions.reduction import Restore, Values

_BLOCK_NUMBERS = 90_000


def batch_of(
    expressions: Sequence[Node], values: Values, count: int, normals: Sequence[Node] = ()
) -> tuple[Batch, np.ndarray]:
    """The expressions as a function of rows that hold some `values` and then the `normals`.

    Also returns the first columns of those rows.
    """
    used = symbols_in(expressions)
    kept = [each for each in values if each in used]
    starts = np.cumsum([0, *(each.size for each in [*kept, *normals])])
    x = symbol("x", (int(starts[-1]),))
    places = {
        each: start
        + (positions_of(each.shape) if each in values else positions_of(each.shape[::-1]).T)
        for each, start in zip([*kept, *normals], starts, strict=False)
    }
    inputs = {each: take(x, positions) for each, positions in places.items()}
    columns = [values[each].reshape(count, each.size) for each in kept] or [np.zeros((count, 0))]
    table = np.hstack(columns) if len(columns) > 1 else columns[0]
    return Batch(substitute(expressions, inputs), x, count), table


def restorer(expressions: Mapping[Node, Node], normals: Sequence[Node] = ()) -> Restore:
    """Draws of each removed symbol from its expression. `normals` are drawn as standard normal."""

    def restore(values: Values, count: int, rng: np.random.Generator, workers: Workers) -> Values:
        batch, kept = batch_of(list(expressions.values()), values, count, normals)
        x = batch.x
        table = np.empty((count, batch.width))
        block = max(1, _BLOCK_NUMBERS // max(x.size, batch.width))

        def fill(rows: slice, seed: int) -> None:
            shape = (len(table[rows]), x.size)
            points = standard_normals(seed, shape) if normals else np.empty(shape)
            points[:, : kept.shape[1]] = kept[rows]
            batch(points, table[rows])

        fill_blocks(fill, table, block, rng, workers)
        return dict(zip(expressions, batch.split(table), strict=True))

    return restore


def sampler(posteriors: Mapping[Node, Distribution]) -> Restore:
    """Draws of each removed symbol from a distribution whose parameters may be expressions."""

    def restore(values: Values, count: int, rng: np.random.Generator, workers: Workers) -> Values:
        def fill(table: np.ndarray, posterior: Distribution, rows: slice, seed: int) -> None:
            shape = table[rows].shape[: table.ndim - len(posterior.event_shape)]
            part = {node: x[rows] for node, x in values.items()}
            given = given_draws(posterior, part, len(shape) - 1)
            table[rows] = given.draw(np.random.Generator(np.random.SFC64(seed)), shape)

        found = {node: np.empty((count, *node.shape)) for node in posteriors}
        for node, table in found.items():
            block = max(1, _BLOCK_NUMBERS // node.size)
            fill_blocks(partial(fill, table, posteriors[node]), table, block, rng, workers)
        return found

    return restore


def fill_blocks(
    fill: Callable[[slice, int], None],
    table: np.ndarray,
    block: int,
    rng: np.random.Generator,
    workers: Workers,
) -> None:
    """Each block of rows has its own seed, so the draws do not depend on the threads."""
    blocks = [slice(first, first + block) for first in range(0, len(table), block)]
    seeds = rng.integers(2**63, size=len(blocks))
    jobs = [partial(fill, *each) for each in zip(blocks, seeds, strict=True)]
    workers.run(jobs, 30 * table.size * (len(jobs) > 1))


def standard_normals(seed: int, shape: tuple[int, int]) -> np.ndarray:
    """By the Box-Muller transform, which vectorises, and so takes half the time of NumPy's own.

    The angles have single precision, where sines are fastest; the tails come from the radii.
    """
    rng, size = np.random.Generator(np.random.SFC64(seed)), shape[0] * shape[1]
    pairs = np.empty((2, (size + 1) // 2))
    radii = rng.random(out=pairs[0])  # all in place, since fresh memory costs more than the sums
    np.log(np.subtract(1, radii, out=radii), out=radii)
    np.sqrt(np.multiply(radii, -2, out=radii), out=radii)
    angles = rng.random(len(radii), np.float32)
    angles *= 2 * np.pi
    np.sin(angles, out=pairs[1])
    pairs[1] *= radii
    radii *= np.cos(angles, out=angles)
    return pairs.ravel()[:size].reshape(shape)
