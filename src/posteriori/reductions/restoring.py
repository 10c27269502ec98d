"""Drawing back the unknowns that a reduction removed, given draws of those that it kept."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from posteriori.arrays import FloatArray
from posteriori.codegen.batches import Batch
from posteriori.distributions import Distribution
from posteriori.graph import Node, substitute, symbol, symbols_in, topological
from posteriori.graph.structure import positions_of, take
from posteriori.methods.threads import Workers
from posteriori.model.model import given_draws
from posteriori.reductions.reduction import Restore, Values

_BLOCK_NUMBERS = 90_000  # drawn at a time; they take 720 kB, and so stay in a core's cache
_LARGE_ORDER = 250  # rows and columns from which a matrix no longer stays in that cache
_ROWS_IN_A_PRODUCT = 200  # draws that meet such a matrix together
_COST_PER_NUMBER = 30  # instructions, roughly; the workers decide by this whether to use threads


def restorer(expressions: Mapping[Node, Node], normals: Sequence[Node] = ()) -> Restore:
    """Draws of each removed symbol from its expression. `normals` are drawn as standard normal."""

    def restore(values: Values, count: int, rng: np.random.Generator, workers: Workers) -> Values:
        outputs = list(expressions.values())
        # NumPy multiplies a large matrix by many draws at once, and compiled code by one at a time.
        is_wide = any(map(_has_large_matrix, topological(outputs)))
        batch, kept = batch_of(outputs, values, count, normals, may_compile=not is_wide)
        table = np.empty((count, batch.width))
        rows_per_block = max(1, _BLOCK_NUMBERS // max(batch.x.size, batch.width))
        rows_per_block = max(rows_per_block, _ROWS_IN_A_PRODUCT * is_wide)

        def fill(rows: slice, seed: int) -> None:
            shape = (len(table[rows]), batch.x.size)
            points = standard_normals(seed, shape) if normals else np.empty(shape)
            points[:, : kept.shape[1]] = kept[rows]
            batch(points, table[rows])

        fill_blocks(fill, table, rows_per_block, rng, workers)
        return dict(zip(expressions, batch.split(table), strict=True))

    return restore


def _has_large_matrix(node: Node) -> bool:
    is_product = node.op == "matmul" and node.args[0].op == "constant" and node.shape[1] == 1
    return is_product and min(node.args[0].shape) >= _LARGE_ORDER


def sampler(posteriors: Mapping[Node, Distribution]) -> Restore:
    """Draws of each removed symbol from a distribution whose parameters may be expressions."""

    def restore(values: Values, count: int, rng: np.random.Generator, workers: Workers) -> Values:
        def fill(table: FloatArray, posterior: Distribution, rows: slice, seed: int) -> None:
            batch_shape = table[rows].shape[: table.ndim - len(posterior.event_shape)]
            given = {node: draws[rows] for node, draws in values.items()}
            conditional = given_draws(posterior, given, len(batch_shape) - 1)
            table[rows] = conditional.draw(np.random.Generator(np.random.SFC64(seed)), batch_shape)

        tables: Values = {node: np.empty((count, *node.shape)) for node in posteriors}
        for node, table in tables.items():
            rows_per_block = max(1, _BLOCK_NUMBERS // node.size)
            fill_blocks(partial(fill, table, posteriors[node]), table, rows_per_block, rng, workers)
        return tables

    return restore


def batch_of(
    expressions: Sequence[Node],
    values: Values,
    count: int,
    normals: Sequence[Node] = (),
    may_compile: bool = True,
) -> tuple[Batch, FloatArray]:
    """The expressions as a function of rows that hold some `values` and then the `normals`.

    Also returns the first columns of those rows: the `count` draws of the values that are used.
    """
    used = symbols_in(expressions)
    kept = [node for node in values if node in used]
    x = symbol("x", (sum(node.size for node in [*kept, *normals]),))
    inputs, start = {}, 0
    for node in [*kept, *normals]:
        # Normals may lie in any order; they are laid out with their first axis running fastest.
        order = positions_of(node.shape) if node in values else positions_of(node.shape[::-1]).T
        inputs[node] = take(x, start + order)
        start += node.size
    columns = [values[node].reshape(count, node.size) for node in kept] or [np.zeros((count, 0))]
    table = np.hstack(columns) if len(columns) > 1 else columns[0]
    return Batch(substitute(expressions, inputs), x, count * may_compile), table


def fill_blocks(
    fill: Callable[[slice, int], None],
    table: FloatArray,
    block: int,
    rng: np.random.Generator,
    workers: Workers,
) -> None:
    """Call `fill(rows, seed)` for `block` rows at a time.

    Each block has its own seed, so the draws do not depend on the threads.
    """
    blocks = [slice(first, first + block) for first in range(0, len(table), block)]
    seeds = rng.integers(2**63, size=len(blocks))
    jobs = [partial(fill, rows, seed) for rows, seed in zip(blocks, seeds, strict=True)]
    workers.run(jobs, _COST_PER_NUMBER * table.size if len(jobs) > 1 else 0)


def standard_normals(seed: int, shape: tuple[int, int]) -> FloatArray:
    """By the Box-Muller transform, which vectorises, and so takes half the time of NumPy's own.

    radius = √(-2 log U), and the pair is radius * (cos, sin) of a uniform angle. The angles have
    single precision, where sines are fastest; the tails come from the radii.
    """
    rng = np.random.Generator(np.random.SFC64(seed))
    size = shape[0] * shape[1]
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
