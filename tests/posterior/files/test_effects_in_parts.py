"""Saving a fit whose Gaussian effects are too many to hold."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import posteriori as po
from posteriori.reductions import deferred
from posteriori.reductions.gaussian.mixed import collapse as mixed
from posteriori.reductions.gaussian.sparse import collapse

MAP = {"W": sparse.eye_array(30, k=1) + sparse.eye_array(30, k=-1)}


@pytest.mark.parametrize(
    ("term", "name", "matrices"),
    [('car(W, gr=area, type="icar")', "car(area)", MAP), ("(x | area)", "x|area", None)],
    ids=["sparse", "mixed"],
)
def test_they_are_drawn_again_from_their_seed(term, name, matrices, monkeypatch, tmp_path):
    for module in (collapse, mixed):
        monkeypatch.setattr(module, "_MOST_DRAWN_AT_ONCE", 10)
    monkeypatch.setattr(deferred, "MOST_HELD", 10_000)
    area, (x, noise) = np.arange(90) % 30, np.random.default_rng(0).normal(size=(2, 90))
    rows = {"area": area, "x": x, "y": 3 * np.sin(area / 3) + x * np.cos(area) + noise}
    post = po.fit(f"y ~ x + {term}", rows, matrices=matrices, seed=1)
    assert deferred.is_too_large_to_hold(post.solution.draws())

    path = tmp_path / "effects.posterior"
    post.save(path)
    assert path.stat().st_size < post[name].draws.nbytes / 3
    loaded = po.load(path)
    for compared in (name, "x"):
        assert_array_equal(loaded[compared].draws, post[compared].draws)
