"""The models in NumPyro, in double precision with parallel chains."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import deterministic, factor, sample
from numpyro.distributions import constraints
from numpyro.infer import MCMC, NUTS, init_to_median, init_to_uniform, init_to_value

from .peer_data import TARGET_ACCEPT, prepare
from .shapes import lotka_volterra, spectrum

numpyro.enable_x64()
numpyro.set_host_device_count(4)

# Few and correlated parameters, where a dense metric pays.
DENSE = {"kidiq", "diamonds", "arK", "garch11", "hmm_example", "wells", "dugongs", "logistic_1m"}
DENSE |= {"ordinal", "tiny", "zero_inflated", "multinomial", "predator_prey", "clusters", "growth"}
_CLUSTERS = {"w": np.ones(3) / 3, "mu": np.array([-3.0, 0, 3]), "sigma": np.ones(3)}
INITS = {"predator_prey": init_to_median, "clusters": init_to_value(values=_CLUSTERS)}


def fit(name: str, data: dict, seed: int, share: float = 1) -> dict:
    model, data = globals()[name], prepare(name, data)
    kernel = NUTS(
        model,
        dense_mass=name in DENSE,
        target_accept_prob=TARGET_ACCEPT.get(name, 0.8),
        init_strategy=INITS.get(name, init_to_uniform),
    )
    length = round(1000 * share)
    mcmc = MCMC(kernel, num_warmup=length, num_samples=length, num_chains=4, progress_bar=False)
    mcmc.run(jax.random.key(seed), *(data[key] for key in inspect.signature(model).parameters))
    divergences = int(mcmc.get_extra_fields()["diverging"].sum())
    return mcmc.get_samples(group_by_chain=True) | {"divergences": divergences}


def _normals(name, size, mean=0.0, sd=1.0):
    return sample(name, dist.Normal(mean, sd).expand([size]).to_event())


def _half_normals(name, size, sd):
    return sample(name, dist.HalfNormal(sd).expand([size]).to_event())


def _non_centred(name, size, sd, mean=0.0):
    return deterministic(name, mean + sd * _normals(f"z_{name}", size))


def _flat(name, *shape, support=constraints.real):
    return sample(name, dist.ImproperUniform(support, (), shape))


def _gp_covariance(x, diagonal):
    rho = sample("rho", dist.Gamma(25, 4))
    alpha = sample("alpha", dist.HalfNormal(2))
    distance = np.subtract.outer(x, x)
    return alpha**2 * jnp.exp(-0.5 * distance**2 / rho**2) + diagonal * np.eye(len(x))


def warm_up(y):
    loc, scale = sample("loc", dist.Normal(0, 5)), sample("scale", dist.HalfNormal(2))
    sample("y", dist.StudentT(4, loc, scale), obs=y)


def eight_schools(y, sigma):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    sample("y", dist.Normal(_non_centred("theta", 8, tau, mu), sigma), obs=y)


def kidiq(X, y):
    sample("y", dist.Normal(X @ _flat("beta", 4), sample("sigma", dist.HalfCauchy(2.5))), obs=y)


def diamonds(X, y):
    mean = sample("Intercept", dist.StudentT(3, 8, 10)) + X @ _normals("b", 24)
    sigma = sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    sample("y", dist.Normal(mean, sigma), obs=y)


def arK(X, y):
    mean = sample("alpha", dist.Normal(0, 10)) + X @ _normals("beta", 5, sd=10)
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))), obs=y)


def garch11(y):
    mu, alpha0 = _flat("mu"), _flat("alpha0", support=constraints.positive)
    weights = sample("weights", dist.Dirichlet(np.ones(3)))  # flat on the triangle
    alpha1, beta1 = deterministic("alpha1", weights[0]), deterministic("beta1", weights[1])
    shocks = alpha0 + alpha1 * (y - mu) ** 2
    _, variance = jax.lax.scan(lambda s2, shock: (shock + beta1 * s2, s2), 0.25, shocks)
    sample("y", dist.Normal(mu, jnp.sqrt(variance)), obs=y)


def low_dim_gauss_mix(y):
    mu = _flat("mu", 2, support=constraints.ordered_vector)
    factor("mu_prior", dist.Normal(0, 2).log_prob(mu))
    sigma = sample("sigma", dist.HalfNormal(2).expand([2]).to_event())
    theta = sample("theta", dist.Beta(5, 5))
    first = jnp.log(theta) + dist.Normal(mu[0], sigma[0]).log_prob(y)
    second = jnp.log1p(-theta) + dist.Normal(mu[1], sigma[1]).log_prob(y)
    factor("y", jnp.logaddexp(first, second))


def gp_regr(x, y):
    covariance = _gp_covariance(x, sample("sigma", dist.HalfNormal(1)))
    sample("y", dist.MultivariateNormal(0, covariance), obs=y)


def gp_pois_regr(x, k):
    f = deterministic("f", jnp.linalg.cholesky(_gp_covariance(x, 1e-10)) @ _normals("z", len(x)))
    factor("k", k * f - jnp.exp(f))


def hmm_example(y):
    rows = [sample(name, dist.Dirichlet(np.ones(2))) for name in ("theta1", "theta2")]
    mu = _flat("mu", 2, support=constraints.positive_ordered_vector)
    factor("mu_prior", dist.Normal(np.array([3, 10]), 1).log_prob(mu))

    def forward(predicted, emission):
        joint = predicted * emission
        total = joint.sum()
        return (joint[0] * rows[0] + joint[1] * rows[1]) / total, total

    _, totals = jax.lax.scan(forward, jnp.full(2, 0.5), jnp.exp(-0.5 * (y[:, None] - mu) ** 2))
    factor("y", jnp.log(totals))


def wells(X, y):
    sample("y", dist.Bernoulli(logits=_flat("alpha") + X @ _flat("beta", 6)), obs=y)


def logistic_1m(X, y):
    logits = sample("alpha", dist.Normal(0, 5)) + X @ _normals("beta", X.shape[1], sd=2.5)
    sample("y", dist.Bernoulli(logits=logits), obs=y)


def radon(county, n_county, floor, log_radon):
    alpha, beta = (
        _normals(
            name,
            n_county,
            sample(f"mu_{name}", dist.Normal(0, 10)),
            sample(f"sigma_{name}", dist.HalfNormal(1)),
        )
        for name in ("alpha", "beta")
    )
    sigma = sample("sigma_y", dist.HalfNormal(1))
    sample("y", dist.Normal(alpha[county] + beta[county] * floor, sigma), obs=log_radon)


def election88(X, means, y, trials, age, edu, age_edu, state, region):
    level, slopes = _flat("level"), _flat("slopes", 4)
    beta = deterministic("beta", jnp.append(level - means @ slopes, slopes))
    factor("beta_prior", dist.Normal(0, 100).log_prob(beta))
    logits = level + X @ slopes
    for name, group in zip("abcde", (age, edu, age_edu, state, region), strict=True):
        sd = sample(f"sigma_{name}", dist.Uniform(0, 100))
        logits += _non_centred(name, int(group.max()) + 1, sd)[group]
    factor("y", y * logits - trials * jax.nn.softplus(logits))


def irt_2pl(item, n_item, person, n_person, y):
    sd = {name: sample(f"sigma_{name}", dist.HalfCauchy(2)) for name in ("theta", "a", "b")}
    theta = _non_centred("theta", n_person, sd["theta"])
    a = deterministic("a", jnp.exp(sd["a"] * _normals("z_a", n_item)))
    b = _normals("b", n_item, sample("mu_b", dist.Normal(0, 5)), sd["b"])
    sample("y", dist.Bernoulli(logits=a[item] * (theta[person] - b[item])), obs=y)


def dugongs(age, length):
    alpha, beta = sample("alpha", dist.Normal(0, 1000)), sample("beta", dist.Normal(0, 1000))
    rate = sample("lambda", dist.Uniform(0.5, 1))
    sigma = deterministic("sigma", sample("tau", dist.Gamma(1e-4, 1e-4)) ** -0.5)
    sample("y", dist.Normal(alpha - beta * rate**age, sigma), obs=length)


def sleepstudy(subject, n_subject, days, reaction):
    beta = _normals("beta", 2, np.array([250, 0]), np.array([100, 50]))
    tau = sample("tau", dist.HalfNormal(50).expand([2]).to_event())
    rho = deterministic("rho", 2 * sample("half_rho", dist.Beta(2, 2)) - 1)  # LKJ(2)
    start = _normals("start", n_subject, beta[0], tau[0])
    expected_slope = beta[1] + rho * tau[1] / tau[0] * deterministic("u0", start - beta[0])
    slope = _normals("slope", n_subject, expected_slope, tau[1] * jnp.sqrt(1 - rho**2))
    deterministic("u1", slope - beta[1])
    mean = start[subject] + slope[subject] * days
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(50))), obs=reaction)


def grouseticks(X, y, brood, n_brood, location, n_location):
    u = _non_centred("u", n_brood, sample("sigma_brood", dist.HalfNormal(1)))
    v = _non_centred("v", n_location, sample("sigma_location", dist.HalfNormal(1)))
    fixed = sample("alpha", dist.Normal(0, 5)) + X @ _normals("beta", 3, sd=2.5)
    phi = sample("phi", dist.Gamma(2, 0.1))
    logits = fixed + u[brood] + v[location] - jnp.log(phi)
    sample("y", dist.NegativeBinomialLogits(phi, logits), obs=y)


def insteval(y, service, s, n_s, d, n_d, dept, n_dept):
    u_s = _non_centred("u_s", n_s, sample("sigma_s", dist.HalfNormal(1)))
    u_d = _normals("u_d", n_d, sd=sample("sigma_d", dist.HalfNormal(1)))
    alpha, beta = sample("alpha", dist.Normal(0, 5)), sample("beta", dist.Normal(0, 2.5))
    level = _normals("level", n_dept, alpha, sample("sigma_dept", dist.HalfNormal(1)))
    deterministic("u_dept", level - alpha)
    mean = beta * service + u_s[s] + u_d[d] + level[dept]
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(1))), obs=y)


def horseshoe(X, y, K):
    local = sample("local", dist.HalfCauchy(1).expand([K]).to_event())
    scale = sample("tau", dist.HalfCauchy(0.1)) * local
    beta = _non_centred("beta", K, 5 * scale / jnp.sqrt(25 + scale**2))
    mean = sample("alpha", dist.Normal(0, 5)) + X @ beta
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(2))), obs=y)


def ordinal(X, y, K):
    cuts = _flat("cuts", 2, support=constraints.ordered_vector)
    factor("cuts_prior", dist.Normal(0, 5).log_prob(cuts).sum())
    sample("y", dist.OrderedLogistic(X @ _normals("beta", K, sd=2.5), cuts), obs=y)


def spatial(y, expected, a, b, N):
    phi = sample("phi", dist.ZeroSumNormal(1e4, (N,)))
    factor("neighbours", -0.5 * jnp.sum((phi[a] - phi[b]) ** 2))
    risk = sample("alpha", dist.Normal(0, 5)) + sample("sigma", dist.HalfNormal(1)) * phi
    factor("y", jnp.sum(y * risk - expected * jnp.exp(risk)))


def measurement(x, y, N):
    alpha, beta, mu = (sample(name, dist.Normal(0, 5)) for name in ("alpha", "beta", "mu"))
    truth = _normals("truth", N, mu, sample("tau", dist.HalfNormal(2)))
    sample("x", dist.Normal(truth, 0.5), obs=x)
    sample("y", dist.Normal(alpha + beta * truth, sample("sigma", dist.HalfNormal(2))), obs=y)


def volatility(y, N):
    phi = sample("phi", dist.Uniform(-1, 1))
    shocks = sample("sigma", dist.HalfNormal(1)) * _normals("z", N)
    shocks = shocks.at[0].divide(jnp.sqrt(1 - phi**2))
    _, path = jax.lax.scan(lambda h, z: (phi * h + z,) * 2, 0.0, shocks)
    h = deterministic("h", sample("mu", dist.Normal(0, 5)) + path)
    factor("y", -0.5 * jnp.sum(h + y**2 * jnp.exp(-h)))


def wide(X, y, K):
    beta = _non_centred("beta", K, sample("tau", dist.HalfNormal(1)))
    mean = sample("alpha", dist.Normal(0, 5)) + X @ beta
    sample("y", dist.Normal(mean, sample("sigma", dist.Gamma(4, 4))), obs=y)


def tiny(X, y, K):
    mean = sample("alpha", dist.Normal(0, 50)) + X @ _normals("beta", K, sd=20)
    nu, sigma = sample("nu", dist.Gamma(2, 0.1)), sample("sigma", dist.HalfNormal(10))
    sample("y", dist.StudentT(nu, mean, sigma), obs=y)


def zero_inflated(X, y, K):
    rate, logit = (X @ _normals(name, K, sd=2.5) for name in ("beta", "gamma"))
    counts = dist.Poisson(jnp.exp(rate))
    sample("y", dist.ZeroInflatedDistribution(counts, gate_logits=logit), obs=y)


def multinomial(X, y, N, K):
    beta = sample("beta", dist.Normal(0, 2.5).expand([K, 2]).to_event())
    sample("y", dist.Categorical(logits=jnp.column_stack([np.zeros(N), X @ beta])), obs=y)


def batting(y, tries):
    mu, kappa = sample("mu", dist.Beta(1, 1)), sample("kappa", dist.LogNormal(4, 2))
    sample("y", dist.BetaBinomial(mu * kappa, (1 - mu) * kappa, tries), obs=y)


def predator_prey(y, N):
    theta = sample("theta", dist.LogNormal(np.log([0.7, 0.03, 0.7, 0.03]), 0.5).to_event())
    start = sample("start", dist.LogNormal(np.log(10), 1).expand([2]).to_event())
    sigma = sample("sigma", dist.LogNormal(-1, 1).expand([2]).to_event())
    _, path = jax.lax.scan(lambda z, _: (lotka_volterra(theta, z, jnp.stack), z), start, length=N)
    sample("y", dist.LogNormal(jnp.log(path), sigma), obs=y)


def frailty(X, time, lost, patient, n_patient, K):
    u = _non_centred("u", n_patient, sample("tau", dist.HalfNormal(1)))
    mean = sample("alpha", dist.Normal(4, 2.5)) + X @ _normals("beta", K) + u[patient]
    shape = sample("shape", dist.LogNormal(0, 1))
    z = shape * (np.log(time) - mean)
    factor("y", jnp.sum(lost * (jnp.log(shape) + z) - jnp.exp(z)))


def clusters(y):
    mu = _flat("mu", 3, support=constraints.ordered_vector)
    factor("mu_prior", dist.Normal(0, 10).log_prob(mu))
    sigma, w = _half_normals("sigma", 3, 3), sample("w", dist.Dirichlet(np.ones(3)))
    factor("y", jax.nn.logsumexp(jnp.log(w) + dist.Normal(mu, sigma).log_prob(y[:, None]), 1))


def pupils(y, x, child, school, n_child, n_school):
    beta, tau = _normals("beta", 2, sd=5), _half_normals("tau", 4, 1)
    u0, u1 = _normals("u0", n_child, sd=tau[0]), _non_centred("u1", n_child, tau[1])
    v0, v1 = (_normals(f"v{k}", n_school, sd=tau[2 + k]) for k in range(2))
    mean = beta[0] + u0[child] + v0[school] + (beta[1] + u1[child] + v1[school]) * x
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfNormal(1))), obs=y)


def matches(y, a, b, n_a):
    skill = _normals("skill", n_a, sd=sample("tau", dist.HalfNormal(2)))
    sample("y", dist.Bernoulli(logits=skill[a] - skill[b]), obs=y)


def crash(y, X, omega):
    alpha = sample("alpha", dist.StudentT(3, np.array([-13, 0]), np.array([36, 10])).to_event())
    height = sample(
        "height", dist.FoldedDistribution(dist.StudentT(3, 0, 36)).expand([2]).to_event()
    )
    length = sample("length", dist.InverseGamma(1.12, 0.035).expand([2]).to_event())
    u = _non_centred("u", 40, spectrum(height[0], length[0], omega, jnp.exp))
    v = _non_centred("v", 20, spectrum(height[1], length[1], omega[:20], jnp.exp))
    sample("y", dist.Normal(alpha[0] + X @ u, jnp.exp(alpha[1] + X[:, :20] @ v)), obs=y)


def lasso(X, y, K):
    tau, sigma = sample("tau", dist.HalfCauchy(1)), sample("sigma", dist.HalfNormal(5))
    beta = sample("beta", dist.Laplace(0, tau).expand([K]).to_event())
    sample("y", dist.Normal(sample("alpha", dist.Normal(0, 10)) + X @ beta, sigma), obs=y)


def growth(y, age, tree, n_tree):
    tau, scale, sigma = (sample(name, dist.HalfNormal(0.5)) for name in ("tau", "scale", "sigma"))
    top = _normals("top", n_tree, sample("mu", dist.Normal(2, 1)), tau)
    share = jax.nn.sigmoid((age - sample("middle", dist.Normal(0.7, 0.5))) / scale)
    sample("y", dist.Normal(top[tree] * share, sigma), obs=y)


def spreads(y, group, n_group):
    mu, tau = _normals("mu", 2, sd=5), _half_normals("tau", 2, 2)
    level = _normals("level", n_group, mu[0], tau[0])
    sigma = sample("sigma", dist.LogNormal(mu[1], tau[1]).expand([n_group]).to_event())
    sample("y", dist.Normal(level[group], sigma[group]), obs=y)


many_predictors = logistic_1m
