import re

import numpy as np
import pytest
from scipy import stats

import posteriori as po
from posteriori.formula import read_named_priors, read_prior

DATA = {"y": [1.0, 2, 4, 3, 6], "x": [1.0, 2, 3, 4, 5], "body mass": [1.0, 5, 2, 3, 3]}


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y = x", "Write ~ between"),
        ("y x", "Write ~ between"),
        ("y ~ a, b", "Join predictors by +"),
        ("y ~ x1, x2", "Join predictors by +"),
        ("y ~ a b", "Join predictors by +"),
        ("a, b ~ x", "mvbind"),
        ("body mass ~ x", "`backticks`"),
        ('y ~ "body mass"', "write `body mass`"),
        ('"y" ~ x', "write y."),
        ('y ~ x + (1 | "g")', "write g."),
        ("y ~ “body mass”", "straight quotes"),
        ("y ∼ x", "only looks like ~"),
        ("y ~ x – 1", "only looks like -"),
        ("y ~ d$x", "name alone"),
        ("y ~ x, data=d", "beside the formula"),
        ("y ~ x, sigma ~ x", "semicolon"),
        ("y ~ 2x", "I(2 * x)"),
    ],
)
def test_a_slip_in_a_formula_gets_its_own_advice(formula, advice):
    with pytest.raises(po.ModelError, match=re.escape(advice)):
        po.fit(formula, DATA)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("x=Normal 0 1", "as in Normal(0, 10)"),
        ("x=Normal(0)", "written Normal(mean, sd)."),
        ("x=Normal(mu=0, sigma=1)", "written Normal(mean, sd)."),
        ("x=Normal(0,5, 1,5)", "decimals with a point"),
        ("x=Normal(0,5; 1,5)", "decimals with a point"),
        ("x=0,5", "decimals with a point"),
        ("x=Normal(0, 1) Normal(0, 2)", "one prior at a time"),
        ("x=Normal(0, 1), z=Normal(0, 2)", "two priors"),
        ("x ~ normal(0, 1); z ~ normal(0, 2)", "two priors"),
    ],
)
def test_a_slip_in_a_prior_gets_its_own_advice(text, advice):
    with pytest.raises(po.ModelError, match=re.escape(advice)):
        read_named_priors([text])


def test_a_priors_name_may_have_backticks():
    post = po.fit("y ~ `body mass`", DATA, priors={"`body mass`": "Normal(3, 0.001)"}, seed=1)
    assert post["body mass"].mean == pytest.approx(3, abs=0.001)


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("normal(1, 2)", stats.norm(1, 2)),
        ("std_normal()", stats.norm()),
        ("student_t(3, 1, 2.5)", stats.t(3, 1, 2.5)),
        ("cauchy(1, 2)", stats.cauchy(1, 2)),
        ("double_exponential(1, 2)", stats.laplace(1, 2)),
        ("logistic(1, 2)", stats.logistic(1, 2)),
        ("lognormal(1, 2)", stats.lognorm(2, scale=np.e)),
        ("beta(2, 3)", stats.beta(2, 3)),
        ("uniform(-1, 2)", stats.uniform(-1, 3)),
        ("exponential(2)", stats.expon(scale=1 / 2)),
        ("gamma(2, 0.1)", stats.gamma(2, scale=10)),
        ("inv_gamma(2, 3)", stats.invgamma(2, scale=3)),
        ("weibull(2, 3)", stats.weibull_min(2, scale=3)),
        ("chi_square(3)", stats.chi2(3)),
        ("normal(log(5), log(2) / 1.96)", stats.norm(np.log(5), np.log(2) / 1.96)),
        ("normal(-2^2 - 1 + 3, sqrt(+4) * (1 + 1))", stats.norm(-2, 4)),
        ("normal(logit(0.2), exp(1))", stats.norm(-np.log(4), np.e)),
    ],
)
def test_stans_spelling_of_a_prior_has_stans_meaning(text, reference):
    assert read_prior(text).log_density(0.3) == pytest.approx(reference.logpdf(0.3))


@pytest.mark.parametrize("number", ["log(0)", "1 / 0", "exp(1e3)", "log(2, 3)", "-normal(0, 1)"])
def test_arithmetic_in_a_prior_must_give_a_number(number):
    with pytest.raises(po.ModelError, match="does not come to a number"):
        read_prior(f"normal({number}, 1)")


@pytest.mark.parametrize("name", ["lkj", "lkj_corr", "lkj_corr_cholesky"])
def test_stans_names_of_lkj(name):
    assert repr(read_prior(f"{name}(3)")) == repr(po.LKJ(2, 3))
