import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from tests.monte_carlo import assert_moments

DATA = {"x": np.arange(10.0, 90, 10), "y": [8.1, 12.9, 17.9, 23.1, 28.1, 32.9, 37.9, 43.1]}


def line_on(transform):
    def model(m, x, y):
        m.a, m.b, m.sigma = po.Normal(0, 100), po.Normal(0, 100), po.HalfNormal(1)
        m.curve = m.a + m.b * transform(x)
        m.observe(y, po.Normal(m.curve, m.sigma))

    return model


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: (x - x.mean()) / x.std(),
        lambda x: (x - np.median(x)) / np.ptp(x),
        lambda x: x / x.max() + np.zeros(len(x)),
        lambda x: (x[:, None] - x[:, None].mean(axis=0)).sum(axis=1),
    ],
)
def test_summaries_keep_their_first_values(transform):
    post = po.fit(line_on(transform), DATA, seed=1)
    alone, among = (post.predict({"x": x}, noise=False).mean[0] for x in ([100], [100, 5, 7]))
    assert alone == pytest.approx(among)
    assert alone == pytest.approx(53, abs=0.3)
    assert post.predict({"x": 100}, var="curve").mean == pytest.approx([alone])
    assert "keep their values" in post.explain()


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: x - x[-1],
        lambda x: x - np.asarray(x).mean(),
        lambda x: np.cumsum(x),
        lambda x: np.arange(len(x)),
        lambda x: x / len(x),
        lambda x: np.roll(x, 1),
    ],
)
def test_rows_that_depend_on_other_rows_are_refused(transform):
    post = po.fit(line_on(transform), DATA, seed=1)
    with pytest.raises(po.ModelError, match="depends on the other rows"):
        post.predict({"x": [100]})
    assert post.predict().shape == (8,)


def groups(m, g, exposure, k):
    m.mu = po.Normal(0, 1)
    m.a = po.Normal(m.mu, 2).per(g)
    m.observe(k, po.Poisson(exposure * np.exp(m.a[g] / 10)))


@pytest.fixture(scope="module")
def grouped():
    data = {"g": ["a", "b", "c", "a"], "exposure": [10, 20, 50, 5], "k": [6, 11, 25, 4]}
    return po.fit(groups, data, seed=0)


def test_a_new_group_is_one_draw_from_the_population(grouped):
    new = {"g": ["P", "P", "Q", "b"], "exposure": [1, 1, 1, 1]}
    effects = 10 * np.log(grouped.predict(new, noise=False).draws)
    assert_allclose(effects[..., 0], effects[..., 1])
    assert_moments(effects[..., 0] - effects[..., 2], 0, 2 * 2**0.5)
    assert_moments(effects[..., 0] - grouped["mu"].draws, 0, 2)
    assert_allclose(effects[..., 3], grouped["a"].draws[..., 1])


def test_noise_has_the_variance_of_the_outcome(grouped):
    new = {"g": ["c"], "exposure": [100]}
    expected = grouped.predict(new, noise=False).draws
    assert_moments((grouped.predict(new).draws - expected) / np.sqrt(expected), 0, 1)


def test_a_column_that_the_rows_need_is_never_taken_from_the_fit(grouped):
    with pytest.raises(po.DataError, match="'exposure'"):
        grouped.predict({"g": ["a", "b", "c", "a"]})
    with pytest.raises(po.DataError, match="'exposure' is missing or infinite in row 1"):
        grouped.predict({"g": ["a", "b"], "exposure": [1, np.nan]})


def test_seeds_repeat_and_leave_the_global_generator_alone(grouped):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    new = {"g": ["P"], "exposure": [9]}
    first, again, other = (grouped.predict(new, seed=s).draws for s in (0, 0, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert np.array_equal(before, np.random.get_state()[1])  # noqa: NPY002


def test_an_observed_number_is_a_row():
    def coin(m, heads, n):
        m.logit = po.Normal(0, 1)
        m.observe(heads, po.Binomial(n, po.expit(m.logit)))

    post = po.fit(coin, {"heads": 7, "n": 10}, seed=1)
    chance = po.expit(post["logit"].draws).mean()
    assert post.predict({"n": 100}, noise=False).mean == pytest.approx(100 * chance)
    assert_allclose(post.predict({"n": [1, 2]}, noise=False).mean, [chance, 2 * chance])


def test_several_outcomes_need_a_name():
    def model(m, y, k):
        m.a = po.Normal(0, 1)
        m.observe(np.log(y), po.Normal(m.a, 1))
        m.observe(k, po.Poisson(np.exp(m.a)))

    post = po.fit(model, {"y": [1.0, 2], "k": [1, 0, 3]}, seed=1)
    with pytest.raises(po.ModelError, match=r"'log\(y\)', 'k'"):
        post.predict()
    assert post.predict(var="k").shape == (3,)
