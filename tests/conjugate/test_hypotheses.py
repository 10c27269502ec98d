"""Bayes' rule over named hypotheses."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

from posteriori.conjugate import Hypotheses, load
from posteriori.distributions import Bernoulli, Binomial, Normal
from posteriori.errors import DataError, ModelError

COIN = Hypotheses({"fair": 0.7, "biased": 0.3})


def test_a_coin():
    posterior = COIN.update({"biased": 0.128, "fair": 0.125})
    assert_allclose([posterior.evidence, posterior["fair"]], [0.1259, 0.6950], atol=5e-5)
    assert (posterior.map, COIN["fair"]) == ("fair", pytest.approx(0.7))
    tosses = {"fair": Bernoulli(0.5), "biased": Bernoulli(0.8)}
    assert dict(COIN.observe([1, 1, 0], tosses)) == pytest.approx(dict(posterior))
    heads = (0.0875 * 0.5 + 0.0384 * 0.8) / 0.1259
    assert_allclose(
        [posterior.predict({"fair": 0.5, "biased": 0.8}), posterior.predict(tosses).mean], heads
    )


def test_a_rare_disease():
    posterior = Hypotheses({"ill": 1, "well": 999}).update({"ill": 0.99, "well": 0.01})
    assert posterior.evidence == pytest.approx(0.01098)
    assert posterior["ill"] == pytest.approx(0.0902, abs=5e-5)


def test_values_of_a_parameter():
    theta = np.array([0.3, 0.5, 0.7])
    prior = Hypotheses(dict(zip(theta, [0.3, 0.5, 0.2], strict=True)))
    posterior = prior.observe(7, lambda p: Binomial(10, p))
    joint = np.array([0.3, 0.5, 0.2]) * 120 * theta**7 * (1 - theta) ** 3
    assert_allclose(list(posterior.values()), joint / joint.sum())
    assert (posterior.map, posterior.mean) == (0.5, pytest.approx(theta @ joint / joint.sum()))
    share = posterior.draw(1, 4000).count(0.5) / 4000
    assert abs(share - posterior[0.5]) < 4.5 * 0.5 / 4000**0.5


@pytest.mark.parametrize(("x", "joint"), [(1, [0.06, 0.28]), (0, [0.54, 0.12])])
def test_two_classes(x, joint):
    posterior = Hypotheses({0: 0.6, 1: 0.4}).observe(x, {0: Bernoulli(0.1), 1: Bernoulli(0.7)})
    assert_allclose(list(posterior.joint.values()), joint)


def test_long_runs_do_not_underflow():
    singly = prior = Hypotheses(["A", "B"])
    for _ in range(2000):
        singly = singly.update({"A": 0.01001, "B": 0.01})
    half = prior.update({"A": np.full(1000, 0.01001), "B": np.full(1000, 0.01)})
    for belief in (singly, half.merge(half)):
        assert belief["A"] == pytest.approx(0.880692, abs=5e-7)
        assert belief.log_evidence == pytest.approx(-9208.9075, abs=5e-5)
    assert singly.forget(0.5)["A"] == pytest.approx(half["A"])
    belief = prior
    for a, b in [(1, 0.1)] * 400 + [(0.1, 1)] * 400:
        belief = belief.update({"A": a, "B": b})
    assert belief["A"] == pytest.approx(0.5)


def test_impossible_data_leave_the_belief_as_it_was():
    belief = COIN.update({"fair": 0, "biased": 0.1})
    with pytest.raises(DataError, match="impossible under every hypothesis"):
        belief.update({"fair": 0.5, "biased": 0})
    assert dict(belief) == {"fair": 0, "biased": 1}
    assert belief.forget(0) == COIN


@pytest.mark.parametrize(
    ("act", "error", "message"),
    [
        (lambda: COIN.update({"fair": 0.1}), DataError, "'biased' is missing"),
        (lambda: COIN.update({"fair": 0.1, "baised": 1}), DataError, "Did you mean 'biased'"),
        (lambda: COIN.update({"fair": -0.1, "biased": 1}), DataError, "'fair' is -0.1"),
        (lambda: COIN.update({"fair": np.nan, "biased": 1}, log=True), DataError, "'fair' is NaN"),
        (lambda: COIN.update({"fair": [1, 1], "biased": [1] * 3}), DataError, "2 and 3"),
        (lambda: COIN.update([0.1, 0.2]), DataError, "by name"),
        (lambda: COIN.observe([[1], [2]], lambda h: Normal([0, 0], 1)), DataError, "shape"),
        (lambda: Hypotheses({"a": -1, "b": 2}), ModelError, "prior of 'a' is -1"),
        (lambda: Hypotheses([0.5, 0.5]), ModelError, "names that differ"),
        (lambda: COIN["unfair"], KeyError, "Did you mean 'fair'"),
    ],
)
def test_bad_input_is_named(act, error, message):
    with pytest.raises(error, match=message):
        act()


def test_names_survive_a_file(tmp_path):
    belief = Hypotheses(["1", 1, 0.1, (2, "Åre")]).update(lambda name: len(repr(name)) / 99)
    belief.save(tmp_path / "belief.po")
    assert load(tmp_path / "belief.po").joint == belief.joint


def test_the_three_panels():
    figure = COIN.update({"fair": 0.125, "biased": 0.128}).plot()
    heights = [[bar.get_height() for bar in panel.patches] for panel in figure.axes]
    assert_allclose(heights, [[0.7, 0.3], [0.0875, 0.0384], [0.695, 0.305]], atol=1e-4)
    tiny = Hypotheses(["$a^$", "b"]).update({"$a^$": -9000, "b": -9001}, log=True).plot()
    assert tiny.axes[1].patches[0].get_height() > 0.1
    tiny.savefig(io.BytesIO())
