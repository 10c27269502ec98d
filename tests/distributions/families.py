"""One or more examples of each family, beside an independent reference."""

import numpy as np
from scipy import special, stats

import posteriori.distributions as po

COV = np.array([[2.0, 0.6, -0.3], [0.6, 1.0, 0.2], [-0.3, 0.2, 0.5]])
SD = np.sqrt(np.diag(COV))
MEAN = [1.0, -2.0, 0.5]
SHARES = [0.2, 0.5, 0.3]


def table(weights):
    weights = np.asarray(weights)
    return stats.rv_discrete(values=(np.arange(len(weights)), weights / weights.sum()))()


class TwoNormals(stats.rv_continuous):
    def _pdf(self, x):
        return 0.3 * stats.norm.pdf(x, -1, 0.5) + 0.7 * stats.norm.pdf(x, 2, 1)

    def _cdf(self, x):
        return 0.3 * special.ndtr((x + 1) / 0.5) + 0.7 * special.ndtr(x - 2)

    def _sf(self, x):
        return 0.3 * special.ndtr(-(x + 1) / 0.5) + 0.7 * special.ndtr(2 - x)


class HalfT(stats.rv_continuous):
    def _pdf(self, x):
        return 2 * stats.t.pdf(x, 7, scale=2)

    def _cdf(self, x):
        return stats.f.cdf((x / 2) ** 2, 1, 7)

    def _sf(self, x):
        return 2 * stats.t.sf(x, 7, scale=2)


K = np.arange(60)
SCALARS = [
    (po.Normal(1, 2), stats.norm(1, 2)),
    (po.StudentT(7, 1, 2), stats.t(7, 1, 2)),
    (po.Cauchy(1, 2), stats.cauchy(1, 2)),
    (po.Laplace(1, 2), stats.laplace(1, 2)),
    (po.Logistic(1, 2), stats.logistic(1, 2)),
    (po.HalfNormal(2), stats.halfnorm(0, 2)),
    (po.HalfCauchy(2), stats.halfcauchy(0, 2)),
    (po.HalfStudentT(7, 2), HalfT(a=0)()),
    (po.LogNormal(1, 0.4), stats.lognorm(0.4, scale=np.e)),
    (po.Exponential(rate=2), stats.expon(scale=0.5)),
    (po.Exponential(scale=2), stats.expon(scale=2)),
    (po.Gamma(2.5, rate=2), stats.gamma(2.5, scale=0.5)),
    (po.Gamma(0.7, scale=2), stats.gamma(0.7, scale=2)),
    (po.InverseGamma(7, scale=2), stats.invgamma(7, scale=2)),
    (po.Weibull(1.7, scale=2), stats.weibull_min(1.7, scale=2)),
    (po.Lomax(9, scale=2), stats.lomax(9, scale=2)),
    (po.Beta(2.5, 4), stats.beta(2.5, 4)),
    (po.Uniform(-1, 3), stats.uniform(-1, 4)),
    (po.Bernoulli(0.3), stats.bernoulli(0.3)),
    (po.Binomial(12, 0.3), stats.binom(12, 0.3)),
    (po.BetaBinomial(12, 2.5, 4), stats.betabinom(12, 2.5, 4)),
    (po.Poisson(3.5), stats.poisson(3.5)),
    (po.NegativeBinomial(mean=6.5, shape=2.5), stats.nbinom(2.5, 2.5 / 9)),
    (po.Categorical(SHARES), table(SHARES)),
    (
        po.OrderedLogistic(0.4, [-1, 0.5, 2]),
        table(np.diff(special.expit(np.array([-np.inf, -1, 0.5, 2, np.inf]) - 0.4))),
    ),
    (po.Mixture([0.3, 0.7], [po.Normal(-1, 0.5), po.Normal(2, 1)]), TwoNormals()()),
    (po.Mixture([0.3, 0.7], po.Normal([-1, 2], [0.5, 1])), TwoNormals()()),
    (
        po.Mixture(np.full(10, 0.1), po.Poisson(np.arange(1, 11))),
        table(stats.poisson.pmf(K[:, None], np.arange(1, 11)).sum(1)),
    ),
    (po.Truncated(po.Normal(1, 2), low=0), stats.truncnorm(-0.5, np.inf, 1, 2)),
    (po.Truncated(po.Normal(1, 2), high=0), stats.truncnorm(-np.inf, -0.5, 1, 2)),
    (po.Truncated(po.Normal(1, 2), 13, 15), stats.truncnorm(6, 7, 1, 2)),
    (po.Truncated(po.Exponential(rate=1), high=2), stats.truncexpon(2)),
    (po.Truncated(po.Poisson(2.5), low=1), table(stats.poisson.pmf(K, 2.5) * (K > 0))),
    (po.Truncated(po.Poisson(4.5), 2, 7), table(stats.poisson.pmf(K[:8], 4.5) * (K[:8] > 1))),
    (po.Censored(po.Weibull(1.7, scale=2), right=0), stats.weibull_min(1.7, scale=2)),
    (po.ZeroInflated(po.Poisson(3), 0.2), table(0.8 * stats.poisson.pmf(K, 3) + 0.2 * (K == 0))),
]

NORMAL = stats.multivariate_normal(MEAN, COV).logpdf
ARRAYS = [
    (po.Dirichlet([2, 3, 1.5]), stats.dirichlet([2, 3, 1.5]).logpdf),
    (po.Multinomial(9, SHARES), stats.multinomial(9, SHARES).logpmf),
    (po.DirichletMultinomial(9, [2, 3, 1.5]), stats.dirichlet_multinomial([2, 3, 1.5], 9).logpmf),
    (po.MultivariateNormal(MEAN, cov=COV), NORMAL),
    (po.MultivariateNormal(MEAN, chol=np.linalg.cholesky(COV)), NORMAL),
    (po.MultivariateNormal(MEAN, sd=SD, corr=COV / np.outer(SD, SD)), NORMAL),
    (po.MultivariateStudentT(9, MEAN, scale=COV), stats.multivariate_t(MEAN, COV, 9).logpdf),
    (po.InverseWishart(16, scale=COV), stats.invwishart(16, COV).logpdf),
    # The correlation matrices of order 3 fill a volume of π²/2; |R| integrates to 3π²/16.
    (po.LKJ(3, 1), lambda x: -np.log(np.pi**2 / 2)),
    (po.LKJ(3, 2), lambda x: np.log(np.linalg.det(x) / (3 * np.pi**2 / 16))),
    (po.Ordered(po.Normal(0, 2), 3), lambda x: np.log(6) + stats.norm(0, 2).logpdf(x).sum()),
    (po.Ordered(po.Beta(2, 3), 3), lambda x: np.log(6) + stats.beta(2, 3).logpdf(x).sum()),
    (po.Ordered(po.Gamma([2, 3], rate=1)), lambda x: stats.gamma([2, 3]).logpdf(x).sum()),
    (
        po.Ordered(po.Truncated(po.Normal(0, 1), high=0), 2),
        lambda x: np.log(2) + stats.halfnorm.logpdf(-x).sum(),
    ),
    (
        po.Mixture([0.4, 0.6], po.MultivariateNormal([MEAN, [0, 0, 0]], cov=COV)),
        lambda x: np.logaddexp(np.log(0.4) + NORMAL(x), np.log(0.6) + NORMAL(x + MEAN)),
    ),
]

IMPROPER = [po.Flat(), po.HalfFlat(), po.LogFlat()]
