"""The benchmark's models as posteriori functions: natural forms, fitted with default settings."""

import numpy as np
from scipy.special import expit

import posteriori as po

from .shapes import lotka_volterra, spectrum


def eight_schools(m, school, y, sigma):
    m.mu = po.Normal(0, 5)
    m.tau = po.HalfCauchy(5)
    m.theta = po.Normal(m.mu, m.tau).per(school)
    m.observe(y, po.Normal(m.theta[school], sigma))


def kidiq(m, kid_score, mom_hs, mom_iq):
    m.beta = po.Flat().per(4)
    m.sigma = po.HalfCauchy(2.5)
    b = m.beta
    mean = b[0] + b[1] * mom_hs + b[2] * mom_iq + b[3] * mom_hs * mom_iq
    m.observe(kid_score, po.Normal(mean, m.sigma))


def diamonds(m, log_price, **predictors):
    X = np.column_stack(list(predictors.values()))
    m.b = po.Normal(0, 1).per(X.shape[1])
    m.Intercept = po.StudentT(3, 8, 10)
    m.sigma = po.HalfStudentT(3, 10)
    m.observe(log_price, po.Normal(m.Intercept + (X - X.mean(axis=0)) @ m.b, m.sigma))


def arK(m, y, order=5):
    m.alpha = po.Normal(0, 10)
    m.beta = po.Normal(0, 10).per(order)
    m.sigma = po.HalfCauchy(2.5)
    lags = np.column_stack([y[order - k : -k] for k in range(1, order + 1)])
    m.observe(y[order:], po.Normal(m.alpha + lags @ m.beta, m.sigma))


def garch11(m, y):
    m.mu = po.Flat()
    m.alpha0 = po.HalfFlat()
    m.shares = po.Dirichlet([1, 1, 1])  # flat on the triangle
    m.alpha1, m.beta1, _ = m.shares

    def step(variance, value):
        return m.alpha0 + m.alpha1 * (value - m.mu) ** 2 + m.beta1 * variance, variance

    _, variance = po.scan(step, 0.5**2, y)
    m.observe(y, po.Normal(m.mu, np.sqrt(variance)))


def low_dim_gauss_mix(m, y):
    m.mu = po.Ordered(po.Normal(0, 2), 2)
    m.sigma = po.HalfNormal(2).per(2)
    m.theta = po.Beta(5, 5)
    m.observe(y, po.Mixture([m.theta, 1 - m.theta], po.Normal(m.mu, m.sigma)))


def squared_exponential(m, x):
    m.rho = po.Gamma(25, rate=4)
    m.alpha = po.HalfNormal(2)
    return m.alpha**2 * np.exp(-((x[:, None] - x) ** 2) / (2 * m.rho**2))


def gp_regr(m, x, y):
    K = squared_exponential(m, x)
    m.sigma = po.HalfNormal(1)
    m.observe(y, po.MultivariateNormal(np.zeros(len(x)), cov=K + m.sigma * np.eye(len(x))))


def gp_pois_regr(m, x, k):
    K = squared_exponential(m, x)
    m.f = po.MultivariateNormal(np.zeros(len(x)), cov=K + 1e-10 * np.eye(len(x)))
    m.observe(k, po.Poisson(np.exp(m.f)))


def hmm_example(m, y):
    m.theta1 = po.Dirichlet([1, 1])
    m.theta2 = po.Dirichlet([1, 1])
    m.mu = po.Ordered(po.Truncated(po.Normal([3, 10], 1), low=0))
    transition = np.stack([m.theta1, m.theta2])
    emission = np.exp(po.Normal(m.mu, 1).log_density(y[:, None]))

    def forward(belief, likelihood):
        joint = belief * likelihood
        return joint @ transition / joint.sum(), joint.sum()

    _, evidence = po.scan(forward, np.array([0.5, 0.5]), emission)
    m.factor(np.log(evidence))


def wells(m, switched, dist, arsenic, educ):
    D, A, E = (dist - dist.mean()) / 100, arsenic - arsenic.mean(), (educ - educ.mean()) / 4
    m.alpha = po.Flat()
    m.beta = po.Flat().per(6)
    X = np.column_stack([D, A, E, D * A, D * E, A * E])
    m.observe(switched, po.Bernoulli(expit(m.alpha + X @ m.beta)))


def radon(m, county, floor, log_radon):
    m.mu_alpha = po.Normal(0, 10)
    m.mu_beta = po.Normal(0, 10)
    m.sigma_alpha = po.HalfNormal(1)
    m.sigma_beta = po.HalfNormal(1)
    m.sigma_y = po.HalfNormal(1)
    m.alpha = po.Normal(m.mu_alpha, m.sigma_alpha).per(county)
    m.beta = po.Normal(m.mu_beta, m.sigma_beta).per(county)
    m.observe(log_radon, po.Normal(m.alpha[county] + m.beta[county] * floor, m.sigma_y))


def election88(m, y, black, female, v_prev, age, edu, age_edu, state, region):
    m.beta = po.Normal(0, 100).per(5)
    m.sigma_a = m.sigma_b = m.sigma_c = m.sigma_d = m.sigma_e = po.Uniform(0, 100)
    m.a = po.Normal(0, m.sigma_a).per(age)
    m.b = po.Normal(0, m.sigma_b).per(edu)
    m.c = po.Normal(0, m.sigma_c).per(age_edu)
    m.d = po.Normal(0, m.sigma_d).per(state, levels=range(1, 52))
    m.e = po.Normal(0, m.sigma_e).per(region)
    b = m.beta
    fixed = b[0] + b[1] * black + b[2] * female + b[3] * v_prev + b[4] * female * black
    varying = m.a[age] + m.b[edu] + m.c[age_edu] + m.d[state] + m.e[region]
    m.observe(y, po.Bernoulli(expit(fixed + varying)))


def irt_2pl(m, item, person, y):
    m.sigma_theta = m.sigma_a = m.sigma_b = po.HalfCauchy(2)
    m.mu_b = po.Normal(0, 5)
    m.theta = po.Normal(0, m.sigma_theta).per(person)
    m.a = po.LogNormal(0, m.sigma_a).per(item)
    m.b = po.Normal(m.mu_b, m.sigma_b).per(item)
    m.observe(y, po.Bernoulli(expit(m.a[item] * (m.theta[person] - m.b[item]))))


def dugongs(m, age, length):
    m.alpha = po.Normal(0, 1000)
    m.beta = po.Normal(0, 1000)
    m.lambda_ = po.Uniform(0.5, 1)
    m.tau = po.Gamma(0.0001, rate=0.0001)
    m.sigma = 1 / np.sqrt(m.tau)
    m.observe(length, po.Normal(m.alpha - m.beta * m.lambda_**age, m.sigma))


def sleepstudy(m, reaction, days, subject):
    m.beta = po.Normal([250, 0], [100, 50])
    m.tau = po.HalfNormal(50).per(2)
    m.sigma = po.HalfNormal(50)
    m.corr = po.LKJ(2, 2)
    m.u = po.MultivariateNormal(np.zeros(2), sd=m.tau, corr=m.corr).per(subject)
    m.rho, m.u0, m.u1 = m.corr[0, 1], m.u[:, 0], m.u[:, 1]
    mean = m.beta[0] + m.u0[subject] + (m.beta[1] + m.u1[subject]) * days
    m.observe(reaction, po.Normal(mean, m.sigma))


def grouseticks(m, ticks, year, height, brood, location):
    m.alpha = po.Normal(0, 5)
    m.beta = po.Normal(0, 2.5).per(3)
    m.sigma_brood = m.sigma_location = po.HalfNormal(1)
    m.phi = po.Gamma(2, rate=0.1)
    m.u = po.Normal(0, m.sigma_brood).per(brood)
    m.v = po.Normal(0, m.sigma_location).per(location)
    X = np.column_stack([year == 96, year == 97, (height - 460) / 100])
    mean = np.exp(m.alpha + X @ m.beta + m.u[brood] + m.v[location])
    m.observe(ticks, po.NegativeBinomial(mean=mean, shape=m.phi))


def logistic_1m(m, X, y):
    m.alpha = po.Normal(0, 5)
    m.beta = po.Normal(0, 2.5).per(X.shape[1])
    m.observe(y, po.Bernoulli(expit(m.alpha + X @ m.beta)))


def insteval(m, y, service, s, d, dept):
    m.alpha = po.Normal(0, 5)
    m.beta = po.Normal(0, 2.5)
    m.sigma = m.sigma_s = m.sigma_d = m.sigma_dept = po.HalfNormal(1)
    m.u_s = po.Normal(0, m.sigma_s).per(s)
    m.u_d = po.Normal(0, m.sigma_d).per(d)
    m.u_dept = po.Normal(0, m.sigma_dept).per(dept)
    mean = m.alpha + m.beta * service + m.u_s[s] + m.u_d[d] + m.u_dept[dept]
    m.observe(y, po.Normal(mean, m.sigma))


def horseshoe(m, X, y, slab=5):
    m.alpha, m.sigma = po.Normal(0, 5), po.HalfNormal(2)
    m.tau, m.local = po.HalfCauchy(0.1), po.HalfCauchy(1).per(X.shape[1])
    scale = m.tau * m.local
    m.beta = po.Normal(0, slab * scale / np.sqrt(slab**2 + scale**2))
    m.observe(y, po.Normal(m.alpha + X @ m.beta, m.sigma))


def ordinal(m, X, y):
    m.beta = po.Normal(0, 2.5).per(X.shape[1])
    m.cuts = po.Ordered(po.Normal(0, 5), 2)
    m.observe(y, po.OrderedLogistic(X @ m.beta, m.cuts))


def spatial(m, y, expected, a, b):
    m.alpha, m.sigma = po.Normal(0, 5), po.HalfNormal(1)
    m.phi = po.Flat().per(len(y))
    m.factor(-0.5 * (m.phi[a] - m.phi[b]) ** 2)
    m.factor(po.Normal(0, 0.001).log_density(m.phi.mean()))
    m.observe(y, po.Poisson(expected * np.exp(m.alpha + m.sigma * m.phi)))


def measurement(m, x, y):
    m.alpha = m.beta = m.mu = po.Normal(0, 5)
    m.sigma = m.tau = po.HalfNormal(2)
    m.truth = po.Normal(m.mu, m.tau).per(len(x))
    m.observe(x, po.Normal(m.truth, 0.5))
    m.observe(y, po.Normal(m.alpha + m.beta * m.truth, m.sigma))


def volatility(m, y, day):
    m.mu, m.phi, m.sigma = po.Normal(0, 5), po.Uniform(-1, 1), po.HalfNormal(1)
    m.h = po.AR(m.phi, m.sigma, m.mu).over(day)
    m.observe(y, po.Normal(0, np.exp(m.h[day] / 2)))


def wide(m, X, y):
    m.alpha, m.tau, m.sigma = po.Normal(0, 5), po.HalfNormal(1), po.Gamma(4, rate=4)
    m.beta = po.Normal(0, m.tau).per(X.shape[1])
    m.observe(y, po.Normal(m.alpha + X @ m.beta, m.sigma))


def tiny(m, X, y):
    m.alpha, m.beta = po.Normal(0, 50), po.Normal(0, 20).per(X.shape[1])
    m.sigma, m.nu = po.HalfNormal(10), po.Gamma(2, rate=0.1)
    m.observe(y, po.StudentT(m.nu, m.alpha + X @ m.beta, m.sigma))


def zero_inflated(m, X, y):
    m.beta = m.gamma = po.Normal(0, 2.5).per(X.shape[1])
    m.observe(y, po.ZeroInflated(po.Poisson(np.exp(X @ m.beta)), expit(X @ m.gamma)))


def multinomial(m, X, y):
    m.beta = po.Normal(0, 2.5).per((X.shape[1], 2))
    logits = np.column_stack([np.zeros(len(y)), X @ m.beta])
    m.observe(y, po.Categorical(po.softmax(logits)))


def batting(m, y, tries):
    m.mu, m.kappa = po.Beta(1, 1), po.LogNormal(4, 2)
    m.p = po.Beta(m.mu * m.kappa, (1 - m.mu) * m.kappa).per(len(y))
    m.observe(y, po.Binomial(tries, m.p))


def predator_prey(m, y):
    m.theta = po.LogNormal(np.log([0.7, 0.03, 0.7, 0.03]), 0.5)
    m.start, m.sigma = po.LogNormal(np.log(10), 1).per(2), po.LogNormal(-1, 1).per(2)
    _, path = po.scan(lambda z, _: (lotka_volterra(m.theta, z), z), m.start, steps=len(y))
    m.observe(y, po.LogNormal(np.log(path), m.sigma))


def frailty(m, X, time, lost, patient):
    m.alpha, m.beta = po.Normal(4, 2.5), po.Normal(0, 1).per(X.shape[1])
    m.shape, m.tau = po.LogNormal(0, 1), po.HalfNormal(1)
    m.u = po.Normal(0, m.tau).per(patient)
    scale = np.exp(m.alpha + X @ m.beta + m.u[patient])
    m.observe(time, po.Censored(po.Weibull(m.shape, scale=scale), right=1 - lost))


def clusters(m, y):
    m.w, m.mu = po.Dirichlet(np.ones(3)), po.Normal(0, 10).per(3)
    m.sigma = po.HalfNormal(3).per(3)
    m.observe(y, po.Mixture(m.w, po.Normal(m.mu, m.sigma)))


def pupils(m, y, x, child, school):
    m.beta, m.tau, m.sigma = po.Normal(0, 5).per(2), po.HalfNormal(1).per(4), po.HalfNormal(1)
    m.u0, m.u1 = po.Normal(0, m.tau[0]).per(child), po.Normal(0, m.tau[1]).per(child)
    m.v0, m.v1 = po.Normal(0, m.tau[2]).per(school), po.Normal(0, m.tau[3]).per(school)
    slope = m.beta[1] + m.u1[child] + m.v1[school]
    m.observe(y, po.Normal(m.beta[0] + m.u0[child] + m.v0[school] + slope * x, m.sigma))


def matches(m, y, a, b):
    m.tau = po.HalfNormal(2)
    m.skill = po.Normal(0, m.tau).per(200)
    m.observe(y, po.Bernoulli(expit(m.skill[a] - m.skill[b])))


def crash(m, y, X, omega):
    m.alpha, m.height = po.StudentT(3, [-13, 0], [36, 10]), po.HalfStudentT(3, 36).per(2)
    m.length = po.InverseGamma(1.12, scale=0.035).per(2)
    m.u = po.Normal(0, spectrum(m.height[0], m.length[0], omega))
    m.v = po.Normal(0, spectrum(m.height[1], m.length[1], omega[:20]))
    m.observe(y, po.Normal(m.alpha[0] + X @ m.u, np.exp(m.alpha[1] + X[:, :20] @ m.v)))


def lasso(m, X, y):
    m.alpha, m.tau, m.sigma = po.Normal(0, 10), po.HalfCauchy(1), po.HalfNormal(5)
    m.beta = po.Laplace(0, m.tau).per(X.shape[1])
    m.observe(y, po.Normal(m.alpha + X @ m.beta, m.sigma))


def growth(m, y, age, tree):
    m.mu, m.middle = po.Normal(2, 1), po.Normal(0.7, 0.5)
    m.tau = m.scale = m.sigma = po.HalfNormal(0.5)
    m.top = po.Normal(m.mu, m.tau).per(tree)
    m.observe(y, po.Normal(m.top[tree] * expit((age - m.middle) / m.scale), m.sigma))


def spreads(m, y, group):
    m.mu, m.tau = po.Normal(0, 5).per(2), po.HalfNormal(2).per(2)
    m.level = po.Normal(m.mu[0], m.tau[0]).per(group)
    m.sigma = po.LogNormal(m.mu[1], m.tau[1]).per(group)
    m.observe(y, po.Normal(m.level[group], m.sigma[group]))


many_predictors = logistic_1m


def draws_of(post: po.Posterior) -> dict:
    draws = {name.removesuffix("_"): post[name].draws for name in post}
    return draws | {"divergences": int(np.sum(post.solution.statistics.get("divergent", 0)))}


def fit(name: str, data: dict, seed: int) -> dict:
    return draws_of(po.fit(globals()[name], data, seed=seed))
