"""The sparse system against the dense algebra of the model as it was stated."""

import pickle
from dataclasses import replace

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import posteriori as po
from posteriori.data import read_table
from posteriori.distributions.structured import Structure, StructuredNormal
from posteriori.graph import evaluate, substitute, value_and_gradient
from posteriori.methods.threads import Workers
from posteriori.model import Model, coordinates_of
from posteriori.model.function import FunctionRecipe
from posteriori.reductions.analysis.linear import linear_gaussian
from posteriori.reductions.gaussian.collapse import arguments_at
from posteriori.reductions.gaussian.limits import Unsuitable
from posteriori.reductions.gaussian.sparse import draws, in_parts
from posteriori.reductions.gaussian.sparse.collapse import sparse_reduction
from posteriori.reductions.gaussian.sparse.left_out import left_out_densities
from posteriori.reductions.gaussian.sparse.system import SparseSystem

ROWS = 60
RNG = np.random.default_rng(0)
DATA = {
    "a": np.arange(ROWS) % 12,
    "b": RNG.permutation(np.arange(ROWS) % 7),
    "x": RNG.normal(size=ROWS),
    "w": RNG.integers(0, 3, ROWS).astype(float),
    "y": RNG.normal(size=ROWS) + np.arange(ROWS) % 12 / 4,
}
# A ring of nine areas, a pair and an island
GRAPH = linalg.block_diag(np.roll(np.eye(9), 1, axis=0), np.eye(2, k=1), 0)
GRAPH = sparse.csr_array(GRAPH + GRAPH.T)
DEGREES = sparse.diags_array(np.maximum(GRAPH.sum(0), 1))
BENDS = np.diff(np.eye(12), 2, axis=0)
BASIS = RNG.normal(size=(ROWS, 5))


def scales(m):
    m.s, m.t, m.sigma = po.HalfNormal(1), po.HalfNormal(1), po.HalfNormal(1)


def crossed(m, a, b, x, w, y):
    scales(m)
    m.mu, m.beta = po.Flat(), po.Normal(1, 2)
    m.u, m.z = po.Normal(m.mu, m.s).per(a), po.Normal(0, 1).per(b)
    m.observe(y, po.Normal(m.u[a] + m.t * m.z[b] + m.beta * x, m.sigma * (1 + x**2)), weights=w)


def slopes(m, a, b, x, y):
    scales(m)
    m.corr, m.beta = po.LKJ(2, 2), po.MultivariateNormal([1, 0], cov=[[2, 1], [1, 3]])
    m.u = po.MultivariateNormal([0, 0], sd=[m.s, m.t], corr=m.corr).per(a)
    m.v = po.Normal(0, m.t).per(b)
    mean = m.beta[0] + m.u[a, 0] + (m.beta[1] + m.u[a, 1]) * x + m.v[b]
    m.observe(y, po.Normal(mean, m.sigma))


def areas(m, a, x, y):
    scales(m)
    m.mu, m.beta = po.Flat(), po.Laplace(0, 1)
    m.u, m.v = po.ICAR(GRAPH, m.s, scaled=True).per(a), po.Normal(0, m.t).per(a)
    m.observe(np.exp(y), po.LogNormal(m.mu + m.beta * x + m.u[a] + m.v[a], m.sigma))


def proper_areas(m, a, y):
    scales(m)
    m.rho, m.mu = po.Uniform(0, 1), po.Normal(0, 3)
    m.u = po.MultivariateNormal(m.mu, precision=(DEGREES - m.rho * GRAPH) / m.s**2)
    m.observe(y, po.Normal(m.t * m.u[np.asarray(a)], m.sigma))


def trend_and_smooth(m, a, y):
    scales(m)
    m.line = po.Normal(0, 5).per(2)
    m.u = StructuredNormal(
        Structure.from_precision(BENDS.T @ BENDS, np.vander(range(12), 2).T), m.s
    )
    m.v = po.Normal(0, np.exp(-m.t * np.arange(5))).per(5)
    mean = m.line[0] + m.line[1] * a + m.u[np.asarray(a)] + BASIS @ m.v
    m.observe(y, po.Normal(mean, m.sigma))


def series(m, a, b, y):
    scales(m)
    m.phi = po.Uniform(-1, 1).per(2)
    m.level = po.RandomWalk(m.s, start=po.Normal(0, 3)).over(a**2)
    m.cycle = po.AR(partial=m.phi, sd=m.t).over(b)
    m.observe(y, po.Normal(m.level[a**2] + m.cycle[b], m.sigma))


MODELS = [crossed, slopes, areas, proper_areas, trend_and_smooth, series]
each_model = pytest.mark.parametrize("function", MODELS, ids=lambda function: function.__name__)


def reduced(function, data=DATA):
    model = FunctionRecipe(function).build(read_table(data))
    linear = linear_gaussian(model, structured=True)
    system = SparseSystem(linear, 10**6)
    return model, sparse_reduction(model, linear, system), system


def some_values(smaller, count, spread=0.5):
    coordinates = coordinates_of(smaller)
    return coordinates.constrain(
        np.random.default_rng(1).normal(0, spread, (count, coordinates.x.size))
    )


def dense_posterior(model, values):
    """The log integral over the other unknowns, and their free numbers' mean and precision."""
    given = model.substituted(values)
    coordinates = coordinates_of(Model(given.unknowns, given.observations))
    size = coordinates.x.size
    height, gradient = value_and_gradient(coordinates.log_density, coordinates.x)
    at = [evaluate([height, gradient], {coordinates.x: x}) for x in np.eye(size + 1, size, k=-1)]
    precision = at[0][1] - np.array([gradient for _, gradient in at[1:]])
    mean = np.linalg.solve(precision, at[0][1])
    integral = at[0][0] + mean @ at[0][1] / 2 - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2
    return integral, coordinates, mean, precision


@each_model
def test_the_integral_is_that_of_dense_algebra(function):
    model, reduction, _ = reduced(function)
    values = {node: x[0] for node, x in some_values(reduction.model, 1).items()}
    assert all(node.size <= 4 for node in values)
    (found,) = evaluate(
        pickle.loads(pickle.dumps([substitute(reduction.model.factors, values)]))[0], {}
    )
    assert_allclose(found, dense_posterior(model, values)[0], rtol=1e-10)


@each_model
def test_the_gradient_is_that_of_differences(function):
    _, reduction, system = reduced(function)
    (arguments,) = arguments_at(system.arguments, some_values(reduction.model, 1), 1)
    value, gradient = system.log_likelihood_and_gradient(system.point(arguments))
    steps = 1e-6 * np.eye(len(arguments))
    ends = [
        [system.log_likelihood(system.point(arguments + k * h)) for h in steps] for k in (1, -1)
    ]
    assert_allclose(value, system.log_likelihood(system.point(arguments)), rtol=1e-12)
    is_free = np.arange(len(arguments)) != 1
    assert_allclose(gradient[is_free], (np.subtract(*ends) / 2e-6)[is_free], rtol=1e-5, atol=1e-6)


@each_model
def test_effects_are_drawn_from_their_conditional_posterior(function):
    model, reduction, _ = reduced(function)
    distinct, repeats = some_values(reduction.model, 2, spread=0.15), 1000
    values = {node: np.tile(x.T, repeats).T for node, x in distinct.items()}
    with Workers(1) as workers:
        drawn = reduction.restore(values, 2 * repeats, np.random.default_rng(2), workers)
    given = {node: x[1] for node, x in distinct.items()}
    _, coordinates, mean, precision = dense_posterior(model, given)
    free = np.empty((repeats, len(mean)))
    for unknown in coordinates.model.unknowns:
        own = unknown.prior.support.unconstrain(drawn[unknown.symbol][1::2])
        free[:, coordinates.places[unknown.symbol]] = own
    z = (free - mean) @ np.linalg.cholesky(precision)
    assert abs(z.mean(0)).max() < 4.5 / repeats**0.5
    assert abs(np.cov(z.T) - np.eye(len(mean))).max() < 4.5 * (2 / repeats) ** 0.5


@pytest.mark.parametrize("function", MODELS[:-1], ids=lambda function: function.__name__)
def test_a_shared_factor_gives_each_point_its_own_mean_and_covariance(function):
    _, reduction, system = reduced(function)
    size = system.design.size
    arguments = arguments_at(system.arguments, some_values(reduction.model, 8, spread=0.2), 8)
    sampler = draws._Sampler(system, arguments)
    sampler.alone_cost = np.inf
    cluster = sampler._cluster(np.arange(8))
    anchor = sampler._anchor(sampler.weights.mean(0), sampler.given.mean(0))
    order = len(anchor.mean)
    for point in (0, 5):
        x = sampler._by_series(cluster, np.full(order + 1, point), anchor, np.eye(order, order + 1))
        factor = system.factor(sampler.weights[point])
        mean = factor.solve(system.products(sampler.weights[point, 0], sampler.given[point]))
        covariance, root = factor.solve(np.eye(size)), x[:, :-1] - x[:, -1:]
        sds = np.sqrt(covariance.diagonal())
        assert abs((x[:, -1] - mean) / sds).max() < draws.TOLERANCE
        assert abs((root @ root.T - covariance) / np.outer(sds, sds)).max() < 2 * draws.TOLERANCE


@pytest.mark.parametrize(
    ("s", "sigma", "level"), [(1e-9, 1, 0), (1e-40, 1, 0), (1, 1e-3, 0), (1, 1, 1e5), (30, 1, 1e5)]
)
def test_no_digits_are_lost_at_tiny_scales_or_far_from_zero(s, sigma, level):
    def one_row_each(m, y):
        m.s, m.sigma, m.mu = po.HalfNormal(1), po.HalfNormal(1), po.Normal(0, 1e6)
        m.u = po.MultivariateNormal(0, precision=(DEGREES - GRAPH / 2) / m.s**2)
        m.observe(y, po.Normal(m.mu + m.u, m.sigma))

    y = DATA["y"][:12] + level
    _, reduction, _ = reduced(one_row_each, {"y": y})
    values = dict(zip((x.symbol for x in reduction.model.unknowns), (s, sigma), strict=True))
    with mpmath.workdps(60):
        covariance = mpmath.matrix((DEGREES - GRAPH / 2).toarray()) ** -1 * mpmath.mpf(s) ** 2
        covariance += mpmath.eye(12) * mpmath.mpf(sigma) ** 2 + mpmath.ones(12) * 10**12
        squares = (mpmath.matrix(y).T * covariance**-1 * mpmath.matrix(y))[0]
        expected = float(-(squares + mpmath.log(mpmath.det(2 * mpmath.pi * covariance))) / 2)
    assert_allclose(evaluate(reduction.model.factors, values)[0], expected, rtol=1e-10)


@pytest.mark.parametrize("levels", [12, 100])
def test_flat_effects_that_the_data_leave_free_are_declined(levels):
    def free(m, g, y):
        m.mu, m.u, m.sigma = po.Flat(), po.Flat().per(g), po.HalfNormal(1)
        m.observe(y, po.Normal(m.mu + m.u[g], m.sigma))

    with pytest.raises(Unsuitable):
        reduced(free, {"g": np.arange(300) % levels, "y": np.sin(np.arange(300))})


@pytest.mark.parametrize("function", [crossed, areas, series], ids=lambda x: x.__name__)
def test_a_left_out_row_has_the_ratio_of_two_integrals(function):
    model, reduction, _ = reduced(function)
    linear, values = linear_gaussian(model, structured=True), some_values(reduction.model, 1)
    (observed,) = model.observations
    weights = np.ones(ROWS) if observed.weights is None else observed.weights
    rows = np.flatnonzero(weights)[[3, 20, 30]]
    found = left_out_densities(linear, rows, weights[rows], values)[0]
    if function is areas:
        found -= DATA["y"][rows]
    point = {node: x[0] for node, x in values.items()}
    whole = dense_posterior(model, point)[0]
    for row, density in zip(rows, found, strict=True):
        without = replace(observed, weights=weights - (np.arange(ROWS) == row))
        rest = dense_posterior(replace(model, observations=(without,)), point)[0]
        assert_allclose(density, whole - rest, rtol=1e-8)


def test_draws_in_parts_are_the_same_however_they_are_asked_for(monkeypatch):
    monkeypatch.setattr(in_parts, "MOST_HELD", 100)
    model, reduction, _ = reduced(areas)
    values = some_values(reduction.model, 30)
    mu, u = (x.symbol for x in model.unknowns if x.name in ("mu", "u"))

    def arrays():
        linear = linear_gaussian(model, structured=True)
        return in_parts.DrawnInParts(linear, reduction.restore, values, 30, 0, 1).arrays()

    first, second = arrays(), arrays()
    means, effects = np.asarray(first[mu]), np.asarray(first[u])
    assert len(np.unique(effects[:, 0])) == 30
    assert_allclose(second[u][1::3, [7, 2]], effects[1::3, [7, 2]], rtol=0)
    assert_allclose(np.asarray(second[mu]), means, rtol=0)
