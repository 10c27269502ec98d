"""The models in PyMC, compiled by Numba and sampled by nutpie."""

import inspect

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions import transforms
from threadpoolctl import threadpool_limits

from .peer_data import STARTS, TARGET_ACCEPT, prepare
from .shapes import lotka_volterra, spectrum

WARM_UP_DRAWS = {"diag": 400, "low_rank": 800}  # nutpie's defaults


# Chains are threads already; BLAS threads would only compete with them.
@threadpool_limits.wrap(limits=1)
def fit(name: str, data: dict, seed: int, setting: str = "diag", share: float = 1) -> dict:
    build, data = globals()[name], prepare(name, data)
    with pm.Model() as model:
        build(*(data[key] for key in inspect.signature(build).parameters))
    trace = nutpie.sample(
        nutpie.compile_pymc_model(model, jitter_rvs=set() if name in STARTS else None),
        chains=4,
        tune=round(WARM_UP_DRAWS[setting] * share),
        draws=round(1000 * share),
        seed=seed,
        adaptation=setting,
        target_accept=TARGET_ACCEPT.get(name, 0.8),
        save_warmup=False,
        progress_bar=False,
    )
    draws = {variable: values.to_numpy() for variable, values in trace.posterior.items()}
    return draws | {"divergences": int(trace.sample_stats["diverging"].sum())}


def _non_centred(name, size, sd, mean=0):
    return pm.Deterministic(name, mean + sd * pm.Normal(f"z_{name}", shape=size))


def _gp_covariance(x, diagonal):
    rho, alpha = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2)
    distance = np.subtract.outer(x, x)
    return alpha**2 * pt.exp(-0.5 * distance**2 / rho**2) + diagonal * np.eye(len(x))


def warm_up(y):
    loc, scale = pm.Normal("loc", 0, 5), pm.HalfNormal("scale", 2)
    pm.StudentT("y", nu=4, mu=loc, sigma=scale, observed=y)


def eight_schools(y, sigma):
    theta = _non_centred("theta", 8, pm.HalfCauchy("tau", 5), pm.Normal("mu", 0, 5))
    pm.Normal("y", theta, sigma, observed=y)


def kidiq(X, y):
    pm.Normal("y", X @ pm.Flat("beta", shape=4), pm.HalfCauchy("sigma", 2.5), observed=y)


def diamonds(X, y):
    mean = pm.StudentT("Intercept", nu=3, mu=8, sigma=10) + X @ pm.Normal("b", shape=24)
    pm.Normal("y", mean, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=y)


def arK(X, y):
    mean = pm.Normal("alpha", 0, 10) + X @ pm.Normal("beta", 0, 10, shape=5)
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=y)


def garch11(y):
    mu, alpha0 = pm.Flat("mu"), pm.HalfFlat("alpha0")
    weights = pm.Dirichlet("weights", np.ones(3))  # flat on the triangle
    alpha1, beta1 = pm.Deterministic("alpha1", weights[0]), pm.Deterministic("beta1", weights[1])
    first = pt.constant(np.float64(0.25))
    later = pytensor.scan(
        lambda shock, s2, beta1: shock + beta1 * s2,
        sequences=alpha0 + alpha1 * (y[:-1] - mu) ** 2,
        outputs_info=first,
        non_sequences=beta1,
        return_updates=False,
    )
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=y)


def low_dim_gauss_mix(y):
    mu = pm.Normal("mu", 0, 2, shape=2, transform=transforms.ordered, initval=[-1, 1])
    sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
    first = pt.log(theta) + pm.logp(pm.Normal.dist(mu[0], sigma[0]), y)
    second = pt.log1p(-theta) + pm.logp(pm.Normal.dist(mu[1], sigma[1]), y)
    pm.Potential("y", first + pt.softplus(second - first))


def gp_regr(x, y):
    pm.MvNormal("y", np.zeros(len(x)), _gp_covariance(x, pm.HalfNormal("sigma", 1)), observed=y)


def gp_pois_regr(x, k):
    f = pt.linalg.cholesky(_gp_covariance(x, 1e-10)) @ pm.Normal("z", shape=len(x))
    pm.Poisson("k", pt.exp(pm.Deterministic("f", f)), observed=k)


def hmm_example(y):
    theta1, theta2 = pm.Dirichlet("theta1", np.ones(2)), pm.Dirichlet("theta2", np.ones(2))
    positive_ordered = transforms.Ordered(positive=True)
    mu = pm.Normal("mu", [3, 10], 1, transform=positive_ordered, initval=[3, 10])
    log_first, log_second = -0.5 * (y - mu[0]) ** 2, -0.5 * (y - mu[1]) ** 2

    # With two states, the forward recursion needs only the probability of the first.
    def forward(evidence, p, from_first, from_second):
        filtered = p * evidence / (p * evidence + (1 - p) * (1 - evidence))
        return filtered * from_first + (1 - filtered) * from_second

    evidence, start = pt.sigmoid(log_first - log_second), pt.constant(np.float64(0.5))
    later = pytensor.scan(
        forward,
        sequences=evidence[:-1],
        outputs_info=start,
        non_sequences=[theta1[0], theta2[0]],
        return_updates=False,
    )
    p = pt.concatenate([start[None], later])
    pm.Potential("y", pt.logaddexp(pt.log(p) + log_first, pt.log1p(-p) + log_second))


def wells(X, y):
    pm.Bernoulli("y", logit_p=pm.Flat("alpha") + X @ pm.Flat("beta", shape=6), observed=y)


def logistic_1m(X, y):
    logit = pm.Normal("alpha", 0, 5) + X @ pm.Normal("beta", 0, 2.5, shape=X.shape[1])
    pm.Bernoulli("y", logit_p=logit, observed=y)


def radon(county, n_county, floor, log_radon):
    alpha, beta = (
        pm.Normal(
            name, pm.Normal(f"mu_{name}", 0, 10), pm.HalfNormal(f"sigma_{name}"), shape=n_county
        )
        for name in ("alpha", "beta")
    )
    mean = alpha[county] + beta[county] * floor
    pm.Normal("y", mean, pm.HalfNormal("sigma_y"), observed=log_radon)


def election88(X, means, y, trials, age, edu, age_edu, state, region):
    level, slopes = pm.Flat("level"), pm.Flat("slopes", shape=4)
    beta = pm.Deterministic("beta", pt.concatenate([(level - means @ slopes)[None], slopes]))
    pm.Potential("beta_prior", pm.logp(pm.Normal.dist(0, 100), beta))
    logit = level + X @ slopes
    for name, group in zip("abcde", (age, edu, age_edu, state, region), strict=True):
        sd = pm.Uniform(f"sigma_{name}", 0, 100, initval=1)
        logit += _non_centred(name, int(group.max()) + 1, sd)[group]
    pm.Potential("y", y * logit - trials * pt.softplus(logit))


def irt_2pl(item, n_item, person, n_person, y):
    sd = {name: pm.HalfCauchy(f"sigma_{name}", 2) for name in ("theta", "a", "b")}
    theta = _non_centred("theta", n_person, sd["theta"])
    a = pm.Deterministic("a", pt.exp(sd["a"] * pm.Normal("z_a", shape=n_item)))
    b = pm.Normal("b", pm.Normal("mu_b", 0, 5), sd["b"], shape=n_item)
    pm.Bernoulli("y", logit_p=a[item] * (theta[person] - b[item]), observed=y)


def dugongs(age, length):
    alpha, beta = pm.Normal("alpha", 0, 1000), pm.Normal("beta", 0, 1000)
    sigma = pm.Deterministic("sigma", pm.Gamma("tau", 1e-4, 1e-4) ** -0.5)
    pm.Normal("y", alpha - beta * pm.Uniform("lambda", 0.5, 1) ** age, sigma, observed=length)


def sleepstudy(subject, n_subject, days, reaction):
    beta, tau = pm.Normal("beta", [250, 0], [100, 50]), pm.HalfNormal("tau", 50, shape=2)
    rho = pm.Deterministic("rho", 2 * pm.Beta("half_rho", 2, 2) - 1)  # LKJ(2)
    start = pm.Normal("start", beta[0], tau[0], shape=n_subject)
    expected_slope = beta[1] + rho * tau[1] / tau[0] * pm.Deterministic("u0", start - beta[0])
    slope = pm.Normal("slope", expected_slope, tau[1] * pt.sqrt(1 - rho**2))
    pm.Deterministic("u1", slope - beta[1])
    mean = start[subject] + slope[subject] * days
    pm.Normal("y", mean, pm.HalfNormal("sigma", 50), observed=reaction)


def grouseticks(X, y, brood, n_brood, location, n_location):
    u = _non_centred("u", n_brood, pm.HalfNormal("sigma_brood"))
    v = _non_centred("v", n_location, pm.HalfNormal("sigma_location"))
    fixed = pm.Normal("alpha", 0, 5) + X @ pm.Normal("beta", 0, 2.5, shape=3)
    mean = pt.exp(fixed + u[brood] + v[location])
    pm.NegativeBinomial("y", mu=mean, alpha=pm.Gamma("phi", 2, 0.1), observed=y)


def insteval(y, service, s, n_s, d, n_d, dept, n_dept):
    u_s = _non_centred("u_s", n_s, pm.HalfNormal("sigma_s"))
    u_d = pm.Normal("u_d", 0, pm.HalfNormal("sigma_d"), shape=n_d)
    alpha, beta = pm.Normal("alpha", 0, 5), pm.Normal("beta", 0, 2.5)
    level = pm.Normal("level", alpha, pm.HalfNormal("sigma_dept"), shape=n_dept)
    pm.Deterministic("u_dept", level - alpha)
    mean = beta * service + u_s[s] + u_d[d] + level[dept]
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)


def horseshoe(X, y, K):
    scale = pm.HalfCauchy("tau", 0.1) * pm.HalfCauchy("local", 1, shape=K)
    beta = _non_centred("beta", K, 5 * scale / pt.sqrt(25 + scale**2))
    pm.Normal("y", pm.Normal("alpha", 0, 5) + X @ beta, pm.HalfNormal("sigma", 2), observed=y)


def ordinal(X, y, K):
    cuts = pm.Normal("cuts", 0, 5, shape=2, transform=transforms.ordered, initval=[-1, 1])
    eta = X @ pm.Normal("beta", 0, 2.5, shape=K)
    pm.OrderedLogistic("y", eta, cuts, observed=y, compute_p=False)


def spatial(y, expected, a, b, N):
    phi = pm.ZeroSumNormal("phi", 1e4, shape=N)
    pm.Potential("neighbours", -0.5 * (phi[a] - phi[b]) ** 2)
    risk = pm.Normal("alpha", 0, 5) + pm.HalfNormal("sigma") * phi
    pm.Potential("y", y * risk - expected * pt.exp(risk))


def measurement(x, y, N):
    truth = pm.Normal("truth", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), shape=N)
    pm.Normal("x", truth, 0.5, observed=x)
    mean = pm.Normal("alpha", 0, 5) + pm.Normal("beta", 0, 5) * truth
    pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=y)


def volatility(y, N):
    phi, shocks = pm.Uniform("phi", -1, 1), pm.HalfNormal("sigma") * pm.Normal("z", shape=N)
    first = shocks[0] / pt.sqrt(1 - phi**2)
    later = pytensor.scan(lambda z, h, phi: phi * h + z, shocks[1:], first, phi)[0]
    h = pm.Deterministic("h", pm.Normal("mu", 0, 5) + pt.concatenate([first[None], later]))
    pm.Potential("y", -0.5 * (h + y**2 * pt.exp(-h)))


def wide(X, y, K):
    mean = pm.Normal("alpha", 0, 5) + X @ _non_centred("beta", K, pm.HalfNormal("tau"))
    pm.Normal("y", mean, pm.Gamma("sigma", 4, 4), observed=y)


def tiny(X, y, K):
    mean = pm.Normal("alpha", 0, 50) + X @ pm.Normal("beta", 0, 20, shape=K)
    nu, sigma = pm.Gamma("nu", 2, 0.1), pm.HalfNormal("sigma", 10)
    pm.StudentT("y", nu=nu, mu=mean, sigma=sigma, observed=y)


def zero_inflated(X, y, K):
    rate, logit = (X @ pm.Normal(name, 0, 2.5, shape=K) for name in ("beta", "gamma"))
    pm.ZeroInflatedPoisson("y", pt.sigmoid(-logit), pt.exp(rate), observed=y)


def multinomial(X, y, N, K):
    logits = pt.concatenate([np.zeros((N, 1)), X @ pm.Normal("beta", 0, 2.5, shape=(K, 2))], 1)
    pm.Categorical("y", logit_p=logits, observed=y)


def batting(y, tries):
    mu, kappa = pm.Beta("mu", 1, 1), pm.LogNormal("kappa", 4, 2)
    pm.BetaBinomial("y", n=tries, alpha=mu * kappa, beta=(1 - mu) * kappa, observed=y)


def predator_prey(y, N):
    theta = pm.LogNormal("theta", np.log([0.7, 0.03, 0.7, 0.03]), 0.5)
    start = pm.LogNormal("start", np.log(10), 1, shape=2)
    later, _ = pytensor.scan(
        lambda z, theta: lotka_volterra(theta, z, pt.stack), None, start, theta, n_steps=N - 1
    )
    path = pt.concatenate([start[None], later])
    pm.LogNormal("y", pt.log(path), pm.LogNormal("sigma", -1, 1, shape=2), observed=y)


def frailty(X, time, lost, patient, n_patient, K):
    u = _non_centred("u", n_patient, pm.HalfNormal("tau"))
    mean = pm.Normal("alpha", 4, 2.5) + X @ pm.Normal("beta", shape=K) + u[patient]
    shape = pm.LogNormal("shape", 0, 1)
    z = shape * (np.log(time) - mean)
    pm.Potential("y", lost * (pt.log(shape) + z) - pt.exp(z))


def clusters(y):
    mu = pm.Normal("mu", 0, 10, shape=3, transform=transforms.ordered, initval=[-3, 0, 3])
    sigma = pm.HalfNormal("sigma", 3, shape=3, initval=np.ones(3))
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(3)), mu, sigma, observed=y)


def pupils(y, x, child, school, n_child, n_school):
    beta, tau = pm.Normal("beta", 0, 5, shape=2), pm.HalfNormal("tau", shape=4)
    u0, u1 = pm.Normal("u0", 0, tau[0], shape=n_child), _non_centred("u1", n_child, tau[1])
    v0, v1 = (pm.Normal(f"v{k}", 0, tau[2 + k], shape=n_school) for k in range(2))
    mean = beta[0] + u0[child] + v0[school] + (beta[1] + u1[child] + v1[school]) * x
    pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y)


def matches(y, a, b, n_a):
    skill = pm.Normal("skill", 0, pm.HalfNormal("tau", 2), shape=n_a)
    pm.Bernoulli("y", logit_p=skill[a] - skill[b], observed=y)


def crash(y, X, omega):
    alpha = pm.StudentT("alpha", 3, mu=[-13, 0], sigma=[36, 10])
    height = pm.HalfStudentT("height", 3, 36, shape=2)
    length = pm.InverseGamma("length", 1.12, 0.035, shape=2)
    u = _non_centred("u", 40, spectrum(height[0], length[0], omega, pt.exp))
    v = _non_centred("v", 20, spectrum(height[1], length[1], omega[:20], pt.exp))
    pm.Normal("y", alpha[0] + X @ u, pt.exp(alpha[1] + X[:, :20] @ v), observed=y)


def lasso(X, y, K):
    beta = pm.Laplace("beta", 0, pm.HalfCauchy("tau", 1), shape=K)
    pm.Normal("y", pm.Normal("alpha", 0, 10) + X @ beta, pm.HalfNormal("sigma", 5), observed=y)


def growth(y, age, tree, n_tree):
    tau, scale, sigma = (pm.HalfNormal(name, 0.5) for name in ("tau", "scale", "sigma"))
    top = pm.Normal("top", pm.Normal("mu", 2, 1), tau, shape=n_tree)
    share = pt.sigmoid((age - pm.Normal("middle", 0.7, 0.5)) / scale)
    pm.Normal("y", top[tree] * share, sigma, observed=y)


def spreads(y, group, n_group):
    mu, tau = pm.Normal("mu", 0, 5, shape=2), pm.HalfNormal("tau", 2, shape=2)
    level = pm.Normal("level", mu[0], tau[0], shape=n_group)
    sigma = pm.LogNormal("sigma", mu[1], tau[1], shape=n_group)
    pm.Normal("y", level[group], sigma[group], observed=y)


many_predictors = logistic_1m
