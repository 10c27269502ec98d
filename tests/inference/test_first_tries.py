"""What an analyst tries first on a result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po

DATA = {"k": np.random.default_rng(1).poisson(4, 60), "soil": list("ab") * 30}


def test_medians_totals_and_mistaken_names():
    post = po.fit("k ~ soil", DATA, seed=1)
    assert post["sigma"].median == np.median(post["sigma"].draws)
    rows = post.predict(DATA, noise=False)
    assert_allclose(rows.sum().draws, rows.draws.sum(-1))
    with pytest.raises(po.ModelError, match="level"):
        post.summary(["sigma"])
    with pytest.raises(po.ModelError, match=r"Did you mean 'Intercept'"):
        post["int"]


def test_a_ranking_names_families_that_differ():
    families = ["negative_binomial", "poisson"]
    ranking = po.compare([po.fit("k ~ soil", DATA, family=each, seed=1) for each in families])
    assert sorted(ranking.names) == [f"{each}: k ~ soil" for each in families]


def grouped(m, grade, x, y):
    m.a, m.b = po.Normal(0, 9).per(grade), po.Normal(0, 9)
    m.sigma = po.HalfNormal(2)
    m.observe(y, po.Normal(m.a[grade] + m.b * x, m.sigma))


@pytest.mark.parametrize(("model", "slope"), [("y ~ x + (1 | grade)", "x"), (grouped, "b")])
def test_groups_of_numbers_and_words_serve_to_the_end(model, slope, tmp_path):
    rows = zip(["9", "10"] * 49 + ["other"] * 2, range(100), np.resize(DATA["k"], 100), strict=True)
    path = tmp_path / "pupils.csv"
    path.write_text("grade,x,y\n" + "".join(f"{a},{b},{c}\n" for a, b, c in rows))
    post = po.fit(model, path, seed=1)
    assert_allclose(post.effect("x").mean, post[slope].mean, rtol=1e-5)
    post.save(tmp_path / "pupils.fit")
    loaded = po.load(tmp_path / "pupils.fit", model=None if isinstance(model, str) else model)
    assert loaded.update({"grade": ["other", "9"], "x": [1, 2], "y": [3, 4]}).rows == 102
