import ctypes

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from posteriori.codegen import jit
from posteriori.codegen.instructions import instructions
from posteriori.codegen.ir import Function
from posteriori.codegen.jit import MachineCode
from posteriori.graph.primitives import PRIMITIVES

RNG = np.random.default_rng(0)
TINY = 10.0 ** RNG.uniform(-323, 0, 200)
HUGE = 10.0 ** RNG.uniform(0, 305, 200)
NEAR_ZERO = RNG.normal(size=400) * 10.0 ** RNG.uniform(-15, -0.6, 400)
ANGLES = [
    RNG.normal(size=800) * 9,
    RNG.uniform(-1e7, 1e7, 800),
    np.arange(400) * np.pi / 2 + 1e-12,
    TINY,
    HUGE,
]
CASES = {
    "exp": (
        mpmath.exp,
        [RNG.uniform(-745, 709.78, 800), NEAR_ZERO, RNG.uniform(-745, -700, 99)],
        1,
    ),
    "expm1": (mpmath.expm1, [RNG.uniform(-60, 709.78, 400), RNG.normal(size=800), TINY], 3),
    "log": (mpmath.log, [TINY, HUGE, 1 + NEAR_ZERO, RNG.uniform(0, 4, 800)], 2),
    "log1p": (mpmath.log1p, [TINY, -TINY, HUGE, NEAR_ZERO, RNG.uniform(-1, 4, 800)], 2),
    "gammaln": (
        mpmath.loggamma,
        [TINY, HUGE, 1 + NEAR_ZERO, 2 + NEAR_ZERO, RNG.uniform(0, 12, 1500), np.arange(1, 40) / 2],
        6,
    ),
    "tanh": (mpmath.tanh, [RNG.normal(size=800) * 5, NEAR_ZERO, TINY, -HUGE], 4),
    "sin": (mpmath.sin, ANGLES, 3),
    "cos": (mpmath.cos, ANGLES, 3),
    "softplus": (lambda x: mpmath.log1p(mpmath.exp(x)), [RNG.normal(size=800) * 3, -HUGE[:9]], 3),
    "expit": (lambda x: 1 / (1 + mpmath.exp(-x)), [RNG.uniform(-745, 50, 800), NEAR_ZERO], 3),
}
EDGES = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 5e-324, -1, -2.5, 1, 2, 710, -746, 1.7e308])


def compiled(op, x, width, inline):
    function = Function([("ptr", 1), ("i64", 1)])
    values, length = function.parameters
    with function.loop(length, width) as loop:
        place = values.offset(loop.counter)
        loop.block.store(instructions(op, [place.load("double", width)], inline), place)
    code = MachineCode(function.finish(), optimise=True)
    padded = np.concatenate([x, np.ones(width)])
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(code.address)(
        padded.ctypes.data, len(x)
    )
    return padded[: len(x)]


@pytest.mark.parametrize(("width", "inline"), [(2, True), (4, False), (8, True)])
@pytest.mark.parametrize("op", CASES)
def test_within_a_few_ulp_of_mpmath(op, width, inline):
    exact, parts, ulps = CASES[op]
    x = np.concatenate(parts)
    with mpmath.workdps(50):
        expected = np.array([float(exact(mpmath.mpf(each))) for each in x])
    error = np.abs(compiled(op, x, width, inline) - expected) / np.spacing(np.abs(expected))
    assert error.max() <= ulps, x[error.argmax()]


@pytest.mark.parametrize("width", [1, 2, 8])
@pytest.mark.parametrize("op", [*CASES, "digamma", "ndtr", "log_ndtr"])
def test_edge_values(op, width):
    with np.errstate(all="ignore"):
        expected = PRIMITIVES[op].meaning(EDGES)
    if op == "gammaln":  # SciPy differs from the C standard and from mpmath at these two
        expected[3], expected[5] = np.inf, float(mpmath.loggamma(5e-324))
    found = np.concatenate([compiled(op, [edge], width, False) for edge in EDGES])
    assert_allclose(found, expected, rtol=4e-15, atol=0)
    assert_array_equal(found == 0, expected == 0)


def test_digamma_matches_mpmath():
    x = np.concatenate([RNG.uniform(0, 12, 500), HUGE, TINY[TINY > 1e-300]])
    expected = [float(mpmath.digamma(each)) for each in x]
    assert_allclose(compiled("digamma", x, 4, False), expected, rtol=2e-15, atol=3e-15)


@pytest.mark.parametrize(("width", "inline"), [(2, True), (8, False)])
def test_the_normal_cdf_and_its_log_match_mpmath(width, inline):
    x = np.concatenate([RNG.uniform(-37, 37, 600), RNG.normal(size=600), NEAR_ZERO])
    far = -(10.0 ** RNG.uniform(0, 150, 200))
    with mpmath.workdps(400):
        shares = [mpmath.ncdf(each) for each in x]
        logs = np.array([float(mpmath.log(each)) for each in shares])
    error = compiled("ndtr", x, width, inline) / np.array(shares, float) - 1
    assert (np.abs(error) < 2e-16 * (4 + x * x * (x < 0))).all()
    error = compiled("log_ndtr", x, width, inline) / logs - 1
    assert (np.abs(error) < 2e-16 * (4 + x * x * (x > 0))).all()
    assert_allclose(compiled("log_ndtr", far, width, inline), special.log_ndtr(far), rtol=1e-15)


def test_stored_code_is_loaded_again_and_replaced_if_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "__file__", str(tmp_path / "jit.py"))
    (tmp_path / "__pycache__").mkdir()
    function = Function([("double", 1)])
    text = function.finish(function.parameters[0] * 3.0)

    def tripled():
        return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(jit.install(text))(2.0)

    assert tripled() == 6
    (path,) = tmp_path.rglob("*.object")
    whole = path.read_bytes()
    path.write_bytes(whole[:-50])
    assert tripled() == 6
    assert path.read_bytes() == whole
    monkeypatch.setattr(jit, "_object", None)
    assert tripled() == 6
