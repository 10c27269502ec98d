"""Random models, threads, forks, memory, and input past the limits."""

import gc
import os
import subprocess
import sys
import textwrap
import traceback
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import posteriori as po
from posteriori.codegen import jit
from posteriori.codegen.kernel import Kernel, Program
from posteriori.errors import DataError, ModelError, UnreliableError
from posteriori.graph import Node, evaluate, symbol
from tests import random_models
from tests.monte_carlo import assert_same_posterior

OURS = (DataError, ModelError, UnreliableError)
QUICK = {"seed": 1, "chains": 2, "draws": 200, "threads": 1}
RANDOM = st.integers(0, 10**6).map(Random)
DATA = random_models.data_of(0, rows=60, groups=6, width=2)
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")


def python(code):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@settings(max_examples=40)
@given(RANDOM)
def test_any_formula_gives_a_posterior_or_one_of_our_errors(random):
    text, options = random_models.formula(random)
    table = random_models.table_of(*random_models.sizes(random, fewest=0))
    try:
        assert "Posterior" in str(po.fit(text, table, **QUICK, **options))
    except OURS as error:
        assert str(error)


@settings(max_examples=80)
@given(RANDOM)
def test_any_function_gives_a_posterior_or_one_of_our_errors(random):
    model = random_models.compiled(random_models.wild_model(random))
    data = random_models.data_of(*random_models.sizes(random))
    try:
        assert np.isfinite(po.fit(model, data, **QUICK)["a"].mean)
    except OURS as error:
        assert str(error)
    except Exception as error:
        # A mistake in arithmetic on plain data is NumPy's to report, at the user's line.
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        on_nodes = any(type(each.f_locals.get("self")) is Node for each in frames)
        if on_nodes or not any(each.f_code is model.__code__ for each in frames):
            raise


@pytest.mark.filterwarnings("ignore::posteriori.errors.UnreliableWarning")
def test_automatic_routes_agree_with_nuts_on_the_model_as_stated():
    compared = 0
    for random in map(Random, range(25)):
        model = random_models.compiled(random_models.regular_model(random))
        seed, rows, groups, width = random_models.sizes(random)
        data = random_models.data_of(seed, rows, min(groups, 5), width)
        with suppress(*OURS):
            if (stated := po.fit(model, data, seed=1, method="nuts")).ok:
                assert_same_posterior(po.fit(model, data, seed=1), stated)
                compared += 1
    assert compared >= 20


def signed_scale(m, g, y):
    m.tau = po.Normal(0, 1)
    m.u = po.Normal(0, m.tau).per(g)
    m.observe(y + g, po.Normal(m.u[g], 1))


def signed_scale_of_counts(m, g, k):
    m.tau = po.Normal(0, 1)
    m.u = po.Normal(0, m.tau).per(g)
    m.observe(k + g, po.Poisson(np.exp(m.u[g])))


def signed_scale_of_a_walk(m, y):
    m.tau = po.Normal(0, 3)
    m.level = po.RandomWalk(m.tau).over(np.arange(len(y)))
    m.observe(np.cumsum(y), po.Normal(m.level, 0.3))


def signed_sds_of_a_vector(m, g, X):
    m.tau = po.Normal(0, 1).per(2)
    m.u = po.MultivariateNormal(0, sd=m.tau, corr=np.eye(2)).per(g)
    m.observe(X + g[:, None], po.Normal(m.u[g], 1))


def unknown_df(m, g, k):
    m.df, m.tau = po.LogNormal(2, 0.5), po.HalfNormal(1)
    m.u = po.StudentT(m.df, 0, m.tau).per(g)
    m.observe(k + g, po.Poisson(np.exp(m.u[g])))


def unused_log_of_a_negative(m, y):
    m.v, m.a = po.Normal([9, 0], 1), po.Normal(0, 1)
    m.observe(y, po.Normal(m.a + np.log(m.v)[0], 1))


def product_of_nothing(m, X, y):
    m.b, m.sd = po.Normal(0, 1).per(2), po.HalfNormal(1)
    m.observe(y, po.Normal(X @ (np.eye(2) @ (0 * m.b)) + m.b[0], m.sd))


@pytest.mark.parametrize(
    "model",
    [
        signed_scale,
        signed_scale_of_counts,
        signed_scale_of_a_walk,
        signed_sds_of_a_vector,
        unknown_df,
        unused_log_of_a_negative,
        product_of_nothing,
    ],
)
@pytest.mark.filterwarnings("ignore::posteriori.errors.UnreliableWarning")
def test_reductions_keep_what_the_stated_model_rules_out_and_no_more(model):
    automatic, stated = (po.fit(model, DATA, seed=1, method=x) for x in ("auto", "nuts"))
    assert_same_posterior(automatic, stated)


def test_crossed_factors_keep_their_scale_positive():
    def crossed(m, g, h, y):
        m.tau = po.Normal(0, 1)
        m.u, m.v = po.Normal(0, m.tau).per(g), po.Normal(0, m.tau).per(h)
        m.observe(y + g % 2, po.Normal(m.u[g] + m.v[h], 1))

    post = po.fit(crossed, random_models.data_of(0, 1000, 90, 1), seed=1)
    assert post["tau"].draws.min() > 0


def test_the_log_of_a_long_product_needs_no_recursion():
    x, product = symbol("x", (1,)), 1
    for shift in range(1100):
        product = product * po.expit(x[0] - shift)
    (value,) = evaluate([np.log(product)], {x: np.zeros(1)})
    assert value == pytest.approx(-np.logaddexp(0, np.arange(1100)).sum())


@pytest.mark.parametrize("position", [6, -7, 2**31, 2**32, -(2**63), 0.5, np.nan, np.inf])
@pytest.mark.parametrize(
    "lookup",
    [
        lambda u, at: u[at],
        lambda u, at: po.scan(lambda old, k: (old, u[k]), 0.0, at)[1],
    ],
    ids=["indexed", "in a scan"],
)
def test_an_index_from_data_outside_its_array_is_refused(lookup, position):
    def model(m, g, y):
        m.u = po.Logistic(0, 1).per(6)
        m.observe(y, po.Normal(lookup(m.u, g), 1))

    with pytest.raises((DataError, ModelError)):
        po.fit(model, DATA | {"g": np.append(DATA["g"][1:], position)}, **QUICK)


def test_compiled_code_reads_nothing_unchecked():
    x = symbol("x", (20,))
    with pytest.raises(IndexError, match="outside"):
        Program(Node("take", (x,), (30,), np.arange(30) * 5 % 21).sum(), None, x)
    with pytest.raises(KeyError, match="nothing sets"):
        Kernel(x.sum() * symbol("other"), x)
    with pytest.raises(ModelError, match="same length"):
        np.bincount(np.arange(40), x)


def fit_number(k):
    text = ["y ~ x + (1 | g)", "k ~ x + z", "y ~ x + z", "k ~ (1 | g)"][k % 4]
    family = "poisson" if text[0] == "k" else "gaussian"
    return po.fit(text, DATA, family=family, seed=k)["Intercept"].draws


def test_fits_from_several_threads_give_the_draws_of_one():
    jit.compile_module.cache_clear()
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(fit_number, range(8)))
    np.testing.assert_array_equal(together, [fit_number(k) for k in range(8)])


def test_compiled_code_is_freed(monkeypatch):
    made, build = weakref.WeakSet(), jit.MachineCode.__init__

    def noted(code, *args, **options):
        build(code, *args, **options)
        made.add(code)

    monkeypatch.setattr(jit.MachineCode, "__init__", noted)
    jit.compile_module.cache_clear()
    po.fit("k ~ x", DATA, family="poisson", method="nuts", draws=300, seed=1)
    assert made
    jit.compile_module.cache_clear()
    gc.collect()
    assert not made


@needs_fork
def test_a_child_fits_although_other_threads_were_fitting_at_the_fork():
    python("""
        import os, signal, threading, numpy as np, posteriori as po
        from posteriori.codegen import jit
        def model(m, y):
            m.a = po.Cauchy(0, 1).per(5)
            m.observe(y, po.Logistic(m.a, 1))
        def fit():
            jit.compile_module.cache_clear()
            return po.fit(model, {"y": np.zeros((3, 5))}, seed=1, draws=500)["a"].draws
        def keep_fitting():
            while not done.is_set():
                fit()
        first, done = fit(), threading.Event()
        (other := threading.Thread(target=keep_fitting)).start()
        for _ in range(8):
            if not (child := os.fork()):
                signal.alarm(30)
                os._exit(not np.array_equal(fit(), first))
            if ending := os.waitpid(child, 0)[1]:
                break
        done.set()
        other.join()
        assert not ending, ending
    """)


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_stops_each_method_and_leaves_no_thread_behind():
    python("""
        import os, signal, threading, numpy as np, posteriori as po
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def model(m, y):
            m.a = po.Cauchy(0, 1).per(3)
            m.observe(y, po.StudentT(4, m.a, 1))
        y = np.random.default_rng(0).normal(size=(1_000_000, 3))
        for method in ("nuts", "metropolis", "smc", "laplace", "vi", "grid"):
            po.fit(model, {"y": y[:50]}, method=method, seed=1)
            (timer := threading.Timer(0.4, os.kill, (os.getpid(), signal.SIGINT))).start()
            try:
                po.fit(model, {"y": y}, method=method, draws=20_000)
            except KeyboardInterrupt:
                timer.join()
                assert threading.active_count() == 1, method
            else:
                raise AssertionError(f"{method} ran to its end")
    """)


def test_a_row_of_weight_zero_rules_out_no_label():
    def model(m, g, k, w):
        m.p = po.Beta(2, 3)
        m.on = po.Bernoulli(m.p).per(g)
        m.observe(k, po.Poisson(2 * m.on[g]), weights=w)

    data = {"g": np.arange(40), "k": np.ones(40), "w": np.arange(40) % 2}
    post = po.fit(model, data, seed=1)
    assert post["p"].mean == pytest.approx(22 / 25, abs=0.01)


def scanned(step, start):
    return lambda m, x: po.scan(lambda old, _: (step(old * m.a), None), start, x[:9])[0]


TOO_LARGE = {
    "a wide state": scanned(np.tanh, np.ones(5000)),
    "a long step": scanned(lambda old: np.outer(old, old) @ np.ones((99, 99)) @ old, np.ones(99)),
    "a scan in a scan": scanned(
        lambda old: po.scan(lambda x, _: (x * x, None), old, steps=9000)[0], np.ones(500)
    ),
    "a long history": lambda m, x: po.scan(lambda old, _: (old * m.a, None), x, x)[0],
    "per": lambda m, x: setattr(m, "b", po.Normal(0, 1).per(10**12)),
    "all differences": lambda m, x: m.a * x[:, None] - x,
    "a product": lambda m, x: (m.a * x[:, None]) @ x[None],
    "a diagonal": lambda m, x: np.diag(m.a * x),
    "a covariance": lambda m, x: po.kernels.RBF(m.a)(x),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_what_is_past_a_limit_is_refused_before_it_takes_memory(name):
    def model(m, x):
        m.a = po.HalfNormal(1)
        m.factor(TOO_LARGE[name](m, x))

    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match="limit"):
            po.fit(model, {"x": np.arange(100_000.0)})
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
