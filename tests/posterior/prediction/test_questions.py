import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import posteriori as po

ARMS = {"A": stats.beta(13, 89), "B": stats.beta(20, 82), "C, new": stats.beta(4, 18)}


def rates(m, arm, k, n):
    m.p = po.Beta(1, 1).per(arm)
    m.observe(k, po.Binomial(n, m.p[arm]))


@pytest.fixture(scope="module")
def arms():
    return po.fit(rates, {"arm": list(ARMS), "k": [12, 19, 3], "n": [100, 100, 20]}, seed=1)


@pytest.fixture(scope="module")
def plants():
    rng = np.random.default_rng(0)
    data = {name: rng.normal(size=60) for name in ("w", "h", "y", "leaf area")}
    data |= {"soil": rng.choice(["clay", "sand"], 60), "Subject": 300 + np.arange(60) % 6}
    return po.fit("y ~ w * h + soil + `leaf area` + (1 | Subject)", data, seed=1)


def test_a_label_picks_its_exact_marginal(arms):
    picked = arms["p"]["B"]
    assert (picked.name, picked.shape) == ("p[B]", ())
    assert_allclose(picked.interval(), ARMS["B"].interval(0.95))
    assert np.array_equal(picked.draws, arms["p"].draws[..., 1])
    assert [each.mean for each in arms["p"]] == pytest.approx(arms["p"].mean)
    with pytest.raises(po.DataError, match="'D' is not a label"):
        arms["p"]["D"]


def test_a_change_of_units_stays_exact(arms):
    assert_allclose((3 - 100 * arms["p"]["A"]).quantile(0.1), 3 - 100 * ARMS["A"].ppf(0.9))
    assert (arms["p"] / 2).labels == list(ARMS)


def test_gaussian_contrasts_and_their_exp_are_exact():
    x, y = np.array([10.0, 11, 12, 20, 21]), np.array([21.0, 24, 25, 41, 42])
    priors = {"Intercept": po.Normal(0, 10), "x": po.Normal(0, 10), "sigma": 1}
    post = po.fit("y ~ x", {"x": x, "y": y}, priors=priors, seed=1)
    design = np.c_[np.ones(5), x]
    cov, c = np.linalg.inv(design.T @ design + np.eye(2) / 100), np.array([1, -2])
    truth = stats.norm(c @ cov @ design.T @ y, np.sqrt(c @ cov @ c))
    gap = post["Intercept"] - 2 * post["x"]
    assert_allclose([gap.mean, gap.sd], [truth.mean(), truth.std()])
    assert_allclose(np.exp(gap).quantile(0.9), np.exp(truth.ppf(0.9)))
    assert post.prob("Intercept > 2 * x") == pytest.approx(truth.sf(0))
    assert post.prob("1 >= Intercept - 2*x") == pytest.approx(truth.cdf(1))


def test_a_rescaled_student_prediction_stays_exact():
    def model(m, y):
        m.mu, m.v = po.Flat(), po.LogFlat()
        m.observe(y, po.Normal(m.mu, np.sqrt(m.v)))

    y = np.array([12.0, 15, 13, 11, 16])
    truth = stats.t(4, 1 - 2 * y.mean(), 2 * y.std(ddof=1) * np.sqrt(1.2))
    found = 1 - 2 * po.fit(model, {"y": y}, seed=1).predict()[0]
    assert_allclose(
        [found.mean, found.sd, found.cdf(-25)], [truth.mean(), truth.std(), truth.cdf(-25)]
    )
    assert_allclose(found.interval(0.9, "hdi"), truth.interval(0.9), rtol=1e-5)


def test_a_tie_counts_only_where_the_sign_says_so(arms):
    count, truth = arms.predict()[2], stats.betabinom(20, 4, 18)
    found = [arms.prob(each) for each in (count > 3, count >= 3, count < 3, count <= 3)]
    assert_allclose(found, [truth.sf(3), truth.sf(2), truth.cdf(2), truth.cdf(3)])


@pytest.mark.parametrize(
    "function",
    [
        np.max,
        np.sum,
        np.mean,
        np.median,
        np.argmax,
        np.sort,
        np.cumsum,
        special.logit,
        np.add.reduce,
        lambda p: p - np.min(p),
        lambda p: [1, 2, 3] @ p,
        lambda p: np.where(p > 0.15, p, -abs(p)),
    ],
)
def test_numpy_acts_within_a_draw(arms, function):
    expected = [function(draw) for draw in arms["p"].draws[2, :20]]
    assert_allclose(function(arms["p"]).draws[2, :20], expected, atol=1e-12)


def test_independent_rates_are_compared_exactly(arms):
    def best(name, tail):
        others = [getattr(d, tail) for other, d in ARMS.items() if other != name]
        return integrate.quad(lambda x: ARMS[name].pdf(x) * others[0](x) * others[1](x), 0, 1)[0]

    truth = integrate.quad(lambda x: ARMS["B"].pdf(x) * ARMS["A"].cdf(x), 0, 1)[0]
    assert arms.prob("p[B] > p[A]") == pytest.approx(truth)
    assert arms.prob("p[A] > p[A]") == 0
    assert arms.prob("p[C, new] < 0.1") == arms.prob("p['C, new'] < .1")
    assert arms.prob("p > 0.1") == pytest.approx([d.sf(0.1) for d in ARMS.values()])
    assert_allclose(arms["p"].prob_best(), [best(name, "cdf") for name in ARMS], atol=1e-5)
    assert_allclose(arms["p"].prob_best(True), [best(name, "sf") for name in ARMS], atol=1e-5)


def test_formula_names_are_read_whole(plants):
    d = {name: plants[name].draws for name in plants}
    u = d["1|Subject"]
    questions = {
        "sd(1|Subject) > sigma / 4": d["sd(1|Subject)"] > d["sigma"] / 4,
        "sd(1 | Subject)>.2": d["sd(1|Subject)"] > 0.2,
        "soil[T.sand] > 0 and not w:h > w": (d["soil[T.sand]"] > 0) & (d["w:h"] <= d["w"]),
        "-0.1 < w*h < 1e-2 | h > 0": (d["w"] * d["h"] > -0.1) & (d["w"] * d["h"] < 0.01)
        | (d["h"] > 0),
        "1|Subject[302] == max(1|Subject)": u.argmax(-1) == 2,
        "-w^2 > -abs(`leaf area`) / 9": -(d["w"] ** 2) > -abs(d["leaf area"]) / 9,
        "max(w, h, leaf area) > 0.1": np.max([d["w"], d["h"], d["leaf area"]], 0) > 0.1,
    }
    for text, truth in questions.items():
        assert plants.prob(text) == pytest.approx(truth.mean()), text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sigm > 1", "Did you mean 'sigma'"),
        ("w", "not true or false"),
        ("1 > 0", "names no parameter"),
        ("w >", "at its end"),
        ("w = 1", "expected an operator"),
        ("log(w) > 0", "undefined in"),
        ("w[0] > 0", "fewer axes"),
        ("__import__('os').getcwd() > 0", "has no"),
        ("(" * 99 + "w", "nested"),
        ("w + " * 999 + "w > 0", "terms"),
    ],
)
def test_a_bad_question_says_why(plants, text, message):
    with pytest.raises(po.ModelError, match=message):
        plants.prob(text)


@given(st.lists(st.sampled_from([*"p[]()<-*^,:1A ", "p[A]", "max", " or ", "not "]), max_size=9))
def test_any_text_gives_a_probability_or_a_clear_error(arms, pieces):
    try:
        assert np.all(np.abs(arms.prob("".join(pieces)) - 0.5) <= 0.5)
    except (po.ModelError, po.DataError) as error:
        assert str(error)


def test_a_marginal_is_neither_true_nor_an_array(arms):
    with pytest.raises(po.ModelError, match=r"post\.prob"):
        bool(arms["p"]["A"] > 0)
    with pytest.raises(po.ModelError, match=r"\.draws"):
        np.asarray(arms["p"])


def test_the_loss_of_an_arm_is_its_shortfall_from_the_best(arms):
    highest = integrate.quad(lambda x: 1 - np.prod([d.cdf(x) for d in ARMS.values()]), 0, 1)[0]
    choice = arms.decide(gain="p")
    error = (np.max(arms["p"]) - arms["p"]["B"]).sd / 4000**0.5
    assert choice.best == "B"
    assert_allclose(choice.table.expected_loss, highest - arms["p"].mean, atol=4 * error)
    assert arms.decide("p").best == "A"


def test_mean_and_median_answer_squared_and_absolute_loss(arms):
    p, guesses = arms["p"]["C, new"], np.arange(0.15, 0.2, 0.002)
    assert arms.decide({x: (p - x) ** 2 for x in guesses}).best == pytest.approx(p.mean, abs=0.006)
    best = arms.decide({x: abs(p - x) for x in guesses}).best
    assert best == pytest.approx(ARMS["C, new"].median(), abs=0.006)


def test_losses_may_be_text_or_numbers(arms):
    choice = arms.decide({"launch": "10 - 60 * p[B]", "wait": 0})
    assert choice.best == "launch"
    assert choice.table.expected_loss.tolist() == pytest.approx([10 - 60 * 20 / 102, 0])
    assert choice.table.prob_best["launch"] == pytest.approx(ARMS["B"].sf(1 / 6), abs=0.03)
    with pytest.raises(po.ModelError, match="'launch' needs a number"):
        arms.decide({"launch": "p", "wait": 0})


def test_two_fits_combine_only_if_their_draws_are_independent():
    data = {"arm": ["A"], "k": [12], "n": [100]}
    one, same_seed, other = (po.fit(rates, data, seed=seed)["p"]["A"] for seed in (1, 1, 2))
    assert (one - other).sd == pytest.approx(2**0.5 * ARMS["A"].std(), rel=0.05)
    with pytest.raises(po.ModelError, match="different seeds"):
        np.exp(one) - same_seed


def test_a_marginal_can_be_renamed(arms):
    assert special.expit(arms["p"]).named("q").scalar_names()[0] == "q[A]"


def test_the_librarys_own_functions_take_marginals(arms):
    p = arms["p"]
    assert_allclose(po.expit(po.logit(p)).draws, p.draws)
    assert_allclose(po.softmax(p).draws, special.softmax(p.draws, -1))
    assert_allclose(po.logsumexp(p).draws, special.logsumexp(p.draws, -1))
    assert po.expit(p).named("q").scalar_names()[0] == "q[A]"
