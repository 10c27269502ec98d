import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import posteriori as po

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": RNG.normal(size=300),
        "dose": RNG.choice([1, 2, 4], 300),
        "soil": RNG.choice(["clay", "loam", "sand"], 300),
        "sex": RNG.choice(["f", "m"], 300),
        "count": RNG.integers(0, 4, 300),
        "y": RNG.normal(size=300),
    }
)
DATA["k"] = RNG.binomial(1, expit(DATA.x + (DATA.soil == "sand")))


@pytest.fixture(scope="module")
def logistic():
    return po.fit("k ~ x + C(soil, ref='loam')", DATA, family="bernoulli", seed=1)


def chance(post, x, soil):
    d = {name: post[name].draws[..., None] for name in post}
    shifts = sum(d[f"soil[T.{each}]"] * np.asarray(soil == each) for each in ("clay", "sand"))
    return expit(d["Intercept"] + d["x"] * np.asarray(x) + shifts)


def test_contrasts_are_averaged_within_subgroups(logistic):
    found, women = logistic.effect("soil", by="sex"), DATA.x[DATA.sex == "f"]
    sand, loam = (chance(logistic, women, each).mean(-1) for each in ("sand", "loam"))
    assert found.scalar_names()[:2] == ["soil[f, clay - loam]", "soil[f, sand - loam]"]
    assert_allclose(found["f", "sand - loam"].draws, sand - loam)
    ratio = logistic.effect("soil", ["loam", "sand"], by="sex", ratio=True)
    assert_allclose(ratio["f"].draws, sand / loam)
    assert len(found.plot().axes[0].get_yticklabels()) == 4


def test_a_slope_is_the_average_derivative(logistic):
    p = chance(logistic, DATA.x, DATA.soil)
    assert_allclose(logistic.effect("x").draws, logistic["x"].draws * (p * (1 - p)).mean(-1))
    assert logistic.effect("x", by=["sex", "soil"]).labels[1] == "f:loam"
    one = logistic.effect("x", [0, 1], data={"soil": "sand"})
    assert_allclose(one.draws, np.diff(chance(logistic, [0, 1], "sand"))[..., 0])


def test_transforms_weights_and_dropped_rows_count():
    data = DATA.assign(dose=DATA.dose.where(DATA.index > 9))
    post = po.fit("y ~ log(dose) + I(dose^2)", data, weights="count", seed=1)
    dose, weights = DATA.dose[10:], DATA["count"][10:]
    truth = post["log(dose)"] * np.average(1 / dose, weights=weights)
    truth = truth + post["I(dose^2)"] * np.average(2 * dose, weights=weights)
    assert_allclose(post.effect("dose").draws, truth.draws, atol=1e-8)


def test_classes_have_an_effect_each_and_they_sum_to_zero():
    found = po.fit("soil ~ x", DATA, family="categorical", seed=1).effect("x")
    assert found.labels == ["clay", "loam", "sand"]
    assert_allclose(np.sum(found).draws, 0, atol=1e-8)


def test_a_function_compares_its_labels():
    def model(m, soil, y):
        m.a = po.Normal(0, 1).per(soil)
        m.observe(y, po.Normal(m.a[soil], 1))

    post = po.fit(model, DATA, seed=1)
    assert_allclose(
        post.effect("soil")["sand - clay"].draws, (post["a"]["sand"] - post["a"]["clay"]).draws
    )


def test_what_has_no_effect_or_slope_is_refused(logistic):
    with pytest.raises(po.ModelError, match="no predictor 'sex'"):
        logistic.effect("sex")
    with pytest.raises(po.ModelError, match="two values"):
        logistic.effect("x", ratio=True)
    with pytest.raises(po.ModelError, match="jumps"):
        po.fit("y ~ I(dose > 2)", DATA, seed=1).effect("dose")


class Rayleigh(po.Distribution):
    support = po.distributions.POSITIVE

    def log_density(self, x):
        return np.log(x / self.scale**2) - 0.5 * (x / self.scale) ** 2

    def log_cdf(self, x):
        return np.log(-np.expm1(-0.5 * (x / self.scale) ** 2))


def test_a_family_without_a_formula_for_its_mean_has_predictions_and_effects():
    def model(m, x, y):
        m.a, m.b = po.Normal(0, 1), po.Normal(0, 1)
        m.observe(y, Rayleigh(scale=np.exp(m.a + m.b * x)))

    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    post = po.fit(model, {"x": x, "y": rng.rayleigh(np.exp(0.5 * x))}, seed=1)
    a, b = (post[name].draws for name in "ab")
    means = np.sqrt(np.pi / 2) * np.exp(a[..., None] + b[..., None] * x)
    assert_allclose(post.predict(noise=False).draws, means, rtol=1e-9)
    assert_allclose(post.effect("x").draws, b * means.mean(-1), rtol=1e-4)
    assert_allclose(post.effect("x", [0, 1], ratio=True).draws, np.exp(b), rtol=1e-9)


def test_predictions_of_classes_bear_their_names():
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=90), "soil": rng.choice(["clay", "loam", "sand"], 90)}
    post = po.fit("soil ~ x", data, family="categorical", seed=1, draws=300)
    for found in (post.predict(), post.predict({"x": [0, 1]}, noise=False)):
        assert list(found.summary().index[:2]) == ["soil[0, clay]", "soil[0, loam]"]
        assert "soil[0, sand]" in repr(found)
        assert_allclose(found[:, "sand"].mean, found.mean[:, 2])
        assert_allclose(found[:, 2].mean, found.mean[:, 2])
    data["soil"] = rng.choice([1, 2, 5], 90)
    post = po.fit("C(soil) ~ x", data, family="categorical", seed=1, draws=300)
    assert post.predict().summary().index[2] == "soil[0, class 5]"
    assert post.effect("x").labels == [1, 2, 5]
