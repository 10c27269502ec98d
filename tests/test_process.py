"""What only a whole process shows: imports, a cold cache, and Ctrl-C."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import posteriori

FIT = """
import numpy as np, posteriori as po
def model(m, y):
    m.a = po.Cauchy(0, 1).per(5)
    m.observe(y, po.Logistic(m.a, 1))
"""


def python(code, **options):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.run(command, capture_output=True, text=True, check=True, **options)


def test_importing_loads_no_heavy_library():
    loaded = set(python("import sys, posteriori; print(*sys.modules)").stdout.split())
    assert not loaded & {"scipy", "numba", "llvmlite", "pandas", "matplotlib", "rich", "duckdb"}


def test_a_fit_works_where_no_cache_can_be_written(tmp_path):
    """Files stand where the cache folders would go, which stops even a superuser."""
    package = tmp_path / "posteriori"
    shutil.copytree(
        Path(posteriori.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    blocked = tmp_path / "blocked"
    for path in [blocked, *(x.parent / "__pycache__" for x in package.rglob("__init__.py"))]:
        path.touch()
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    environment |= {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked)}
    code = FIT + "print(po.fit(model, {'y': np.zeros((3, 5))}, seed=1).ok, po.__file__)"
    found = python(code, cwd=tmp_path, env=environment)
    assert found.stdout.split() == ["True", str(package / "__init__.py")]
    assert "compiling" in found.stderr
    assert "NUMBA_CACHE_DIR" in found.stderr


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_stops_a_run_that_would_take_hours():
    code = FIT + textwrap.dedent("""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        po.fit(model, {'y': np.zeros((3, 5))}, seed=1, method="nuts")
        y = np.random.default_rng(0).normal(size=(100_000, 5))
        threading.Timer(3, os.kill, (os.getpid(), signal.SIGINT)).start()
        po.fit(model, {'y': y}, draws=1_000_000, method="nuts")
    """)
    with pytest.raises(subprocess.CalledProcessError) as caught:
        python(code, timeout=120)
    assert caught.value.returncode == -signal.SIGINT
