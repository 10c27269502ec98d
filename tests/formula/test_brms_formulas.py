"""Formulas as brms's manual, its vignettes and applied papers write them, on simulated columns.

Each either builds a model as typed, or is refused as unsupported.
"""

import re

import numpy as np
import pandas as pd
import pytest

import posteriori as po
from posteriori.data import read_table
from posteriori.formula import formula_recipe

ROWS = 120
RNG, PLACE = np.random.default_rng(0), np.arange(ROWS)
LABELS = [f"u{k}" for k in range(10)]
RATINGS = ["none", "some", "much", "most"]
# Columns of a kind differ in their values. Any name that is not listed holds real numbers.
KINDS = {
    "count c y_count deaths hatched": lambda: RNG.poisson(3, ROWS),
    "incidence successes": lambda: RNG.integers(0, 9, ROWS),
    "size n_trials": lambda: RNG.integers(9, 20, ROWS),
    "censored status r2 death": lambda: RNG.integers(0, 2, ROWS),
    "time Reaction rentsqm sei wei pop w1 w2 rt E": lambda: RNG.gamma(4, 1, ROWS),
    "sdx": lambda: RNG.uniform(0.2, 0.5, ROWS),
    "dev": lambda: 6 + 10 * (PLACE % 12),
    "cum": lambda: RNG.normal(5000 * -np.expm1(-(6 + 10 * (PLACE % 12)) / 45), 150),
    "prop": lambda: RNG.beta(2, 3, ROWS),
    "rating": lambda: RNG.integers(1, 5, ROWS),
    "income": lambda: pd.Categorical(RNG.choice(RATINGS, ROWS), RATINGS, ordered=True),
    "Trt sex treat group camper hatchyear": lambda: RNG.choice(["a", "b"], ROWS),
    "disease choice period": lambda: RNG.choice(["p", "q", "r"], ROWS),
    "patient Subject subject herd study phylo region g AY district id": lambda: np.repeat(
        LABELS, 12
    ),
    "item s1 s2 fosternest dam city school class": lambda: RNG.choice(LABELS, ROWS),
    "visit": lambda: PLACE % 12,
    "obs": lambda: PLACE,
    "month": lambda: PLACE % 12 + 1,
    "bmi chl": lambda: np.where(RNG.random(ROWS) < 0.1, np.nan, RNG.normal(size=ROWS)),
}
CHAIN = np.abs(np.subtract.outer(range(10), range(10)))
A = {"matrices": {"A": pd.DataFrame(0.5**CHAIN, LABELS, LABELS)}}
W = {"matrices": {"W": pd.DataFrame(1.0 * (CHAIN == 1), LABELS, LABELS)}}
LOSS = {"ult": "normal(5000, 1000)", "omega": "normal(1, 2)", "theta": "normal(45, 10)"}


def of(family, **options):
    return {"family": family} | options


def curve(**priors):
    return {"nl": True, "priors": priors}


RUNS = [
    ("count ~ zAge + zBase * Trt + (1|patient)", of("poisson()")),
    ("count ~ zAge + zBase * Trt + (1|patient) + (1|obs)", of("poisson")),
    ("count | trunc(ub = 104) ~ zBase * Trt + (1|patient)", of("poisson()")),
    ("count ~ Trt + offset(log(pop)) + (1 | region)", of("negbinomial()")),
    ("Reaction ~ Days + (Days | Subject)", {}),
    ("Reaction ~ Days + (1 + Days || Subject)", of("student")),
    ("y ~ x + (1 | school/class)", {}),
    ("y ~ (x1 + x2 + Trt)^2 + (1 | school:class)", {}),
    ("y ~ poly(x, 2) + I(z^2) + scale(x1)", of("skew_normal()")),
    ("rt ~ Trt * x + (1 + Trt | subject) + (1 | item)", of("lognormal()")),
    ("time ~ age + sex", of('Gamma(link = "log")')),
    ("r2 ~ 1 + (1 | item) + (1 | id)", of('bernoulli(link = "probit")')),
    ("incidence | trials(size) ~ period + (1|herd)", of("binomial()")),
    ("incidence | trials(size) ~ period + (1|herd)", of("beta_binomial()")),
    ("choice ~ x + (1 | subject)", of("categorical()")),
    ("rating ~ period + carry + treat + (1|subject)", of('cumulative("probit")')),
    ("bf(prop ~ x, phi ~ x)", of("Beta()")),
    ("bf(prop ~ group, phi ~ group, zoi ~ group, coi ~ group)", of("zero_one_inflated_beta()")),
    ("bf(count ~ persons + child + camper, zi ~ child)", of("zero_inflated_poisson()")),
    ("bf(time ~ x, hu ~ x)", of("hurdle_lognormal()")),
    ("bf(symptom_post ~ group, sigma ~ group)", of("gaussian()")),
    ("bf(y ~ x, quantile = 0.25)", of("asym_laplace()")),
    ("time | cens(censored) ~ age * sex + disease + (1 + age|patient)", of("lognormal()")),
    ("time | cens(1 - status) ~ age + sex", of("weibull")),
    ("time | cens(1 - status) ~ age + sex + (1 | patient)", of("cox")),
    ("y | weights(wei) ~ x", {}),
    ("yi | se(sei) ~ 1 + (1 | study)", {}),
    ("yi | se(sei, sigma = TRUE) ~ x", {}),
    ("y ~ s(x0) + s(x1) + s(x2) + s(x3)", {}),
    ('y ~ Trt + s(x, by = Trt, k = 5) + s(month, bs = "cc", k = 6)', {}),
    ('y ~ s(x, bs = "cr", k = 8) + s(Subject, bs = "re")', {}),
    ("rentsqm ~ t2(area, yearc) + (1|district)", {}),
    ("bf(rentsqm ~ s(area, yearc) + (1|ID1|district), sigma ~ s(area) + (1|ID1|district))", {}),
    ("y ~ gp(x2)", {}),
    ("y ~ gp(x1, x2)", {}),
    ("ls ~ mo(income)", {"priors": {"simplex(mo(income))": "dirichlet(c(2, 1, 1))"}}),
    ("ls ~ mo(income)*age + (mo(income) | city)", {}),
    ("y ~ me(x1, sdx) + me(x2, sdx) + z", {}),
    ("bf(bmi | mi() ~ age * mi(chl)) + bf(chl | mi() ~ age) + set_rescor(FALSE)", {}),
    ("y | mi(sdx) ~ x", {}),
    ("mvbind(tarsus, back) ~ sex + hatchdate + (1|p|fosternest) + (1|q|dam)", {}),
    ("bf(mvbind(tarsus, back) ~ sex + (1|p|fosternest)) + set_rescor(TRUE)", {}),
    ("phen ~ cofactor + (1|gr(phylo, cov = A))", A),
    ("y ~ x + (1 | gr(patient, by = Trt))", {}),
    ("y ~ x + (1 | mm(s1, s2))", {}),
    ("y ~ 1 + (1 | mm(s1, s2, weights = cbind(w1, w2)))", {}),
    ("y ~ x + ar(time = visit, gr = patient, p = 1)", {}),
    ("y ~ x + arma(visit, patient, p = 1, q = 1, cov = TRUE)", {}),
    ("y ~ x + cosy(time = visit, gr = patient)", {}),
    ("y ~ Trt + unstr(time = visit, gr = patient)", {}),
    ('deaths ~ x + offset(log(E)) + car(W, gr = region, type = "bym2")', of("poisson", **W)),
    (
        "bf(y ~ b1 * exp(b2 * x), b1 + b2 ~ 1, nl = TRUE)",
        curve(b1="normal(1, 2)", b2="normal(0, 2)"),
    ),
    (
        "bf(cum ~ ult * (1 - exp(-(dev/theta)^omega)), ult ~ 1 + (1|AY), omega ~ 1, theta ~ 1, "
        "nl = TRUE)",
        curve(**LOSS),
    ),
    ("y ~ x1 + x2 + x3", {"priors": {"coefficients": "horseshoe(df = 3, par_ratio = 0.1)"}}),
    ("y ~ x1 + x2 + x3", {"priors": {"coefficients": "R2D2(mean_R2 = 0.8, prec_R2 = 10)"}}),
    ("Reaction ~ 0 + Intercept + Days + (1 | Subject)", {}),
    ("count | rate(pop) ~ Trt + (1 | region)", of("poisson")),
]
REFUSED = [
    ("y ~ gp(x, by = Trt, k = 10, c = 5/4)", {}),
    ("count | rate(pop) ~ Trt", of("negbinomial")),
    ("rating ~ period + carry + cs(treat) + (1|subject)", of("cumulative")),
    ("rating ~ period + carry", of('sratio("cloglog")')),
    ("rating | thres(gr = item) ~ x", of("cumulative")),
    ("bf(rating ~ x, disc ~ 0 + group)", of('cumulative("probit")')),
    ("rt | dec(r2) ~ x", of("wiener()")),
    ("rt ~ x", of("exgaussian()")),
    ("y ~ x", of("mixture(gaussian, gaussian)")),
    ('y ~ x + (1 | gr(patient, dist = "student"))', {}),
    ("y ~ (1 + mmc(x1, x2) | mm(s1, s2))", {}),
    ('y ~ x + sar(W, type = "lag")', W),
    ("y ~ x + fcor(A)", A),
    ("y ~ x + car(W, gr = region)", W),
    ('y ~ s(x, Subject, bs = "fs")', {}),
    ("y ~ me(x, sdx, gr = g)", {}),
    ("y | subset(r2) ~ x", {}),
    ("y ~ x1 + x2", {"priors": {"coefficients": "lasso(1)"}}),
]


def table_for(formula):
    names = dict.fromkeys(re.findall(r"\b[A-Za-z]\w*\b(?!\s*[(=])", formula))
    makers = {name: make for listed, make in KINDS.items() for name in listed.split()}
    names = [name for name in names if name not in ("Intercept", "A", "W")]
    return pd.DataFrame({x: makers.get(x, lambda: RNG.normal(size=ROWS))() for x in names})


def built(formula, options):
    return formula_recipe(formula, **options).build(read_table(table_for(formula)))


@pytest.mark.parametrize(("formula", "options"), RUNS, ids=[formula for formula, _ in RUNS])
def test_it_builds_as_typed(formula, options):
    model = built(formula, options)
    assert model.unknowns and model.rows > 0.75 * ROWS


@pytest.mark.parametrize(("formula", "options"), REFUSED, ids=[formula for formula, _ in REFUSED])
def test_it_is_refused_as_unsupported(formula, options):
    with pytest.raises(po.ModelError, match=r"not supported|does not support") as refusal:
        built(formula, options)
    assert not re.search("Did you mean|as a column", str(refusal.value))


@pytest.mark.parametrize(
    ("theirs", "ours", "options"),
    [
        ("y ~ 0 + Intercept + Trt * x", "y ~ Trt * x", {}),
        ("y ~ 0 + Intercept + .", "y ~ .", {}),
        ("y ~ x + (0 + Intercept | g); sigma ~ 0 + Intercept", "y ~ x + (1 | g); sigma ~ 1", {}),
        ("mvbind(y, z) ~ 0 + Intercept + x", "mvbind(y, z) ~ x", {}),
        ("count | rate(pop) ~ 0 + Trt", "count ~ 0 + Trt + offset(log(pop))", of("poisson")),
    ],
)
def test_another_spelling_gives_the_same_fit(theirs, ours, options, tmp_path):
    rows = table_for("y z x Trt g count pop").drop(columns=["g"] * ("." in ours))
    post, twin = (po.fit(x, rows, seed=1, draws=250, **options) for x in (theirs, ours))
    pd.testing.assert_frame_equal(pd.DataFrame(post.summary()), pd.DataFrame(twin.summary()))
    post.save(tmp_path / "fit")
    assert list(po.load(tmp_path / "fit")) == list(twin)


def test_a_column_called_intercept_stays_a_column():
    post = po.fit("y ~ 0 + Intercept", {"Intercept": [1, 2, 3, 4], "y": [2, 4.1, 5.9, 8]}, seed=1)
    assert post["Intercept"].median == pytest.approx(2, abs=0.05)
