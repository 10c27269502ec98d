"""Priors that do not suit the data are mended or refused."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import LinearOperator
from sklearn.datasets import load_sample_image

import posteriori as po
from benchmarks.inverse.coverage import blur
from examples.unmixing import spectra
from posteriori import inverse
from posteriori.inverse import roughness


def cover(found, truth):
    low, high = found["x"].interval(0.9)
    return np.mean((low <= truth) & (truth <= high))


@pytest.mark.parametrize("concentration", [0.1, 0.3, [1, 0.1, 0.1, 1, 0.2], 1])
def test_the_purity_of_pixels_is_learned(concentration):
    rng, A = np.random.default_rng(0), spectra().to_numpy()
    truth = rng.dirichlet(np.ones(5) * concentration, 150)
    y = rng.normal(truth @ A.T, 0.02)
    y[rng.random(y.shape) < 0.02] = np.nan
    found = inverse.solve(A, y, inverse.SumToOne(), seed=1)
    assert cover(found, truth) == pytest.approx(0.9, abs=0.05)
    assert ("learned from 150" in found.explain()) == (concentration != 1)


def test_a_stated_concentration_is_kept():
    A, y = np.eye(3), np.tile([1.0, 0, 0], (30, 1))
    assert "learned" not in inverse.solve(A, y, inverse.SumToOne(1), noise_sd=0.1).explain()


@pytest.mark.parametrize("side", [24, 48], ids=["factorised", "conjugate gradients"])
def test_a_photograph_is_too_rough_for_order_2(side):
    step = 384 // side
    photo = load_sample_image("china.jpg")[:384, 100:484].mean(2) / 255
    photo = photo.reshape(side, step, side, step).mean((1, 3))

    def blurred(x):
        return gaussian_filter(x.reshape(side, side), 1).ravel()

    A = LinearOperator((side**2, side**2), blurred, blurred, dtype=float)
    y = np.random.default_rng(0).normal(blurred(photo), 0.01)
    with pytest.raises(po.UnreliableError, match=r"rougher than Smooth\(order=2\).*order=1"):
        inverse.solve(A, y, inverse.Smooth(order=2, shape=(side, side)), seed=1)
    assert cover(inverse.solve(A, y, inverse.Smooth(shape=(side, side)), seed=1), photo) > 0.88


@pytest.mark.parametrize("order", [1, 2])
def test_a_signal_one_order_too_rough_is_refused_unless_the_sd_is_stated(order):
    rng, A = np.random.default_rng(0), blur(300, 300)
    x = rng.normal(size=300)
    y = rng.normal(A @ (x.cumsum() if order == 2 else x), 0.1)
    y[::9] = np.nan
    with pytest.raises(po.UnreliableError, match="rougher"):
        inverse.solve(A, y, inverse.Smooth(order=order), noise_sd=0.1, seed=1)
    assert inverse.solve(A, y, inverse.Smooth(1.0, order=order), noise_sd=0.1).ok


@pytest.mark.parametrize(
    ("signals", "settings", "order"),
    [
        (["wave"], {}, 2),
        (["walk"], {}, 1),
        (["step"], {}, 1),
        (["wave", "step"], {}, 1),
        (["wave"], {"sd": po.LogNormal(-3, 2)}, 1),
    ],
)
def test_an_open_order_rises_only_if_every_signal_is_smooth(signals, settings, order):
    rng, A, t = np.random.default_rng(0), blur(100, 100), np.arange(100)
    shapes = {"wave": np.sin(t / 8), "walk": rng.normal(0, 0.2, 100).cumsum(), "step": t > 40}
    truth = np.array([shapes[signal] for signal in signals], float)
    y = rng.normal(truth @ A.T, 0.1)
    found, stated = (
        inverse.solve(A, y, inverse.Smooth(order=given, **settings), seed=1, draws=250)
        for given in (None, order)
    )
    assert (found["x"].draws == stated["x"].draws).all()
    assert ("The order was learned" in found.explain()) == (order == 2)
    assert cover(found, truth) > 0.85


def test_the_score_is_standard_normal_under_the_prior(monkeypatch):
    scores, score = [], roughness._score
    monkeypatch.setattr(roughness, "_MOST_PROBLEMS", 60)
    monkeypatch.setattr(roughness, "_score", lambda *a: scores.append(score(*a)) or scores[-1])
    rng, A = np.random.default_rng(0), blur(100, 100)
    x = rng.normal(size=(60, 100)).cumsum(1).cumsum(1)
    inverse.solve(A, rng.normal(x @ A.T, 0.5), inverse.Smooth(order=2), seed=1, draws=250)
    z = np.array([value / information**0.5 for value, information in scores])
    assert abs(z.mean()) < 4 / 60**0.5
    assert z.std() == pytest.approx(1.06, abs=4 / 120**0.5)
