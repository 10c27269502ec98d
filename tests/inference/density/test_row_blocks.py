"""A sum over rows in blocks, against the kernel of the whole graph. All data are simulated."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import posteriori as po
from posteriori.codegen.kernel import Kernel
from posteriori.data import read_table
from posteriori.formula.reading import formula_recipe
from posteriori.graph import symbol
from posteriori.graph.external import externals_in
from posteriori.inference.density import density_of
from posteriori.inference.density.row_blocks import Programs, in_row_blocks
from posteriori.inference.density.splitting import split_at_external, with_rows_in_blocks
from posteriori.methods.gaussians import Gaussian
from posteriori.methods.proposals.ascent import laplace

ROWS = 8195  # three blocks, of which the last overlaps
RNG = np.random.default_rng(0)
DATA = {
    **dict(zip("xz", RNG.normal(size=(2, ROWS)), strict=True)),
    "hit": RNG.integers(0, 2, ROWS),
    "count": RNG.poisson(3, ROWS),
    "grade": RNG.integers(0, 4, ROWS),
    "time": RNG.exponential(size=ROWS),
    "w": RNG.integers(0, 3, ROWS),
    "g": RNG.integers(0, 7, ROWS),
}
CASES = {
    "weights": ("hit ~ x + z", {"family": "bernoulli", "weights": "w"}),
    "a shape": ("count ~ x + w + offset(z)", {"family": "negative_binomial"}),
    "cutpoints": ("grade ~ x", {"family": "ordinal"}),
    "categories": ("grade ~ x + z", {"family": "categorical"}),
    "two predictors": ("time ~ x; sigma ~ z", {"family": "student"}),
    "censoring": ("Surv(time, hit) ~ x + z", {"family": "weibull"}),
    "groups": ("count ~ x + (1 + z | g)", {"family": "poisson"}),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_those_of_the_whole_graph(name):
    formula, options = CASES[name]
    density = density_of(formula_recipe(formula, **options).build(read_table(DATA)))
    log_density, x = density.coordinates.log_density, density.coordinates.x
    split = split_at_external(with_rows_in_blocks(log_density), x, threads=2)
    points = np.random.default_rng(1).normal(0, 0.3, (35, density.size))
    values, gradients = map(np.array, zip(*map(density.target, points), strict=True))
    assert_allclose(split.values(points), values, rtol=1e-11)
    slopes = split.gradients(points, 1e-3 * np.eye(density.size))[1]
    assert_allclose(1e3 * slopes, gradients, rtol=1e-4, atol=0.02)
    # The curvature from one step of each product, against that from a step of each coordinate
    found = split.expansion(points[0], np.eye(density.size), 1e-6)
    stepped = [density.target(points[0] + step)[1] for step in 1e-6 * np.eye(density.size)]
    assert_allclose(found.value, values[0], rtol=1e-11)
    assert_allclose(found.curvature, 1e6 * (gradients[0] - stepped), rtol=1e-3, atol=0.1)
    has_lookups = name in ("a shape", "cutpoints", "groups")
    assert (split.function.for_curvature() is split.function) == has_lookups


def test_a_rough_version_stands_for_all_rows_even_if_they_have_a_period():
    rows, b = 120_000, symbol("b", (2,))
    matrix = np.column_stack([np.ones(rows), np.arange(rows) % 15 == 0])
    terms = po.Bernoulli(expit(matrix @ b)).log_density(np.arange(rows) % 5 == 0)
    function = externals_in([in_row_blocks(terms)])[0].value
    point = np.array([[-1.0, 2.0]])
    exact = Kernel(np.sum(terms), b)(point[0])[0]
    assert_allclose(function.values(point), exact, rtol=1e-11)
    assert function.rough().cost < function.cost / 10
    assert_allclose(function.rough().values(point), exact, rtol=0.02)


def test_rows_that_depend_on_each_other_are_declined():
    b = symbol("b", (2,))
    eta = np.column_stack([DATA["x"], DATA["z"]]) @ b
    assert in_row_blocks(np.cumsum(eta) ** 2) is None
    assert in_row_blocks(eta * eta[::-1]) is None


def test_tables_of_one_structure_share_their_machine_code():
    def sum_and_code(column, power):
        b = symbol("b", (2,))
        terms = (np.column_stack([DATA[column], DATA["w"]]) @ b - DATA["time"]) ** power
        function = externals_in([in_row_blocks(terms, programs)])[0].value
        assert_allclose(function.values(np.ones((1, 2))), Kernel(np.sum(terms), b)([1, 1])[0])
        return function._compiled[True]

    programs = Programs()
    assert sum_and_code("x", 3) is sum_and_code("z", 3) is not sum_and_code("z", 5)


def test_one_pass_and_a_sample_of_the_rows_find_the_mode_and_its_curvature():
    rng = np.random.default_rng(2)
    matrix, b = np.column_stack([np.ones(60_000), rng.normal(size=(60_000, 2))]), symbol("b", (3,))
    counts = rng.poisson(np.exp(matrix @ [-1.0, 0.5, 0.2]))
    log_likelihood = in_row_blocks(counts * (matrix @ b) - np.exp(matrix @ b))
    split = split_at_external(log_likelihood + np.sum(-(b**2) / 2), b, threads=1)
    passes, summed = [], split.function._summed
    split.function._summed = lambda *arguments: passes.append(1) or summed(*arguments)
    mode = laplace(split, Gaussian(np.zeros(3), np.full(3, 0.1)))

    mean, scale = mode.gaussian.mean, mode.gaussian.scale_matrix
    rates = np.exp(matrix @ mean)
    assert mode.converged and len(passes) == 1
    assert_allclose(((counts - rates) @ matrix - mean) @ scale, 0, atol=0.01)
    curvature = (matrix.T * rates) @ matrix + np.eye(3)
    assert_allclose(scale.T @ curvature @ scale, np.eye(3), atol=0.002)
    assert_allclose(mode.log_density, split.values(mean[None]), rtol=0, atol=0.02)
