"""Saving a fit whose effects a sparse factor draws back in parts."""

import numpy as np
from numpy.testing import assert_array_equal
from scipy import sparse

import posteriori as po
from posteriori.reductions import deferred
from posteriori.reductions.gaussian.sparse import collapse


def test_effects_that_are_too_many_to_hold_are_written_out(monkeypatch, tmp_path):
    monkeypatch.setattr(collapse, "_MOST_DRAWN_AT_ONCE", 10)
    monkeypatch.setattr(deferred, "MOST_HELD", 10_000)
    area, noise = np.arange(90) % 30, np.random.default_rng(0).normal(size=90)
    rows = {"area": area, "y": 3 * np.sin(area / 3) + noise}
    matrices = {"W": sparse.eye_array(30, k=1) + sparse.eye_array(30, k=-1)}
    post = po.fit('y ~ car(W, gr=area, type="icar")', rows, matrices=matrices, seed=1)
    assert deferred.is_too_large_to_hold(post.solution.draws())

    post.save(tmp_path / "map.posterior")
    assert_array_equal(
        po.load(tmp_path / "map.posterior")["car(area)"].draws, post["car(area)"].draws
    )
