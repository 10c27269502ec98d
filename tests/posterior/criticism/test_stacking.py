"""Stacking weights, their predictions, and the Jacobians beneath. All data are simulated."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import posteriori as po
from posteriori.posterior.criticism.stacking import stacking_weights

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 150))
DATA = {"a": A, "b": B, "y": 8 + A + B + RNG.normal(0, 0.5, 150)}


def test_two_weights_are_the_root_of_the_gradient():
    logs, counts = RNG.normal(size=(2, 50)), RNG.integers(1, 5, 50) * 1.0
    p, q = np.exp(logs)
    root = optimize.brentq(lambda w: counts @ ((p - q) / (w * p + (1 - w) * q)), 0, 1)
    assert_allclose(stacking_weights(logs, counts), [root, 1 - root], atol=1e-5)
    with_worse = np.vstack([logs, logs[0] - 1, np.full(50, -np.inf)])
    assert_allclose(stacking_weights(with_worse, counts), [root, 1 - root, 0, 0], atol=1e-5)


def test_a_prediction_takes_each_models_share_of_the_draws():
    fits = {"a": po.fit("y ~ a", DATA, seed=1), "b": po.fit("y ~ b", DATA, seed=1, draws=700)}
    found, new = po.compare(fits), {"a": [9, 8], "b": [-9, -8]}
    assert 0.1 < found.weights["a"] < 0.9 and found.to_frame()["weight"].sum() == pytest.approx(1)
    mixed = found.predict(new, noise=False)
    is_from_a = mixed.draws > 8
    assert (is_from_a[..., 0] == is_from_a[..., 1]).all()
    assert is_from_a.mean() == pytest.approx(found.weights["a"], abs=1e-3)
    means = [found.weights[name] * fit.predict(new, noise=False).mean for name, fit in fits.items()]
    assert_allclose(mixed.mean, sum(means), atol=0.1)
    by_scores = po.compare({name: fit.loo() for name, fit in fits.items()})
    assert_allclose(by_scores.predict(new).draws, found.predict(new).draws)
    with pytest.raises(po.ModelError, match="Compare the fits again"):
        pickle.loads(pickle.dumps(found)).predict(new)


def test_models_of_y_and_of_its_log_predict_y():
    found = po.compare(po.fit("y ~ a", DATA, seed=1), po.fit("log10(y) ~ b", DATA, seed=1))
    assert min(found.weights.values()) > 0.1
    low, high = found.predict({"a": 0, "b": 0}).interval(0.9)
    assert 5 < low[0] < 7 and 9 < high[0] < 11
    with pytest.raises(po.ModelError, match="another scale"):
        found.predict({"a": 0, "b": 0}, noise=False)


@pytest.mark.filterwarnings("ignore::posteriori.UnreliableWarning")  # the 0 is an outlier
@pytest.mark.parametrize("outcome", ["sqrt(y)", "I(y^0.5)", "I(y^3)"])
def test_an_outcome_without_a_slope_at_a_value_is_not_compared(outcome):
    rows = DATA | {"y": np.where(np.arange(150) == 4, 0, DATA["y"])}
    fits = [po.fit(f"{left} ~ a", rows, seed=1) for left in ("y", outcome)]
    with pytest.raises(po.ModelError, match="no finite slope at y = 0, as in row 4"):
        po.compare(fits)
