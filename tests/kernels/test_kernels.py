from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.diagnostics import mcse_mean
from posteriori.graph import evaluate, symbol
from posteriori.kernels import RBF, Constant, Linear, Matern, Periodic, White
from posteriori.kernels.basis import Region
from tests.monte_carlo import z_limit

# Each makes a kernel from a length and an sd, with its number of inputs and its basis's error.
KERNELS = {
    "rbf": (RBF, 1, 0.001),
    "rbf per input": (lambda length, sd: RBF([length, 1.5 * length], sd), 2, 0.002),
    "matern 1/2": (lambda *values: Matern(*values, nu=0.5), 1, 0.01),
    "matern 3/2": (Matern, 1, 0.005),
    "matern 5/2": (lambda *values: Matern(*values, nu=2.5), 1, 0.001),
    "periodic": (lambda *values: Periodic(0.7, *values), 1, 0.001),
    "sum": (lambda length, sd: Linear(sd) + Constant(sd) + RBF(length, columns=1), 2, 0.001),
    "product": (lambda length, sd: RBF(length, sd) * Periodic(0.7, 1), 1, 0.001),
}


@pytest.mark.parametrize("name", KERNELS)
def test_unknowns_give_what_numbers_give(name):
    make, size, _ = KERNELS[name]
    x = np.random.default_rng(0).normal(size=(7, size))
    length, sd, inputs = symbol("length"), symbol("sd"), symbol("x", x.shape)
    kernel = make(length, sd) + White(sd)
    for node in evaluate([kernel(x), kernel(inputs)], {length: 0.8, sd: 2.0, inputs: x}):
        assert_allclose(node, (make(0.8, 2) + White(2))(x), atol=1e-12)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("value", [0.6, 1.5])
def test_a_basis_has_the_kernels_covariance_up_to_the_edges(name, value):
    make, size, error = KERNELS[name]
    x = np.random.default_rng(0).choice(np.linspace(-1, 1, 9), (30, size))
    region, length = Region(-np.ones(size), np.ones(size), (0.6, 2.25)), symbol("length")
    known, unknown = (make(each, 2).basis(region) for each in (value, length))
    for basis, sds in [(known, known.sds), (unknown, evaluate([unknown.sds], {length: value})[0])]:
        root = basis.columns(x) * sds
        assert_allclose(root @ root.T, make(value, 2)(x), atol=4 * error)


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (RBF, 0.001),
        *((partial(Matern, nu=nu), x) for nu, x in [(2.5, 1e-3), (1.5, 5e-3), (0.5, 0.01)]),
    ],
)
@pytest.mark.parametrize("length", [0.05, 0.3, 2, 40])
def test_a_fourier_basis_has_the_kernels_covariance_at_every_length(make, error, length):
    kernel, x = make(length), np.linspace(-1, 1, 101)[:, None]
    basis = kernel.basis(Region.of_one(kernel, (-1, 1), (0.05, 40), is_fourier=True))
    root = basis.columns(x) * basis.sds
    assert_allclose(root @ root.T, kernel(x), atol=error)


def wave(rows=40):
    rng = np.random.default_rng(0)
    x = 1.7e9 + rng.uniform(0, 10, rows)
    return {"x": x, "y": np.sin(x) + rng.normal(0, 0.3, rows)}


def latent(m, x, y):
    m.length = po.LogNormal(0.3, 0.3)
    m.f = RBF(m.length, 1).prior(m, x, lengths=(0.5, 4))
    m.observe(y, po.Normal(m.f, 0.3))


def test_a_latent_process_predicts_as_the_exact_one_does():
    data, new = wave(), 1.7e9 + np.array([-1, 3.3, 11])
    post = po.fit(latent, data, seed=1)
    logs, (x, y) = np.linspace(-1, 1.6, 100), data.values()
    weights, means, squares = [], [], []
    for kernel in (RBF(np.exp(each), 1) for each in logs):
        cov, shared = (kernel + White(0.3))(x), kernel(x, new)
        weights.append(po.MultivariateNormal(0, cov=cov).log_density(y))
        means.append(y @ np.linalg.solve(cov, shared))
        squares.append(1 - np.sum(shared * np.linalg.solve(cov, shared), 0) + means[-1] ** 2)
    weights = np.exp(weights + po.Normal(0.3, 0.3).log_density(logs))
    draws = post.predict({"x": new}, noise=False).draws
    for found, each in [(draws, means), (draws**2, squares)]:
        expected = weights @ each / weights.sum()
        assert np.all(
            np.abs(found.mean((0, 1)) - expected) < z_limit(expected.size) * mcse_mean(found)
        )
    with pytest.raises(po.DataError, match="over="):
        post.predict({"x": new + 5})


def test_two_processes_add_up_under_counts():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 6, (150, 2))
    truth = np.sin(x[:, 0]) + np.cos(2 * np.pi * x[:, 1] / 3) / 2

    def counts(m, x, y):
        m.sd = po.HalfNormal(1)
        trend, season = RBF(1.5, m.sd, columns=0), Periodic(3, 1.5, 0.5, columns=1)
        m.observe(y, po.Poisson(np.exp(2 + trend.prior(m, x) + season.prior(m, x))))

    post = po.fit(counts, {"x": x[20:], "y": rng.poisson(np.exp(2 + truth[20:]))}, seed=1)
    found = np.log(post.predict({"x": x[:20]}, noise=False).draws).reshape(-1, 20)
    assert np.all(np.abs(found.mean(0) - 2 - truth[:20]) < 4 * found.std(0))
    assert found.std(0).mean() < 0.15


def test_a_full_covariance_prior_refuses_new_inputs():
    def exact(m, x, y):
        m.f = po.MultivariateNormal(0, cov=(RBF(1) + White(0.01))(x))
        m.observe(y, po.Normal(m.f, 0.3))

    with pytest.raises(po.ModelError):
        po.fit(exact, wave(8), seed=1).predict({"x": wave(8)["x"] + 1})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda m, x: RBF(m.length).prior(m, x, lengths=(1e-5, 1)), "limit is 4,000"),
        (lambda m, x: RBF(m.length).prior(m, x, lengths=(2, 1)), "lower and a higher"),
        (lambda m, x: RBF().prior(m, x), "needs a value for 'length'"),
        (lambda m, x: RBF(1).prior(m, np.asarray(x)), "over="),
        (lambda m, x: RBF(1).prior(m, x * m.length), "known numbers"),
        (lambda m, x: Periodic(m.length, 1).prior(m, x), "known period"),
        (lambda m, x: White(1).prior(m, x), "no basis"),
        (lambda m, x: RBF(-1), "length"),
        (lambda m, x: RBF(po.Normal(0, 1)), "positive"),
        (lambda m, x: Matern(nu=2), "0.5, 1.5 or 2.5"),
    ],
)
def test_what_cannot_be_done_is_explained(make, message):
    def model(m, x, y):
        m.length = po.LogNormal(0, 1)
        m.observe(y, po.Normal(make(m, x), 1))

    with pytest.raises(po.ModelError, match=message):
        po.fit(model, wave())
