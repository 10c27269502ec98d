"""Worked examples, improper limits and hard numbers, family by family."""

import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from posteriori import conjugate as co
from posteriori.errors import DataError, ModelError


def test_the_rule_of_succession():
    belief = co.BetaBinomial.flat().update(7, 10)
    assert belief.mean == pytest.approx(8 / 12)
    assert belief.log_evidence == pytest.approx(-np.log(11))
    assert belief.prior_worth == 2


def test_arithmetic_ignores_the_storage_type():
    successes, trials = np.array([200, 180, 220], dtype=np.uint8), np.uint8(250)
    singly = co.BetaBinomial(1, 1)
    for k in successes:
        singly = singly.update(k, trials)
    for belief in (singly, singly.prior.update(successes, trials)):
        assert (belief.a, belief.b) == (601, 151)
    x = np.array([300], dtype=np.int16)
    assert co.KnownNoiseRegression.flat(1, noise_sd=1).update(x, 1).cov == pytest.approx(1 / 90000)
    assert co.GammaPoisson(1, rate=1).update(np.uint32(3e9)).shape == 3e9 + 1


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (lambda: co.GammaPoisson(2, rate=1).update([3, 2.5, 4]), "'counts' is 2.5 in row 1"),
        (lambda: co.GammaPoisson(2, rate=1).update(-1), "'counts' is -1"),
        (lambda: co.GammaPoisson(2, rate=1).update([0, 2], 0), "is 2 in row 1 .* exposure of 0"),
        (lambda: co.BetaBinomial(1, 1).update(12, 10), "'successes' is 12, .* 0 to 10"),
        (lambda: co.BetaBinomial(1, 1).update([1, 2]), "is 2 in row 1 .* give `trials`"),
        (lambda: co.BetaBinomial(1, 1).update(["yes"]), "must hold numbers"),
        (lambda: co.BetaBinomial(np.ones(3), 1).update([1, 0]), r"\(2,\).*\(3,\).*at="),
        (lambda: co.NormalMean(0, 1, noise_sd=1).update(np.ma.masked_less([1, -9], 0)), "row 1"),
        (lambda: co.KnownNoiseRegression.flat(2, noise_sd=1).update([1, 2, 3], 1), "needs 2"),
    ],
)
def test_impossible_data_are_named(update, message):
    with pytest.raises(DataError, match=message):
        update()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: co.BetaBinomial(-1, 1), "'a' is -1"),
        (lambda: co.GammaPoisson(2, 1), "rate= or scale="),
        (lambda: co.NormalMean(0, 0, noise_sd=1), "'sd' is 0"),
        (lambda: co.KnownNoiseRegression(0, 1, noise_sd=1), "how many coefficients"),
        (lambda: co.NormalInverseWishart([0, 0], 1, 3, [[1, 2], [2, 1]]), "positive definite"),
        (lambda: co.BetaBinomial(1, 1).forget(1.5), "'factor' is 1.5"),
        (lambda: co.NormalInverseGamma(0, 1, 1, 1).marginal("varience"), "mean 'variance'"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises(ModelError, match=message):
        make()


def test_counts_given_as_floats():
    belief = co.GammaPoisson(2, rate=1).update([3.0, 2.0, 4.0])
    assert (belief.shape, belief.rate) == (11, 4)


def test_huge_priors_keep_their_digits():
    belief = co.BetaBinomial(3e15, 7e15)
    found = [belief.predictive(10).log_density(4), belief.update(4, 10).log_evidence]
    assert_allclose(found, -1.608833, atol=1e-6)
    belief = co.GammaPoisson(1e15, rate=1e15 / 6)
    found = [belief.predictive().log_density(9), belief.update(9).log_evidence]
    assert_allclose(found, -2.675992, atol=1e-6)


def test_no_successes():
    belief = co.BetaBinomial(1, 1).update(0, 24)
    assert (belief.a, belief.b, belief.map) == (1, 25, 0)
    assert_allclose(belief.marginal().interval(kind="hdi"), [0, 0.112928], atol=1e-6)


def test_precisions_add():
    belief = co.NormalMean(10, 3, noise_sd=2).update([12, 15, 13])
    assert_allclose(
        [belief.mean, belief.sd, belief.predictive().sd], [12.9032, 1.0776, 2.2718], 0, 5e-5
    )
    assert belief.sd == pytest.approx((1 / 9 + 3 / 4) ** -0.5)
    assert belief.predictive().variance - belief.plug_in().variance == pytest.approx(belief.sd**2)
    assert co.NormalMean(0, 0.1, noise_sd=1).prior_worth == pytest.approx(100)


def test_rows_with_their_own_noise():
    y, scale = np.array([1.0, 4, 2]), np.array([1, 3, 0.5])
    expected = stats.multivariate_normal(np.ones(3), 9 + np.diag((2 * scale) ** 2)).logpdf(y)
    mean = co.NormalMean(1, 3, noise_sd=2).update(y, noise_scale=scale)
    line = co.KnownNoiseRegression([1], 3, noise_sd=2).update([1], y, noise_scale=scale)
    assert_allclose([mean.log_evidence, line.log_evidence], expected)
    assert_allclose(line.mean, mean.mean)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_normal_inverse_gamma_far_from_zero(offset):
    singly = prior = co.NormalInverseGamma(10 + offset, 1, 2, 3)
    y = offset + np.array([12, 15, 13])
    for value in y:
        singly = singly.update(value)
    for b in (singly, prior.update(y)):
        assert_allclose([b.loc - offset, b.kappa, b.shape, b.scale], [12.5, 4, 3.5, 9.5], 0, 1e-5)


def test_the_prior_one_over_variance_gives_students_t():
    y = np.array([12.0, 15, 13, 9, 11])
    belief, expected = (
        co.NormalInverseGamma.jeffreys().update(y),
        stats.t(4, y.mean(), stats.sem(y)),
    )
    assert_allclose(belief.marginal().interval(), expected.interval(0.95))
    assert stats.kstest(belief.draw(1, 5000)["mean"], expected.cdf).pvalue > 1e-4
    vector = co.NormalInverseWishart.jeffreys(1).update(y[:, None])
    assert_allclose(np.ravel(vector.marginal().interval()), expected.interval(0.95))


def test_censored_waits_add_time_and_no_event():
    belief = co.GammaExponential(1, rate=1).update([2, 3], censored=[False, True])
    assert (belief.shape, belief.rate) == (2, 6)


def test_multinomial_rows():
    belief = co.DirichletCategorical([1, 2, 3]).update_counts([4, 0, 1])
    expected = stats.dirichlet_multinomial([1, 2, 3], 5).logpmf([4, 0, 1])
    assert_allclose(
        [belief.log_evidence, belief.prior.predictive(5).log_density([4, 0, 1])], expected
    )
    assert belief.prob_ahead(0, 1) == pytest.approx(stats.beta(5, 2).sf(0.5))
    assert co.DirichletCategorical([1e20, 1, 2]).marginal().b[0] == 3


@pytest.mark.parametrize(
    ("a", "b", "c", "d"),
    [
        (8, 4, 5, 7),
        (1, 1, 3000, 7000),
        (300, 9700, 330, 9670),
        (25, 0.05, 3, 0.02),
        (2, 90, 0.5, 0.5),
    ],
)
def test_one_proportion_exceeding_another(a, b, c, d):
    i = np.arange(a)  # for a whole number a, the integral is a finite sum
    terms = special.betaln(c + i, b + d) - np.log(b + i) - special.betaln(1 + i, b)
    expected = np.exp(terms - special.betaln(c, d)).sum()
    assert_allclose(co.BetaBinomial(a, b).prob_greater(co.BetaBinomial(c, d)), expected, atol=1e-8)


LINE = np.column_stack([np.ones(5), np.arange(2001, 2006)])


@pytest.mark.parametrize(
    ("belief", "lacks"),
    [
        (co.BetaBinomial(0, 0).update(3, 3), "1 failure"),
        (co.DirichletCategorical([0, 0, 0]).update([0, 2]), "category 1"),
        (co.GammaPoisson.jeffreys(), "1 observation"),
        (co.GammaExponential.jeffreys().update(2, censored=True), "1 event"),
        (co.NormalMean([0, 0], np.inf, noise_sd=1).update(1, at=0), "1 observation at position 1"),
        (co.NormalVariance.flat(mean=0).update(1), "2 more observations"),
        (co.NormalVariance.jeffreys(mean=1).update([1, 1]), "away from the mean"),
        (co.NormalInverseGamma.jeffreys().update(1), "1 more observation"),
        (co.NormalInverseGamma.flat(), "4 more observations"),
        (co.NormalInverseGamma.jeffreys().update([0.1] * 7), "observations that differ"),
        (co.NormalInverseWishart.jeffreys(2).update([1, 2]), "2 more observations"),
        (co.NormalInverseWishart.jeffreys(2).update(LINE * 0.1), "1 more direction"),
        (co.KnownNoiseRegression.flat(3, noise_sd=1).update([1, 2, 3], 1), "2 more rows"),
        (
            co.KnownNoiseRegression.flat(3, noise_sd=1).update(
                LINE @ [[1, 0, 0.3], [0, 1, 0.7]], 1
            ),
            "1 more row",
        ),
        (co.UnknownNoiseRegression.jeffreys(2).update(LINE[:2], [1, 2]), "1 more observation"),
        (co.UnknownNoiseRegression.jeffreys(2).update(LINE, LINE @ [0.3, 0.7]), "fit exactly"),
        (co.UnknownNoiseRegression.jeffreys(2).update(LINE, np.arange(5) / 10), "fit exactly"),
    ],
)
def test_an_improper_belief_says_what_it_lacks(belief, lacks):
    assert not np.all(belief.proper)
    assert lacks in repr(belief)
    for ask in (lambda: belief.mean, lambda: belief.map, lambda: belief.draw(0)):
        with pytest.raises(DataError, match=lacks):
            ask()
    with pytest.raises(ModelError, match="no evidence"):
        _ = belief.log_evidence


def test_flat_priors_put_the_mode_at_the_maximum_likelihood():
    y = np.array([1.0, 2, 6, 3, 5, 9, 4])
    both = np.column_stack([y, y**2])
    assert_allclose(co.GammaPoisson.flat().update(y).map, y.mean())
    assert_allclose(co.GammaExponential.flat().update(y).map, 1 / y.mean())
    assert_allclose(co.NormalMean.flat(noise_sd=1).update(y).map, y.mean())
    assert_allclose(co.NormalVariance.flat(mean=0).update(y).map, np.mean(y**2))
    assert_allclose(co.NormalInverseGamma.flat().update(y).map["variance"], y.var())
    assert_allclose(co.UnknownNoiseRegression.flat(1).update([1], y).map["variance"], y.var())
    assert_allclose(co.NormalInverseWishart.flat(2).update(both).map["cov"], np.cov(both.T, ddof=0))


def test_a_line_learnt_point_by_point():
    rng = np.random.default_rng(1)
    x = np.column_stack([np.ones(20_000), rng.uniform(-1, 1, 20_000)])
    t = x @ [-0.3, 0.5] + rng.normal(0, 0.2, len(x))
    belief = co.KnownNoiseRegression([0, 0], 2**-0.5, noise_sd=0.2)
    for n in range(21):
        cov = np.linalg.inv(2 * np.eye(2) + 25 * x[:n].T @ x[:n])
        assert_allclose(belief.cov, cov, atol=1e-14)
        assert_allclose(belief.mean, 25 * cov @ x[:n].T @ t[:n], atol=1e-13)
        belief = belief.update(x[n], t[n])
    belief = belief.prior.update(x, t)
    assert abs(belief.cov).max() < 1e-5
    assert_allclose(belief.mean, np.linalg.lstsq(x, t)[0], atol=1e-5)


def test_the_joint_posterior_is_the_next_prior():
    belief = co.KnownNoiseRegression([0, 0], 10, noise_sd=1)
    belief = belief.update([[1, 10], [1, 11], [1, 12]], [21, 24, 25])
    belief = belief.update([[1, 20], [1, 21]], [41, 42])
    assert_allclose(
        [belief.mean[0], belief.sd[0], belief.joint.corr[0, 1]], [2.288, 1.460, -0.952], 0, 5e-4
    )
    assert_allclose([belief.mean[1], belief.sd[1]], [1.9126, 0.0941], atol=5e-5)
    (aa, ab), (_, bb) = belief.cov
    given_slope = belief.conditional({1: 2.0})
    assert_allclose(given_slope.mean, belief.mean[0] + ab / bb * (2 - belief.mean[1]))
    assert_allclose(given_slope.variance, aa - ab**2 / bb)


def test_predictions_keep_all_their_variance():
    years = co.KnownNoiseRegression.flat(2, noise_sd=1).update(LINE, [1, 3, 2, 5, 4])
    assert_allclose(years.predictive([[1, 2003], [1, 2010]]).sd, [1.0954, 2.4698], atol=5e-5)
    wide = co.KnownNoiseRegression(np.zeros(3), 1, noise_sd=1).update([1, 2, 2], 9)
    assert_allclose([wide.mean, wide.sd], [[0.9, 1.8, 1.8], [0.9487, 0.7746, 0.7746]], atol=5e-5)
    assert wide.predictive([2, -1, 0]).sd == pytest.approx(6**0.5)
    assert wide.predictive([2, -1, 0], noise=False).sd == pytest.approx(5**0.5)


def test_a_long_stream_of_timestamps():
    i = np.arange(10_000)
    x, y = np.column_stack([np.ones(len(i)), 1.7e9 + i]), 5 + 0.002 * i + 0.5 * (-1) ** i
    unread = read = co.KnownNoiseRegression([0, 0], 1e8, noise_sd=0.5)
    for row, outcome in zip(x, y, strict=True):
        unread, read = unread.update(row, outcome), read.update(row, outcome)
        assert np.isfinite(read.mean).all()
    for belief in (unread, read, read.prior.update(x, y)):
        assert belief.mean[1] == pytest.approx(0.00199997, abs=1e-8)
        assert belief.sd[1] == pytest.approx(1.732e-6, rel=0.01)
        assert (np.diag(np.linalg.cholesky(belief.cov)) > 0).all()


def test_branches_of_a_stream_do_not_share_rows():
    row = np.array([1.0])
    trunk = co.KnownNoiseRegression.flat(1, noise_sd=1).update(row, 0)
    left, right = trunk.update(row, 2), trunk.update(row, 4)
    row[0] = 99
    assert_allclose([left.mean, right.mean, trunk.mean], [[1], [2], [0]])


def test_jeffreys_regression_gives_the_intervals_of_least_squares():
    y = [1, 3, 2, 5, 4]
    belief, fit = (
        co.UnknownNoiseRegression.jeffreys(2).update(LINE, y),
        stats.linregress(LINE[:, 1], y),
    )
    assert_allclose(belief.mean, [fit.intercept, fit.slope])
    assert_allclose(belief.marginal().scale, [fit.intercept_stderr, fit.stderr])
    assert_allclose(2 * (1 - belief.prob_greater(0)[1]), fit.pvalue)


@pytest.mark.parametrize(
    "root", [[[0, 0], [0, 2]], [[1, -1]], [[1e12, 0], [0, 1]], [[1, 0], [0, 1], [1, 1]]]
)
def test_roots_that_are_flat_or_tight_in_some_directions(root):
    x, y, centre = LINE - [0, 2000], np.array([1, 3, 2, 5, 4]), [0.7, -0.3]
    belief = co.KnownNoiseRegression(centre, root=root, noise_sd=1).update(x, y)
    with mp.workdps(60):
        s, rows = mp.matrix(root), mp.matrix(x.tolist())
        pull = s.T * s * mp.matrix(centre) + rows.T * mp.matrix(y.tolist())
        expected = [float(each) for each in (s.T * s + rows.T * rows) ** -1 * pull]
    assert_allclose(belief.mean, expected, rtol=1e-12)


def test_data_on_a_sum_never_settle_its_parts():
    belief = co.KnownNoiseRegression([0, 0], 1, noise_sd=1).update([1, 1], np.full(100_000, 3.0))
    assert_allclose(belief.sd, 0.5**0.5, rtol=1e-5)
    assert belief.predictive([1, 1], noise=False).sd < 0.004


def test_no_heavy_library_is_loaded():
    code = """import sys; from posteriori import conjugate as co
co.KnownNoiseRegression([0], 1, noise_sd=1).update([1], 2).marginal().interval()
print({'numba', 'llvmlite', 'pandas', 'matplotlib', 'scipy.stats'} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
