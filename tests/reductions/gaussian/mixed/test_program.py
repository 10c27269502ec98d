"""Each step of a program against NumPy, also where the last vector is partly filled."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from posteriori.reductions.gaussian.mixed.program import DenseTriangle, Program, table_for

POINTS = 11


def run(program, inputs, cells):
    """The cells' values, with a last axis of points."""
    program.write(np.arange(cells.size), cells.ravel())
    count = inputs.shape[-1]
    given, found = table_for(inputs.size // count, count), table_for(cells.size, count)
    given[:, :count] = inputs.reshape(-1, count)
    program.run(given, found)
    return found[:, :count].reshape(*cells.shape, count)


@pytest.mark.parametrize("in_registers", [False, True])
@pytest.mark.parametrize(("order", "count"), [(2, 1), (3, 2), (7, 4), (8, 5), (12, 11), (15, 9)])
def test_an_elimination_is_a_cholesky_factor(order, count, in_registers):
    rows = np.random.default_rng(0).normal(size=(POINTS, order, order + 2))
    matrices, program = rows @ rows.mT, Program()
    triangle = DenseTriangle(program, order, count)
    given = program.read(np.arange(order**2).reshape(order, order))
    program.add(triangle.cells, np.tri(order), given)
    triangle.factor() if in_registers else program.eliminate(triangle.cells, count)
    found = np.tril(run(program, matrices.T, triangle.cells).transpose(2, 0, 1))
    expected, diagonal = np.linalg.cholesky(matrices), (..., range(order), range(order))
    expected[diagonal] = 1 / expected[diagonal]
    assert_allclose(found[..., :count], expected[..., :count], rtol=1e-10)


@pytest.mark.parametrize("share", [0.1, 1.0])
def test_a_matrix_product_is_that_of_numpy(share):
    rng, program = np.random.default_rng(1), Program()
    matrix = rng.normal(size=(9, 7)) * (rng.random((9, 7)) < share)
    x, targets = rng.normal(size=(9, POINTS)), program.zeros(7)
    program.add_matrix_product(targets, matrix, program.read(np.arange(9)))
    assert_allclose(run(program, x, targets), matrix.T @ x, atol=1e-14)


def test_a_key_gives_the_normals_that_saved_fits_rely_on():
    def uniform(position):  # SplitMix64, started at the key's bits
        bits = (int(np.float64(0.3).view(np.uint64)) + position * 0x9E3779B97F4A7C15) % 2**64
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ bits >> shift) * multiplier % 2**64
        return (bits >> 12 | 1) / 2**52

    program = Program()
    z = run(
        program, np.array([[0.3]]), program.normals(program.read(np.array(0)), np.array([6, 7]))
    )
    radius, angle = np.sqrt(-2 * np.log(uniform(7))), 2 * np.pi * uniform(8)
    assert_allclose(z[:, 0], radius * np.array([np.cos(angle), np.sin(angle)]), rtol=1e-12)


def test_normals_are_normal_and_independent():
    program, keys = Program(), np.random.default_rng(2).random((1, 2000))
    z = run(program, keys, program.normals(program.read(np.array(0)), np.arange(1, 51)))
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    for power in (1, 2):
        assert abs(np.corrcoef(z**power) - np.eye(50)).max() < 4.5 / 2000**0.5
