"""What a type checker makes of a user's script."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import posteriori as po

SCRIPT = """
from typing import assert_type

import posteriori as po
from posteriori.posterior.marginals.estimate import Estimate

post = po.fit("y ~ x", "a.csv", family="poisson", priors={"x": po.Normal(0, 1), "z": 0}, seed=1)
assert_type(post, po.Posterior)
assert_type(po.load("a.fit").update("b.csv"), po.Posterior)
assert_type(po.prior("y ~ x", "a.csv", weights="n").predict(), po.Marginal)
slope = post["x"]
assert_type(1 - 2 * slope[0] ** 2 / abs(-slope), po.Marginal)
assert_type((slope > 0) & ~(slope == 1), po.Marginal)
assert_type(po.expit(slope).named("p"), po.Marginal)
assert_type(slope.mean, Estimate)
assert_type(slope.interval(0.9), tuple[Estimate, Estimate])
assert_type(post.loo().elpd, float)
sure: float = post.prob(slope > 0)
print(round(100 * slope.sd, 1), post.predict().mean[:3].sum(), po.compare(post, post).problems)
print(po.conjugate.BetaBinomial, po.RandomWalk, po.diagnostics.diagnose, po.REAL)
po.Nromal(0, 1)  # refused
po.fit("y ~ x", "a.csv", famly="poisson")  # refused
po.fit("y ~ x", "a.csv", weights=[1, 2])  # refused
po.load("a.fit").predcit()  # refused
slope.mean.upper()  # refused
"""


def test_a_script_gets_real_types_and_its_mistakes_are_found(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    # From the repository's root, mypy finds its settings and its cache.
    command = [sys.executable, "-m", "mypy", str(script)]
    root = Path(__file__).parents[1]
    report = subprocess.run(command, capture_output=True, text=True, cwd=root).stdout
    errors = set(map(int, re.findall(r"script\.py:(\d+): error:", report)))
    lines = enumerate(SCRIPT.splitlines(), 1)
    assert errors == {number for number, line in lines if line.endswith("# refused")}, report


def test_the_package_says_that_it_is_typed():
    assert Path(po.__file__).with_name("py.typed").exists()


def test_a_mistyped_option_gets_the_nearest():
    with pytest.raises(po.ModelError, match=r"no option famly=\. Did you mean 'family'"):
        po.fit("y ~ x", {"x": [1], "y": [1]}, famly="poisson")
