"""Small simulated models with each kind of effect, for any likelihood."""

import numpy as np
from scipy import sparse

import posteriori as po
from posteriori.inference.density import density_of
from posteriori.reductions.latent.approximation import Approximation
from posteriori.reductions.latent.reading import hierarchy_of
from tests.reductions.hierarchies import build

GROUPS, ITEMS = 20, 18


def simulate(seed=0):
    """Every group meets every item."""
    rng = np.random.default_rng(seed)
    g, h = np.divmod(np.arange(GROUPS * ITEMS), ITEMS)
    x = rng.normal(size=len(g))
    eta = 0.3 * x + 0.7 * rng.normal(size=GROUPS)[g] + 0.4 * np.sin(h / 3)
    return {"g": g, "h": h, "x": x, "k": rng.poisson(np.exp(eta)), "y": rng.normal(eta)}


def counts(m, eta, d):
    m.observe(d["k"], po.Poisson(np.exp(eta)))


def numbers(m, eta, d):
    m.observe(d["y"], po.Normal(eta, 0.8), weights=1 + d["g"] % 2)


def changing_noise(m, eta, d):
    m.q = po.HalfNormal(0.2)
    m.noise = po.RandomWalk(m.q, po.Normal(0, 1)).over(d["h"])
    m.observe(d["y"], po.StudentT(8, eta, np.exp(m.noise[d["h"]])))


def crossed(m, d):
    m.a = po.Normal(m.mu, m.s).per(d["g"])
    m.c = po.Normal(0, m.t).per(d["h"])
    return m.a[d["g"]] + m.c[d["h"]]


def non_centred(m, d):
    m.a, m.c = po.Normal(0, 1).per(d["g"]), po.Normal(0, 2).per(d["h"])
    return m.mu + m.s * m.a[d["g"]] + m.t * m.c[d["h"]]


def slopes(m, d):
    m.r = po.LKJ(2, 2)
    m.a = po.MultivariateNormal(np.zeros(2), sd=np.stack([m.s, m.t]), corr=m.r).per(d["g"])
    return m.mu + m.a[d["g"], 0] + m.a[d["g"], 1] * d["x"]


def _neighbours():
    """Two chains of areas, and an island."""
    links = (np.arange(GROUPS - 1) != 7) & (np.arange(GROUPS - 1) != GROUPS - 2)
    return sparse.diags_array([links * 1.0] * 2, offsets=[1, -1]).toarray()


def areas(m, d):
    m.u = po.ICAR(_neighbours(), m.s).per(d["g"])
    m.v = po.Normal(0, m.t).per(d["g"])
    return m.mu + m.u[d["g"]] + m.v[d["g"]]


def areas_by_items(m, d):
    m.u = po.ICAR(_neighbours(), m.s).per(d["g"])
    m.c = po.Normal(0, m.t).per(d["h"])
    return m.mu + m.u[d["g"]] + m.c[d["h"]]


def season(m, d):
    m.level = po.RandomWalk(m.s, m.mu).over(d["h"])
    m.season = po.Seasonal(4, m.t, start=po.Normal(0, 1)).over(d["h"])
    return m.level[d["h"]] + m.season[d["h"]]


def autoregression(m, d):
    m.level = po.AR(sd=m.s, mean=m.mu, partial=np.stack([np.tanh(m.t), -0.3])).over(d["h"])
    return m.level[d["h"]]


PREDICTORS = [crossed, non_centred, slopes, areas, areas_by_items, season, autoregression]


def function_of(predictor, likelihood):
    def model(m, g, h, x, k, y):
        d = {"g": g, "h": h, "x": x, "k": k, "y": y}
        m.s, m.t = po.Gamma(4, rate=8), po.Gamma(4, rate=8)
        m.mu, m.b = po.Normal(0.5, 2), po.Normal(0, 1)
        likelihood(m, predictor(m, d) + m.b * x, d)

    return model


def approximated(predictor, likelihood):
    """The hierarchy's density, and its approximation."""
    hierarchy = hierarchy_of(build(function_of(predictor, likelihood), simulate()))
    density = density_of(hierarchy.reduction.model)
    return density, Approximation(hierarchy, density.coordinates, density.target)
