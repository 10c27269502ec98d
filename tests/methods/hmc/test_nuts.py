import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from posteriori import graph
from posteriori.codegen.kernel import Kernel
from posteriori.methods.hmc import metric
from posteriori.methods.hmc.chains import Chains
from posteriori.methods.hmc.warmup import warm_up
from posteriori.methods.modes.optimise import maximise
from posteriori.methods.sampler import UNDEFINED
from posteriori.methods.target import Callback
from posteriori.methods.threads import Workers
from tests.monte_carlo import assert_moments


def target_of(function, size):
    x = graph.symbol("x", (size,))
    return Kernel(np.sum(function(x)), x)


def gaussian(covariance):
    root = np.linalg.inv(np.linalg.cholesky(covariance))
    return target_of(lambda x: -0.5 * (root @ (x - 3)) ** 2, len(covariance))


def chains_on(target):
    generators = np.random.default_rng(0).spawn(4)
    return Chains(target, np.array([g.uniform(-2, 2, target.size) for g in generators]), generators)


def sample(chains, count, warm=True):
    with Workers(2) as workers:
        if warm:
            warm_up(chains, workers, lambda share: None)
        return chains.run(count, workers, lambda share: None)


def covariance_with_directions(size, count):
    rng = np.random.default_rng(1)
    loadings, scales = rng.normal(size=(size, count)), 10.0 ** rng.uniform(-3, 3, size)
    return (loadings @ loadings.T + np.eye(size)) * scales * scales[:, None]


@pytest.mark.parametrize(("size", "kind"), [(1, "diagonal"), (12, "dense"), (100, "low-rank")])
def test_a_badly_scaled_gaussian_needs_few_gradients(size, kind):
    covariance = covariance_with_directions(size, 2)
    chains = chains_on(gaussian(covariance))
    run = sample(chains, 1000)
    assert chains.metrics[0].kind == kind
    assert run.statistics["gradients"].mean() < 20
    assert_moments(run.draws, 3, np.sqrt(np.diag(covariance)))


@pytest.mark.parametrize("step", [0.1, 0.9, 3.0, 12.0])
def test_any_fixed_step_leaves_a_skewed_target_exact(step):
    """Long steps are nearly all split, so this checks that splitting is reversible."""
    shapes = np.array([0.7, 3.0])
    chains = chains_on(target_of(lambda x: shapes * x - np.exp(x), 2))
    chains.metrics = [metric.diagonal(np.ones(2))] * 4
    chains.tuning["step_size"] = step
    draws = sample(chains, 30_000, warm=False).draws[:, 200:]
    assert_moments(draws, special.digamma(shapes), np.sqrt(special.polygamma(1, shapes)))


def test_split_hmc_moves_leave_a_skewed_target_exact_and_its_draws_less_alike():
    chains = chains_on(target_of(lambda x: 2 * x - np.exp(x), 3))  # logs of Gamma(2)
    plain = sample(chains, 8000).draws
    chains.tuning[["split_moves_before", "split_step_size", "split_time"]] = 3, 0.6, 1.8
    by_split_hmc = sample(chains, 8000, warm=False).draws
    assert_moments(by_split_hmc, special.digamma(2), np.sqrt(special.polygamma(1, 2)))
    likeness = [
        np.corrcoef(np.exp(x[0, 1:, 0]), np.exp(x[0, :-1, 0]))[0, 1] for x in (plain, by_split_hmc)
    ]
    assert abs(likeness[1]) < abs(likeness[0])


@pytest.mark.parametrize("size", [12, 100])
def test_split_hmc_moves_about_a_wrong_gaussian_leave_the_target_exact(size):
    covariance = covariance_with_directions(size, 3)
    chains, sd = chains_on(gaussian(covariance)), np.sqrt(np.diag(covariance))
    sample(chains, 10)
    chains.mean = 3 + 4 * (chains.positions[0] - 3) / np.sqrt(size)  # about 4 sds off
    chains.tuning[["uses_split_hmc", "split_step_size", "split_time"]] = True, 0.7, 1.9
    run = sample(chains, 4000, warm=False)
    by_split_hmc = np.arange(4000) % 5 > 0
    assert not run.statistics["depth"][:, by_split_hmc].any()
    assert 0.3 < run.statistics["acceptance"][:, by_split_hmc].mean() < 0.99
    assert_moments(run.draws, 3, sd)


@pytest.mark.parametrize("steps", [1, 2])
def test_independence_steps_from_a_wrong_gaussian_leave_the_target_exact(steps):
    covariance = np.array([[1, 0.6], [0.6, 2]])
    chains = chains_on(gaussian(covariance))
    sample(chains, 10)
    chains.mean, chains.tuning["independence_steps"] = np.array([3.4, 2.5]), steps
    run = sample(chains, 20_000, warm=False)
    assert run.statistics["gradients"].mean() < steps + 0.5
    assert_moments(run.draws, 3, np.sqrt(np.diag(covariance)))


def test_a_wall_is_not_a_divergence_but_nan_is():
    for outside, divergence in ((-np.inf, 0), (np.nan, UNDEFINED)):
        chains = chains_on(target_of(lambda x, v=outside: np.where(x < 2, -0.5 * x * x, v), 1))
        run = sample(chains, 3000)
        assert run.statistics["divergence"].max() == divergence
        assert_moments(run.draws, *np.power(stats.truncnorm(-np.inf, 2).stats(), [1, 0.5]))


def test_a_python_function_gives_the_draws_of_compiled_code():
    kernel = gaussian(np.eye(2))
    draws = [sample(chains_on(t), 50).draws for t in (kernel, Callback(kernel, 2, kernel.cost))]
    assert_allclose(*draws)


def test_an_error_in_a_callback_is_raised_afterwards():
    broken = Callback(lambda x: 1 / 0, 1, 1)
    maximise(broken, np.zeros(1), tolerance=1, most_steps=5)
    with pytest.raises(ZeroDivisionError):
        broken.reraise()


@pytest.mark.parametrize(("size", "count"), [(6, 12), (80, 400)])
def test_a_metrics_three_matrices_agree_and_recover_a_gaussian(size, count):
    covariance = covariance_with_directions(size, 1)
    x = np.random.default_rng(2).multivariate_normal(
        np.zeros(size), covariance, count, method="cholesky"
    )
    fitted = metric.fitted(x, -np.linalg.solve(covariance, x.T).T, np.ones(size), 10_000)
    matrix, root, precision = (
        metric.times(each, fitted.rank, np.eye(size)).T
        for each in (fitted.inverse_mass, fitted.momentum_scale, fitted.mass)
    )
    assert_allclose(root.T @ matrix @ root, np.eye(size), atol=1e-8)
    assert_allclose(root @ root.T, precision, rtol=1e-6, atol=1e-9 * np.abs(precision).min())
    diagonal_only = np.linalg.cond(covariance / fitted.scale / fitted.scale[:, None])
    limit = 1.001 if fitted.kind == "dense" else diagonal_only / 10
    assert np.linalg.cond(root.T @ covariance @ root) < limit


def test_the_optimiser_solves_rosenbrock():
    target = target_of(lambda x: -100 * (x[1:] - x[:-1] ** 2) ** 2 - (1 - x[:-1]) ** 2, 6)
    optimum = maximise(target, np.full(6, -1.2), tolerance=1e-14, most_steps=500)
    assert_allclose(optimum.point, 1, atol=1e-5)


def test_a_cautious_optimiser_stays_out_of_a_funnel():
    target = target_of(lambda x: -0.5 * (x[1:] * np.exp(-x[0])) ** 2 - x[0] - x[0] ** 2 / 400, 21)
    start, options = np.r_[-3, np.linspace(-2, 2, 20)], {"tolerance": 1e-3, "most_steps": 300}
    assert maximise(target, start, **options).point[0] < -15
    assert maximise(target, start, cautious=True, **options).point[0] > -5
