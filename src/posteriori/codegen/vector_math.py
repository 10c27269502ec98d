"""Elementary functions without branches or tables, so that they run on whole vectors.

Each polynomial is a Chebyshev interpolant, made with `mpmath.chebyfit` for the function and the
interval in its comment. Coefficients are listed from the constant term up.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

from posteriori.codegen.ir import Value, select

# fmt: off
# (e^r - 1 - r) / r², for |r| ≤ log(2) / 2
_EXP = (0.5, 0.1666666666666667, 0.04166666666666667, 0.008333333333326084, 0.0013888888888883711,
        0.0001984126987500228, 2.480158732567746e-05, 2.755725517000089e-06, 2.755727347871858e-07,
        2.5105312729622103e-08, 2.09147553258932e-09)
# (2 atanh(s) / s - 2) / s² as a function of s², for s ≤ 3 - 2√2 and for s ≤ 1/3
_ATANH_NEAR = (0.666666666666667, 0.3999999999989889, 0.28571428626253836, 0.22222211089379496,
               0.1818289243253687, 0.15331611722055008, 0.14617807153417325)
_ATANH_FAR = (0.6666666666666666, 0.40000000000014585, 0.2857142856710876, 0.22222222717427864,
              0.18181789436132859, 0.15385570064958623, 0.13314144209654935, 0.12001072809590713,
              0.08800738486144674, 0.1616404561194353)
# log Γ(2 + t) / t, for |t| ≤ 1/2
_GAMMALN = (0.42278433509846713, 0.32246703342411326, -0.0673523010531981, 0.02058080842778038,
            -0.0073855510286719986, 0.002890510331034267, -0.0011927539118428156,
            0.0005096695154115458, -0.00022315475400520507, 9.945767355819498e-05,
            -4.49263133791557e-05, 2.0505590755833454e-05, -9.438715099211532e-06,
            4.38470440459836e-06, -2.0439048107029907e-06, 9.200527894968101e-07,
            -4.3252393445604814e-07, 2.78740805211359e-07, -1.3219945666117874e-07)
# x (log Γ(x) - Stirling's formula) as a function of 1/x², for x ≥ 7.5
_STIRLING = (0.08333333333333326, -0.002777777777459096, 0.0007936505833662055,
             -0.0005951870494789159, 0.0008360907821978846, -0.0016209110012943666)
# x² (log x - 1/(2x) - ψ(x)) as a function of 1/x², for x ≥ 6
_DIGAMMA = (0.08333333333333294, -0.00833333333196673, 0.003968253174196778, -0.00416649213380119,
            0.007557240349829397, -0.02005781319935496, 0.0527835788020277)
# (1 + a) Φ(-a) exp(a²/2) as a function of (a - 5) / (a + 5), for a ≥ 0
_NORMAL_TAIL = (0.46151582985003775, -0.09155228183400893, 0.03103036842596369,
                0.010002352385220747, -0.02640104296630763, 0.02453696324390185,
                -0.015170415402525146, 0.006522000665119207, -0.0016760723444742157,
                7.79161509574746e-06, 0.00018233414474988366, -5.3607652870422455e-05,
                -9.896096712884405e-06, 9.060011716331426e-06, -7.034836922558877e-08,
                -1.3077682743993349e-06, 1.278804945396261e-07, 1.9663442631364518e-07,
                -2.6287875968778985e-08, -3.120147211147667e-08, 3.6280682399194867e-09,
                4.500725392479864e-09, -2.8233272215141205e-10, -3.9886338590692045e-10)
# (sin(r) / r - 1) / r² as a function of r², for |r| ≤ π/2
_SIN = (-0.16666666666666666, 0.008333333333333316, -0.0001984126984125486, 2.7557319219132584e-06,
        -2.5052107613095433e-08, 1.6058977059718268e-10, -7.643962232442654e-13,
        2.731344277439919e-15)
# fmt: on

# log 2 in two parts; the first has so few bits that its product with an exponent is exact.
_LN2_HIGH = math.ldexp(round(math.ldexp(math.log(2), 32)), -32)
_LN2_LOW = -4.2009150726810846e-11
_PI_PARTS = (3.1415926553308964, -1.7411031401348698e-09, 1.034036596358821e-18)  # likewise
# Adding this rounds to a whole number, which then stands in the low bits.
_ROUNDER = 1.5 * 2**52
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule on pairs of terms, which halves the chain of dependent instructions."""
    pairs = [coefficients[i : i + 2] for i in range(0, len(coefficients), 2)]
    terms: list[Any] = [pair[0] + x * pair[1] if len(pair) == 2 else pair[0] for pair in pairs]
    result = terms.pop()
    for term in reversed(terms):
        result = (x * x) * result + term
    return result


def _split_exp(x: Value) -> tuple[Value, Value]:
    """The integer k, in the low bits, and e^r - 1, where x = k log 2 + r."""
    shifted = x * math.log2(math.e) + _ROUNDER
    k = shifted - _ROUNDER
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    return shifted.bits(), r + (r * r) * _polynomial(r, _EXP)


def _power_of_two(k: Value, extra: int = 0) -> Value:
    return ((k + (1023 + extra)) << 52).bits()


def exp(x: Value) -> Value:
    """e^x."""
    k, rest = _split_exp(select(x < -746.0, -746.0, select(x > 710.0, 710.0, x)))
    half = k >> 1  # two factors reach the denormals and infinity
    scale = _power_of_two(half)
    return (rest * scale + scale) * _power_of_two(k - half)


def exp_of_negative(x: Value) -> Value:
    """e^-x, for x ≥ 0."""
    k, rest = _split_exp(-select(x > 746.0, 746.0, x))
    scale = _power_of_two(k, 64)
    return (rest * scale + scale) * 2.0**-64


def expm1(x: Value) -> Value:
    """e^x - 1."""
    k, rest = _split_exp(select(x < -50.0, -50.0, select(x > 710.0, 710.0, x)))
    half = _power_of_two(k, -1)
    return select(abs(x) < 1e-300, x, (rest * half + (half - 0.5)) * 2.0)


def _log_near_one(f: Value, coefficients: Sequence[float]) -> Value:
    """log(1 + f) = 2 atanh(s) with s = f / (2 + f), arranged so that f carries the leading bits."""
    s = f / (f + 2.0)
    return f - s * (f - (s * s) * _polynomial(s * s, coefficients))


def log(x: Value) -> Value:
    """The natural logarithm."""
    denormal = x < sys.float_info.min
    biased, m = _split_log(select(denormal, x * 2.0**54, x))
    k = biased - select(denormal, 2.0**52 + 1023 + 54, 2.0**52 + 1023)
    result = k * _LN2_HIGH + (k * _LN2_LOW + _log_near_one(m - 1.0, _ATANH_NEAR))
    return _where_log_is_finite(x, result)


def _split_log(x: Value) -> tuple[Value, Value]:
    """2⁵² + 1023 + k, and m in [√½, √2), where x = 2^k m."""
    shifted = x.bits() + ((1023 << 52) - _SQRT_HALF_BITS)
    m = ((shifted & (2**52 - 1)) + _SQRT_HALF_BITS).bits()
    return ((shifted >> 52) | (1075 << 52)).bits(), m


def _where_log_is_finite(x: Value, result: Value) -> Value:
    at_most_zero = select(x.equals(0.0), -math.inf, math.nan)
    return select(x > 0.0, select(x < math.inf, result, x), at_most_zero)


def log1p(x: Value) -> Value:
    """log(1 + x)."""
    u = x + 1.0
    lost_in_rounding = (x - (u - 1.0)) / u
    return log(u) + select(abs(lost_in_rounding) < 2.0, lost_in_rounding, 0.0)


def quick_log1p(x: Value) -> Value:
    """log(1 + x) to a few units in the last place, with one division instead of two."""
    biased, m = _split_log(x + 1.0)
    k = biased - (2.0**52 + 1023)
    near_one = _log_near_one(select(k.equals(0.0), x, m - 1.0), _ATANH_NEAR)
    return _where_log_is_finite(x + 1.0, k * math.log(2) + near_one)


def log1p_of_fraction(x: Value) -> Value:
    """log(1 + x), for x from -1/2 to 1."""
    return _log_near_one(x, _ATANH_FAR)


def gammaln_of_positive(x: Value) -> Value:
    """log Γ(x), for x ≥ 0: Stirling's series from 7.5, and below that a shift to near 2."""
    large, below = x >= 7.5, x < 1.5
    t = x - ((x + _ROUNDER) - _ROUNDER)
    t = select(t.equals(0.5), -0.5, t)  # halves round up, as the factors below assume
    factors = select(x < 0.5, x * x + x, select(below, x, 1.0))
    for step in range(1, 6):
        factors = factors * select(x >= step + 1.5, x - float(step), 1.0)
    logarithm = log(select(large, x, factors))
    near = t * _polynomial(t, _GAMMALN) + select(below, -logarithm, logarithm)
    inverse = 1.0 / x
    correction = inverse * _polynomial(inverse * inverse, _STIRLING)
    far = (x - 0.5) * (logarithm - 1.0) + (correction + (0.5 * math.log(2 * math.pi) - 0.5))
    return select(large, far, near)


def digamma_of_positive(x: Value) -> Value:
    """ψ(x) = ψ(x + 6) - Σ 1/(x + i), for x > 0, to an absolute error near 1e-15."""
    small = x < 6.0
    # The six terms pair up as (2x + 5) (1/a + 1/(a + 4) + 1/(a + 6)), with a = x (x + 5).
    a = x * (x + 5.0)
    shift = (x * 2.0 + 5.0) * ((a * 3.0 + 20.0) * a + 24.0) / (a * (a + 4.0) * (a + 6.0))
    x = select(small, x + 6.0, x)
    inverse = 1.0 / x
    tail = inverse * (inverse * _polynomial(inverse * inverse, _DIGAMMA) + 0.5)
    return log(x) - tail - select(small, shift, 0.0)


def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    rise = expm1(select(abs(x) > 20.0, 20.0, abs(x)) * 2.0)
    size = rise / (rise + 2.0)
    return select(x < 0.0, -size, size)


def _normal_tail(x: Value) -> tuple[Value, Value]:
    """Φ(-|x|) exp(x²/2), and Φ(-|x|)."""
    a = select(abs(x) > 1e150, 1e150, abs(x))
    scaled = _polynomial((a - 5.0) / (a + 5.0), _NORMAL_TAIL) / (a + 1.0)
    return scaled, scaled * exp_of_negative(a * a * 0.5)


def ndtr(x: Value) -> Value:
    """Φ(x), to a relative error of about (1 + x²) 1e-16."""
    _, tail = _normal_tail(x)
    return select(x > 0.0, 1.0 - tail, tail)


def log_ndtr(x: Value) -> Value:
    """log Φ(x)."""
    scaled, tail = _normal_tail(x)
    return select(x > 0.0, log1p_of_fraction(-tail), log(scaled) - x * 0.5 * x)


def _sine(x: Value, offset: float) -> Value:
    """(-1)^k sin(x - (k + offset) π), for the nearest k."""
    shifted = (x * (1 / math.pi) - offset) + _ROUNDER
    turns, r = (shifted - _ROUNDER) + offset, x
    for part in _PI_PARTS:
        r = r - turns * part
    value = r + r * (r * r) * _polynomial(r * r, _SIN)
    return (value.bits() ^ (shifted.bits() << 63)).bits()


# Functions that hold only for some arguments, with the test for those
PARTIAL: dict[str, tuple[Callable[[Value], Value], Callable[[Value], Value]]] = {
    "gammaln": (lambda x: (x < 0.0) ^ 1, gammaln_of_positive),
    "digamma": (lambda x: (x < 0.0) ^ 1, digamma_of_positive),
    "sin": (lambda x: abs(x) < 1e7, lambda x: _sine(x, 0.0)),
    "cos": (lambda x: abs(x) < 1e7, lambda x: _sine(x, -0.5)),
}
