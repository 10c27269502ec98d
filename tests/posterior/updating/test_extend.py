"""Further draws mend only what further draws can."""

import numpy as np
import pytest

import posteriori as po
from posteriori.inference.problems import Kind
from tests.plans import repairs_of

RNG = np.random.default_rng(0)
GROUP = np.repeat(np.arange(10), 8)
COUNTS = {"g": GROUP, "k": RNG.poisson(np.exp(1 + RNG.normal(size=10)[GROUP]))}


def kinds_of(post):
    return [problem.kind for problem in post.solution.problems]


def test_an_improper_posterior_stays_improper():
    with pytest.raises(po.UnreliableError) as caught:
        po.fit(
            "k ~ (1|g)", COUNTS, family="poisson", priors={"sd": po.LogFlat()}, seed=1, draws=250
        )
    for _ in range(2):
        post = caught.value.posterior
        with pytest.raises(po.UnreliableError) as caught:
            post.extend()
        assert kinds_of(caught.value.posterior).count(Kind.IMPROPER) == 1


def test_separate_modes_are_named_once():
    def square(m, y):
        m.root = po.Normal(0.3, 3)
        m.observe(y, po.StudentT(5, m.root**2, 0.3))

    with pytest.warns(po.UnreliableWarning):
        post = po.fit(square, {"y": np.full(10, 4.0)}, method="nuts", seed=1, draws=250)
    with pytest.warns(po.UnreliableWarning):
        longer = post.extend()
    assert kinds_of(longer).count(Kind.SEVERAL_MODES) == 1


def test_chains_that_were_too_short_pass_once_they_are_long_enough():
    def level(m):
        m.level = po.Normal(0, 1)

    with pytest.warns(po.UnreliableWarning):
        post = po.fit(level, method="metropolis", step=0.1, seed=1, draws=100)
    assert set(kinds_of(post)) == {Kind.NOT_CONVERGED}
    assert post.extend(100_000).ok


def test_a_few_further_draws_do_not_judge_a_basis_again():
    x = np.linspace(0, 10, 200)
    counts = np.random.default_rng(1).poisson(np.exp(2 + np.sin(4 * x)))
    post = po.fit("k ~ s(x)", {"x": x, "k": counts}, family="poisson", seed=1)
    assert "larger bases" in repairs_of(post)
    longer = post.extend(10)
    assert longer.ok and longer.solution.verdicts["bases"].skipped


def test_draws_are_not_independent_once_chains_have_added_to_them():
    prior = po.prior("k ~ (1|g)", COUNTS, family="poisson", seed=1)
    assert prior.solution.independent and not prior.extend().solution.independent
