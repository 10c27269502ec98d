import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from posteriori.graph import constant, evaluate_draws, symbol, symbols_in
from posteriori.graph.elementwise import apply
from posteriori.reductions.quadrature.expansion import expanded
from posteriori.reductions.quadrature.nesting import nesting_of
from posteriori.reductions.quadrature.stages import staged
from tests.reductions.quadrature.cases import DATA, formula

A, B, Y, Z, W = SYMBOLS = [symbol(name) for name in "abyzw"]
LINEAR = A + B * Z
UNARY = ["negative", "exp", "log", "log1p", "softplus", "expit"]
BINARY = ["add", "subtract", "multiply", "divide", "less"]
EXPRESSIONS = st.recursive(
    st.sampled_from([A, Y, Z, LINEAR, -LINEAR, LINEAR + Y * W, B * (LINEAR * LINEAR)]),
    lambda inner: st.one_of(
        st.builds(apply, st.sampled_from(UNARY), inner),
        st.builds(apply, st.sampled_from(BINARY), inner, inner),
        st.builds(lambda c, x: apply("where", apply("less", 0.0, c), x, np.nan), inner, inner),
    ),
    max_leaves=5,
)


def assert_expansion_has_the_same_values(expression):
    terms, logs, _ = expanded(expression, [Z, W], zeros=(), flags={})
    parts = [factor * function for function, factor in terms.items()]
    parts += [factor * np.log1p(x) for x, factor in logs.items()]
    assert not symbols_in([*terms.values(), *logs.values()]) & {Z, W}
    rng = np.random.default_rng(0)
    values = {own: rng.uniform(-1.5 * (own is not B), 1.5, 20) for own in SYMBOLS}
    with np.errstate(all="ignore"):
        found = evaluate_draws([expression, sum(parts, constant(0.0))], values)
    expected, ours = (np.broadcast_to(x, 20) for x in found)
    is_moderate = np.abs(expected) < 1e6
    assert_allclose(ours[is_moderate], expected[is_moderate], rtol=1e-8, atol=1e-8)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(EXPRESSIONS)
def test_an_expansion_has_the_values_of_its_expression(expression):
    assert_expansion_has_the_same_values(expression)


def test_successes_and_failures_share_one_logarithm():
    binomial = -(Y * apply("softplus", -LINEAR)) - (3 - Y) * apply("softplus", LINEAR)
    assert_expansion_has_the_same_values(binomial)
    assert len(expanded(binomial, [Z], zeros=(), flags={}).logs) == 1


def stages_of(text, **options):
    return staged(nesting_of(formula(text, DATA | {"b": DATA["f"] // 2}, **options))).stages


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("k ~ x + (1 | h) + (1 | g)", {"family": "poisson", "weights": "w"}),
        ("k ~ x + (b | h)", {"family": "poisson"}),
        ("time ~ x + (1 | g)", {"family": "gamma", "link": "log"}),
        ("Surv(time, event) ~ x + (1 | g)", {"family": "weibull"}),
    ],
)
def test_rows_with_sufficient_statistics_leave_nothing_for_each_node(text, options):
    for stages in stages_of(text, **options):
        assert not symbols_in([stages.row_part]) and not stages.logs


@pytest.mark.parametrize(
    ("outcome", "family"), [("yes", "bernoulli"), ("grade", "ordinal"), ("y", "student_t")]
)
def test_rows_with_equal_weights_share_one_logarithm(outcome, family):
    for stages in stages_of(f"{outcome} ~ x + (1 | g)", family=family):
        assert not symbols_in([stages.row_part]) and len(stages.logs) == 1
