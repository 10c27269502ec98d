"""Compiled functions against the same functions run by Python."""

import gc
import subprocess
import sys

import numba
import numpy as np
import pytest
from numba.core import event
from numba.core.codegen import JITCodeLibrary

from posteriori.jit import helper, inlined, inner_helper
from posteriori.jit.pipeline import Compiler

# As an entry point, but never read from the disk, so that every run tests the compiler.
compiled = numba.njit(pipeline_class=Compiler)


@inner_helper
def total(x, start=0, factor=1.0):
    result = 0.0
    for i in range(start, len(x)):
        result += factor * x[i]
    return result


@inlined
def both_totals(x):
    return total(x, 1), total(x, factor=2.0)


@helper
def totals_as_array(x):
    result = np.empty(3)
    result[0], result[1] = both_totals(x)
    result[2] = total(x, 2)
    return result


def test_helpers_nest_and_take_defaults_and_keywords_and_compile_once():
    @compiled
    def run(x):
        return totals_as_array(x), total(x)

    x = np.array([1.0, 2.0, 4.0])
    references = sys.getrefcount(x)
    with event.install_recorder("numba:run_pass") as passes:
        parts, whole = run(x)

    assert (*parts, whole) == (*both_totals(x), total(x, 2), total(x)) == (6, 14, 4, 7)
    assert sys.getrefcount(x) == references
    names = [started.data["name"] for _, started in passes.buffer if started.is_start]
    assert names.count("native_lowering [total]") == 1


def test_an_error_in_a_helper_reaches_python():
    @inner_helper
    def checked(x):
        if x < 0:
            raise ValueError("negative")
        return x

    run = compiled(lambda x: checked(x) + 1)
    assert run(1) == 2
    with pytest.raises(ValueError, match="negative"):
        run(-1)


def test_garbage_is_collected_again_after_a_failure():
    @inner_helper
    def broken(x):
        return x.no_such_thing

    with pytest.raises(numba.TypingError, match="no_such_thing"):
        compiled(lambda x: broken(x))(1)
    assert gc.isenabled()


def test_a_users_own_function_is_compiled_as_numba_would():
    ours, theirs = compiled(lambda x: x + 1), numba.njit(lambda x: x + 1)
    assert ours(1) == theirs(1) == 2
    ours, theirs = (type(next(iter(f.overloads.values())).library) for f in (ours, theirs))
    assert theirs is JITCodeLibrary
    # A release of Numba that renamed one of these methods would silently compile slowly again.
    overridden = {name for name in vars(ours) if not name.startswith("__")} - {"_abc_impl"}
    assert overridden
    assert overridden <= set(dir(theirs))


FITS_WITHOUT_CHAINS = """
import sys
import numpy as np
import posteriori as po

rng = np.random.default_rng(1)
data = {name: rng.normal(size=200) for name in "abcy"}
data |= {"g": rng.integers(8, size=200).astype(str), "z": rng.integers(2, size=200)}
for formula, family in ("y ~ a + (1 | g)", "gaussian"), ("z ~ a + b + c", "bernoulli"):
    post = po.fit(formula, data, family=family, seed=1)
    post.summary()
    print(post.method)
print("numba" in sys.modules)
"""


def test_fits_without_chains_do_not_load_numba():
    command = [sys.executable, "-c", FITS_WITHOUT_CHAINS]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.split() == ["grid", "independence", "False"]
