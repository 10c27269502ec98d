"""Components are relabelled only where that changes no prediction."""

import numpy as np
import pytest

import posteriori as po

RNG = np.random.default_rng(0)
Y = np.r_[RNG.normal(-3, 1, 70), RNG.normal(3, 1, 30)]


def mixture(factors):
    def model(m, x, y):
        m.w, m.mu = po.Dirichlet([1, 1]), po.Normal(0, 5).per(2)
        m.observe(y, po.Mixture(m.w, po.Normal(m.mu * factors(x), 1)))

    return model


@pytest.mark.parametrize(
    "factors",
    [
        lambda x: np.stack([1 + x, 1 + 0 * x], 1),
        lambda x: 1 + (x[:, None] > 0.7) * np.array([1, 0]),
        lambda x: np.column_stack([1 + x, np.ones(x.size)]),
    ],
)
def test_components_that_are_alike_only_at_the_fitted_rows_keep_both_orders(factors, tmp_path):
    post = po.fit(mixture(factors), {"x": 0 * Y, "y": Y}, seed=1)
    # At x = 1 one component doubles, and each is as likely to be that one.
    prediction = post.predict({"x": [1.0]}, noise=False)[0]
    assert abs(prediction.mean - 1.5 * Y.mean()) < 0.15
    post.save(tmp_path / "a.fit")
    assert "cover all orders" in repr(post) and repr(po.load(tmp_path / "a.fit")) == repr(post)


def test_further_draws_are_spread_over_both_orders_too():
    model = mixture(lambda x: np.stack([1 + x, 1 + 0 * x], 1))
    post = po.fit(model, {"x": 0 * Y, "y": Y}, seed=1)
    earlier, added = np.split(post.extend(300)["mu"].draws, [-300], axis=1)
    assert np.array_equal(earlier, post["mu"].draws) and not np.isin(added, earlier).all()
    assert abs(np.mean(added[..., 0] > 0) - 0.5) < 4 * 0.5 / np.sqrt(added[..., 0].size)


def test_a_predictor_that_treats_the_components_alike_leaves_them_relabelled():
    post = po.fit(mixture(lambda x: 1 + x[:, None]), {"x": 0 * Y, "y": Y}, seed=1)
    assert post["mu"].sd.max() < 0.3 and "relabelled to one order" in repr(post)
