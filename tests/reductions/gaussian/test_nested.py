import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import posteriori as po
from posteriori import graph
from posteriori.reductions.analysis.linear import linear_gaussian
from posteriori.reductions.gaussian.collapse import collapse_gaussians
from posteriori.reductions.gaussian.elimination import Way, eliminate
from tests.monte_carlo import assert_same_posterior
from tests.reductions.gaussian.test_collapse import assert_dense_integral
from tests.reductions.hierarchies import build, scales, simulate


def pupils(seed, balanced=False):
    data = simulate(seed, rows=160, groups=40)
    if balanced:
        data["g"] = np.arange(160) // 4
    return data | {"school": data["g"] * 7 % 11}


def intercepts(m, g, school, x, y, w):
    scales(m, "s", "t", "sigma")
    m.b = po.Normal(0, 3).per(2)
    m.u, m.v = po.Normal(0, m.s).per(g), po.Normal(0, m.t).per(school)
    m.observe(y, po.Normal(m.b[0] + m.b[1] * x + m.u[g] + m.v[school], m.sigma), weights=w - 1)


def centred(m, g, school, y):
    scales(m, "s", "t", "sigma")
    m.mu = po.Flat()
    m.v = po.Normal(m.mu, m.t).per(school)
    m.u = po.Normal(m.v[school], m.s).per(g)
    m.observe(y, po.Normal(m.u[g], m.sigma))


def slopes(m, g, school, x, y):
    scales(m, "sigma")
    m.s, m.t = po.Gamma(8, rate=10).per(2), po.Gamma(8, rate=10).per(2)
    m.r, m.b = po.LKJ(2, 3), po.Normal(0, 3).per(2)
    m.u = po.MultivariateNormal(m.b, sd=m.s, corr=m.r).per(g)
    m.v = po.MultivariateNormal(np.zeros(2), sd=m.t, corr=m.r).per(school)
    own = m.u[g] + m.v[school]
    m.observe(y, po.Normal(own[:, 0] + own[:, 1] * x, m.sigma))


def rows_outside_the_groups(m, g, h, school, x, y):
    scales(m, "s", "t")
    m.u, m.v = po.Normal(0, m.s).per(g), po.Normal(0, m.t).per(school)
    m.observe(y, po.Normal(m.u[g] * (h > 0) + m.v[school] * x * (h != 1), 0.9))


def beside_other_effects(m, g, h, school, x, y):
    scales(m, "s", "sigma")
    m.t = po.Gamma(8, rate=10).per(school)
    m.b, m.c = po.StudentT(9, 0, 2), po.Normal(0, m.s).per(h)
    m.u, m.z = po.Normal(0, m.s).per(g), po.Normal(0, m.t).per(school)
    m.v = po.Normal(0, 1).per(school)
    mean = m.b * x + m.c[h] + m.u[g] + m.z[school] + m.s * m.v[school] * x
    m.observe(y, po.Normal(mean, m.sigma))


NESTED = [intercepts, centred, slopes, rows_outside_the_groups, beside_other_effects]


@pytest.mark.parametrize("function", NESTED)
@settings(max_examples=5)
@given(seed=st.integers(0, 10**6), balanced=st.booleans())
def test_the_integral_matches_dense_algebra(function, seed, balanced):
    model = build(function, pupils(seed, balanced))
    assert eliminate(linear_gaussian(model)).way is Way.NESTED
    assert_dense_integral(model, collapse_gaussians(model).model, seed)


@pytest.mark.parametrize("function", NESTED)
def test_the_posterior_matches_plain_nuts(function):
    fits = (po.fit(function, pupils(1), seed=1, draws=2000, method=x) for x in ("auto", "nuts"))
    assert_same_posterior(*fits)


def test_one_pupil_who_changed_school_makes_the_factors_crossed():
    data = pupils(2, balanced=True)
    data["school"][0] += 1
    model = build(slopes, data)
    assert eliminate(linear_gaussian(model)).way is Way.BY_GROUP
    assert_dense_integral(model, collapse_gaussians(model).model, 2)


def test_a_huge_mean_loses_no_digits():
    def integral(data):
        smaller = collapse_gaussians(build(centred, data)).model
        return graph.evaluate(smaller.factors, {each.symbol: 0.9 for each in smaller.unknowns})

    data = pupils(3)
    assert_allclose(integral(data | {"y": data["y"] + 1e8}), integral(data), atol=1e-5)
