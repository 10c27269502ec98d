"""What holds for every prior: units, seeds, shapes, labels and refusals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import posteriori as po
from posteriori import inverse

RNG = np.random.default_rng(1)
A, X = RNG.random((20, 4)), np.array([0.7, 0, 0.3, 0])
Y = RNG.normal(A @ X, 0.01)
PRIORS = [
    inverse.Gaussian(),
    inverse.Smooth(),
    inverse.Smooth(nonnegative=True),
    inverse.NonNegative(),
    inverse.Sparse(),
    inverse.Sparse(nonnegative=True),
    inverse.SumToOne(),
]


@pytest.mark.parametrize("prior", PRIORS, ids=repr)
class TestEveryPrior:
    @pytest.mark.parametrize("unit", [1e-15, 1e12])
    def test_default_priors_follow_the_units(self, prior, unit):
        usual = inverse.solve(A, Y, prior, seed=1)
        scaled = inverse.solve(A * unit, Y * unit, prior, seed=1)
        assert_allclose(scaled["x"].mean, usual["x"].mean, atol=0.001)
        assert_allclose(scaled["noise_sd"].mean / unit, usual["noise_sd"].mean, rtol=0.03)

    def test_an_exact_fit_gives_the_truth(self, prior):
        assert_allclose(inverse.solve(A, A @ X, prior, seed=1)["x"].mean, X, atol=1e-9)

    def test_a_seed_gives_the_same_draws_whatever_the_threads(self, prior):
        first, second, other = (
            inverse.solve(A, [Y, Y], prior, seed=seed, threads=threads)["x"].draws
            for seed, threads in ((1, 1), (1, 3), (2, 1))
        )
        assert_array_equal(first, second)
        assert not np.array_equal(first, other)
        assert not np.array_equal(first[:, :, 0], first[:, :, 1])

    def test_a_gap_is_a_measurement_left_out(self, prior):
        gappy = np.ma.masked_array([np.r_[99.0, Y[1:]], Y], [[True] + [False] * 19, [False] * 20])
        found = inverse.solve(A, gappy, prior, seed=1)
        without = inverse.solve(A[1:], Y[1:], prior, seed=1)
        assert "Left out 1 missing" in found.explain()
        for name in ("x", "noise_sd"):
            assert (abs(found[name].mean[0] - without[name].mean) < 0.2 * without[name].sd).all()


def test_frames_name_the_unknowns_and_must_agree_on_the_order():
    frame = pd.DataFrame(A, columns=["sand", "clay", "silt", "peat"])
    found = inverse.solve(frame, Y, inverse.SumToOne(), seed=1)
    assert found["x"].labels == list(frame)
    assert list(found.summary().index[-2:]) == ["x[peat]", "noise_sd"]
    assert "x[clay]" in repr(found)
    with pytest.raises(KeyError, match="Did you mean 'noise_sd'"):
        found["noise"]
    with pytest.raises(po.DataError, match="another order"):
        inverse.solve(frame, pd.Series(Y)[::-1], inverse.SumToOne())


@pytest.mark.parametrize(
    ("shape", "batch"), [((20, 1), ()), ((4, 5), ()), ((1, 20), (1,)), ((2, 3, 20), (2, 3))]
)
def test_leading_axes_of_y_run_over_problems(shape, batch):
    found = inverse.solve(A, np.resize(Y, shape), inverse.SumToOne(), seed=1)
    assert found["x"].draws.shape == (4, 1000, *batch, 4)
    assert found["noise_sd"].shape == batch


def test_later_changes_to_the_inputs_do_not_reach_the_draws():
    matrix, y = A.copy(), Y.copy()
    x = inverse.solve(matrix, y, inverse.Gaussian(1), noise_sd=0.01, seed=1)["x"]
    matrix[:], y[:] = 1, 0
    assert_allclose(x.draws.mean((0, 1)), x.mean, atol=0.001)


HUGE = sparse.eye_array(3000)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.ones((20, 3))}, r"pass y\.T"),
        ({"y": np.ones((0, 20))}, "y has the shape"),
        ({"y": np.r_[Y[1:], np.inf]}, r"y is inf at \[19\]"),
        ({"y": Y * 1j}, "real and imaginary"),
        ({"y": ["a"] * 20}, "y must be an array of real numbers"),
        ({"A": np.where(A > 0.9, np.nan, A)}, r"A is nan at \[\d+, \d\].*A_sd="),
        ({"A": sparse.csr_array(np.where(A > 0.9, np.nan, A))}, "Correct that row"),
        ({"A": sparse.csr_array(A * 1j)}, "real and imaginary"),
        ({"A": Y}, "a column per unknown"),
        ({"A": np.exp}, "po.fit"),
        ({"noise_sd": 0}, "noise_sd is 0"),
        ({"noise_sd": [1, 2]}, "does not broadcast"),
        ({"noise_sd": po.HalfNormal(1)}, "po.LogNormal"),
        ({"A_sd": -1}, "A_sd is -1"),
        ({"A_sd": 1, "prior": inverse.Sparse()}, "Sparse needs a known A"),
        ({"A_sd": 1, "y": np.ones((6000, 20))}, "in parts"),
        ({"prior": po.Normal(0, 1)}, r"inverse\.Gaussian"),
        ({"prior": inverse.Gaussian([1, 2])}, "does not broadcast"),
        ({"prior": inverse.Smooth(shape=(3, 3))}, "A has 4 columns"),
        ({"prior": inverse.Smooth(), "A": A - A.mean(1, keepdims=True)}, "level of x free"),
        ({"prior": inverse.Smooth(), "y": [Y, Y * np.nan]}, r"In problem \[1\]"),
        ({"prior": inverse.NonNegative(), "A": HUGE, "y": np.ones(3000)}, "at most 2,000"),
        ({"draws": 10**9}, "Solve y in parts"),
        ({"seed": -1}, "seed="),
    ],
)
def test_bad_input_is_refused_by_name(changes, message):
    with pytest.raises((po.DataError, po.ModelError), match=message):
        inverse.solve(**{"A": A, "y": Y, "prior": inverse.Gaussian()} | changes)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        (inverse.Gaussian, {"sd": -1}),
        (inverse.Smooth, {"sd": [1, 2]}),
        (inverse.Smooth, {"order": 0}),
        (inverse.Sparse, {"share": 1}),
        (inverse.SumToOne, {"concentration": 0}),
    ],
)
def test_bad_priors_are_refused_by_name(family, settings):
    with pytest.raises(po.ModelError, match=next(iter(settings))):
        family(**settings)
