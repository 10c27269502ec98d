"""Fits with po.ode, against the same models in closed form."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import posteriori as po
from tests.monte_carlo import assert_moments

RNG = np.random.default_rng(0)
TIME = RNG.permutation(np.repeat([0.5, 1, 2, 4, 7, 12], 2))
DOSE = np.tile([2.0, 5.0], 6)


def flat(marginal):
    return marginal.draws.reshape(-1, *marginal.draws.shape[2:])


def in_blood(rate, dose, time, uptake=1.5):
    return dose * uptake / (uptake - rate) * (np.exp(-rate * time) - np.exp(-uptake * time))


DATA = {"time": TIME, "dose": DOSE, "level": RNG.normal(in_blood(0.2, DOSE, TIME), 0.3)}


def absorption(m, time, dose, level):
    m.rate = po.LogNormal(-1.5, 0.5)

    def derivative(t, state):
        gut, blood = state
        return -1.5 * gut, 1.5 * gut - m.rate * blood

    m.observe(level, po.Normal(po.ode(derivative, (dose, 0), time)[1], 0.3))


def exact_moments(data):
    rates = np.linspace(0.05, 0.6, 2001)
    means = in_blood(rates[:, None], data["dose"], data["time"])
    density = stats.norm(means, 0.3).pdf(data["level"]).prod(1)
    density *= stats.lognorm(0.5, scale=np.exp(-1.5)).pdf(rates)
    mean = np.average(rates, weights=density)
    return mean, np.sqrt(np.average((rates - mean) ** 2, weights=density))


@pytest.fixture(scope="module")
def post():
    return po.fit(absorption, DATA, seed=1)


def test_the_posterior_is_that_of_the_closed_form(post):
    assert post.ok
    assert "hundredth of the tolerance" in post.solution.verdicts["solver"].note
    assert_moments(post["rate"].draws, *exact_moments(DATA))


def test_forecasts_survive_saving_and_pickling(post, tmp_path):
    later = {"time": [30.0, 15], "dose": [1.0, 8]}
    expected = in_blood(flat(post["rate"])[:, None], np.array([1, 8]), np.array([30, 15]))
    post.save(tmp_path / "fit")
    for twin in (
        post,
        po.load(tmp_path / "fit", model=absorption),
        pickle.loads(pickle.dumps(post)),
    ):
        assert_allclose(flat(twin.predict(later, noise=False)), expected, rtol=1e-5)


def test_effects_and_log_likelihoods(post):
    rate = flat(post["rate"])[:, None]
    assert_allclose(flat(post.effect("dose", [0, 1])), in_blood(rate, 1, TIME).mean(1), rtol=1e-5)
    slopes = (in_blood(rate, DOSE, TIME + 1e-6) - in_blood(rate, DOSE, TIME - 1e-6)) / 2e-6
    assert_allclose(flat(post.effect("time")), slopes.mean(1), atol=1e-4)
    densities = stats.norm(in_blood(rate, DOSE, TIME), 0.3).pdf(DATA["level"])
    assert_allclose(post.loo().elpd, -np.log(np.mean(1 / densities, 0)).sum(), atol=0.1)
    assert "<img" in post.report()


def test_an_update_may_bring_later_times(post):
    more = {"time": np.array([20.0, 25]), "dose": np.array([50.0, 50]), "level": np.array([1, 0.4])}
    joined = {name: np.r_[DATA[name], more[name]] for name in DATA}
    assert_moments(post.update(more)["rate"].draws, *exact_moments(joined))


def test_subjects_have_their_own_unknowns():
    def population(m, subject, time, level):
        m.spread = po.HalfNormal(0.3)
        m.rate = po.LogNormal(-1.5, m.spread).per(subject)
        m.first = po.Normal(0, 1).per(2)
        m.amounts = po.ode(lambda y: [-m.rate[subject] * y[0], y[0]], m.first, time)
        m.observe(level, po.Normal(m.amounts[:, 0], 0.3))

    rows = {"subject": list("abc") * 4, "time": TIME, "level": 2 * np.exp(-0.2 * TIME)}
    post = po.fit(population, rows, seed=1)
    first, rate = flat(post["first"])[:, 0], flat(post["rate"])
    # As many rows as states, one of them of a new subject
    new = flat(post.predict({"subject": ["b", "z"], "time": [9, 9]}, noise=False))
    assert_allclose(new[:, 0], first * np.exp(-9 * rate[:, 1]), rtol=1e-5)
    assert np.log(new[:, 1]).std() > np.log(new[:, 0]).std()
    means = post.means("time", [3])
    assert means.about.groups == {"subject": "known"}
    assert_allclose(flat(means)[:, 0], first * np.exp(-3 * rate).mean(1), rtol=1e-5)


def waves(tolerance):
    def model(m, time, y):
        m.pace = po.Uniform(0.99, 1.01)
        turning = lambda z: (m.pace * z[1], -m.pace * z[0])  # noqa: E731
        m.observe(y, po.Normal(po.ode(turning, (0, 1), time, tolerance=tolerance)[0], 0.01))

    return model


WAVES = {"time": np.arange(40.0), "y": RNG.normal(np.sin(np.arange(40)), 0.01)}


def test_a_solver_whose_error_matters_is_refined(tmp_path):
    post = po.fit(waves(0.01), WAVES, seed=1)
    assert post.ok
    assert "finer solver" in [repair.name for repair in post.solution.plan.repairs]
    paces = np.linspace(0.999, 1.001, 2001)
    density = stats.norm(np.sin(np.outer(paces, WAVES["time"])), 0.01).pdf(WAVES["y"]).prod(1)
    mean = np.average(paces, weights=density)
    sd = np.sqrt(np.average((paces - mean) ** 2, weights=density))
    assert_moments(post["pace"].draws, mean, sd)
    post.save(tmp_path / "fit")
    loaded = po.load(tmp_path / "fit", model=waves(0.01))
    found = flat(loaded.predict({"time": [50]}, noise=False))[:, 0]
    assert_allclose(found, np.sin(50 * flat(post["pace"])), atol=1e-3)


def test_a_solver_that_cannot_be_refined_enough_fails():
    with pytest.raises(po.UnreliableError, match=r"tolerance in po\.ode"):
        po.fit(waves(0.99), WAVES, seed=1)


def test_a_state_per_label_keeps_its_labels():
    def model(m, subject, time, level):
        m.first = po.Normal(0, 1).per(subject)
        amounts = po.ode(lambda y: -0.2 * y, m.first, time)
        m.observe(level, po.Normal(amounts[np.arange(len(time)), subject], 0.3))

    rows = {"subject": [7, 3, 5], "time": [1.0, 2, 3], "level": [1.0, 2, 3]}
    post = po.fit(model, rows, seed=1)
    found = flat(post.predict({"subject": [5, 3], "time": [9, 4]}, noise=False))
    assert_allclose(found, flat(post["first"])[:, [1, 0]] * np.exp([-1.8, -0.8]), rtol=1e-5)
