"""Small models of any shape try proposals on a tape first, and their near misses do not pass."""

import numpy as np
import pytest
from scipy import stats

import posteriori as po
from posteriori.data import read_table
from posteriori.inference.plan.choice import choose_plan
from posteriori.inference.plan.plan import BY_PROPOSALS, Method
from posteriori.inference.settings import Settings
from posteriori.model import FunctionRecipe
from tests.monte_carlo import assert_moments

RNG = np.random.default_rng(0)
NOISE = RNG.normal(size=(4, 60))
CLUSTERS = np.concatenate([NOISE[0] - 3, NOISE[1] + 3])


def method_for(function, **columns):
    model = FunctionRecipe(function).build(read_table(columns))
    return choose_plan(model, Settings("auto", 1, 4, 1000)).method


def test_a_factor_written_with_a_scan_matches_its_closed_form():
    counts = RNG.poisson([0.2, 1, 3, 9], (40, 4))

    def rates(m):
        m.rate = po.Gamma(2, rate=1).per(4)
        step = lambda total, row: (total + np.sum(row * np.log(m.rate) - m.rate), None)  # noqa: E731
        m.factor(po.scan(step, 0.0, counts)[0])

    post = po.fit(rates, seed=1)
    assert post.method == "independence" and not post.solution.plan.repairs
    exact = stats.gamma(2 + counts.sum(0), scale=1 / 41)
    assert_moments(post["rate"].draws, exact.mean(), exact.std())


@pytest.mark.parametrize("is_ordered", [True, False])
def test_a_mixture_whose_components_can_trade_places_goes_to_chains(is_ordered):
    def mixture(m, y):
        m.mu = po.Ordered(po.Normal(0, 5), 2) if is_ordered else po.Normal(0, 5).per(2)
        m.sigma, m.share = po.HalfNormal(2).per(2), po.Beta(2, 2)
        m.observe(y, po.Mixture([m.share, 1 - m.share], po.Normal(m.mu, m.sigma)))

    assert (method_for(mixture, y=CLUSTERS) in BY_PROPOSALS) == is_ordered


def sign_unknown(m, y, a, b, c):
    m.root, m.slopes = po.Normal(0.5, 2), po.Normal(0, 2).per(3)
    m.observe(y, po.Logistic(m.root**2 + np.column_stack([a, b, c]) @ m.slopes, 1))


def test_few_rows_go_to_chains():
    columns = dict(zip("yabc", NOISE[:, :10], strict=True))
    assert method_for(sign_unknown, **columns) is Method.NUTS


def test_a_second_mode_under_ample_data_is_found_and_weighed():
    columns = dict(zip("yabc", NOISE + np.array([[9], [0], [0], [0]]), strict=True))
    assert method_for(sign_unknown, **columns) is Method.INDEPENDENCE
    root = po.fit(sign_unknown, columns, seed=1)["root"].draws
    # The likelihood is the same at both signs, so the prior alone weighs them.
    odds = np.exp(stats.norm(0.5, 2).logpdf([3, -3]) @ [1, -1])
    assert abs((root > 0).mean() - odds / (1 + odds)) < 0.04
