"""Counts and sampling weights in fits, updates and scores. All data are simulated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import posteriori as po

RNG = np.random.default_rng(0)
SURVEY = pd.DataFrame({"y": RNG.normal(size=60), "w": 1e5 * RNG.uniform(1, 5, 60)})
KNOWN = {"priors": {"Intercept": po.Normal(0, 10), "sigma": 1}, "seed": 1}


def scaled(rows):
    return (rows.w * rows.w.sum() / (rows.w**2).sum()).to_numpy()


def mean_and_sd(rows):
    precision = scaled(rows).sum() + 1 / 100
    return scaled(rows) @ rows.y / precision, precision**-0.5


def test_the_counts_of_a_table_are_held_out_one_by_one():
    def model(m, cell, hit, count):
        m.p = po.Beta(1, 1).per(cell)
        m.observe(hit, po.Bernoulli(m.p[cell]), weights=count)

    counts = RNG.integers(1, 12, 80)
    table = {"cell": np.arange(80) // 2, "hit": np.arange(80) % 2, "count": counts}
    totals = np.repeat(counts.reshape(-1, 2).sum(1), 2)
    left_out, in_sample = (counts @ np.log((counts + k) / (totals + 1 + k)) for k in (0, 1))
    post = po.fit(model, table, seed=1)
    found = post.cv(folds=20)
    assert abs(found.elpd - left_out) < (in_sample - left_out) / 4
    halves = po.fit(model, table | {"count": counts + 0.5}, seed=1).cv(folds=3)
    assert halves.ok and (halves.pointwise < 0).all() and (halves.pointwise > -4).all()


def test_sampling_weights_count_as_the_effective_number_of_rows():
    post = po.fit("y ~ 1", SURVEY, sampling_weights="w", **KNOWN)
    assert_allclose([post["Intercept"].mean, post["Intercept"].sd], mean_and_sd(SURVEY))
    assert f"60 rows that count as {scaled(SURVEY).sum():.3g}" in repr(post)
    with pytest.raises(po.ModelError, match="not both"):
        po.fit("y | weights(w) ~ 1", SURVEY, sampling_weights="w")
    with pytest.raises(po.DataError, match="row 0"):
        po.fit("y ~ 1", SURVEY.assign(w=-SURVEY.w), sampling_weights="w")


@pytest.mark.parametrize("repeats", [1, 40])
def test_an_update_scales_all_the_sampling_weights_anew(repeats, tmp_path):
    first, more = pd.concat([SURVEY] * repeats), SURVEY[:5].assign(w=3e6)
    po.fit("y ~ 1", first, sampling_weights="w", **KNOWN).save(tmp_path / "fit")
    found = po.load(tmp_path / "fit").update(more)["Intercept"]
    assert_allclose([found.mean, found.sd], mean_and_sd(pd.concat([first, more])))


def test_chains_are_not_reweighted_by_the_scale_of_the_new_rows():
    rows = SURVEY.assign(hit=SURVEY.y > 0, **{name: RNG.normal(size=60) for name in "abcd"})
    options = {"family": "bernoulli", "sampling_weights": "w", "seed": 1}
    found = po.fit("hit ~ a + b + c + d", rows[:55], **options).update(rows[55:])
    assert_allclose(found.model.observations[0].weights, scaled(rows))
    assert not any("Reweighted" in step for step in found.solution.steps)


def test_a_sampled_row_is_left_out_whole():
    post, w, y = po.fit("y ~ 1", SURVEY, sampling_weights="w", **KNOWN), scaled(SURVEY), SURVEY.y
    precision = w.sum() - w + 1 / 100
    truth = stats.norm.logpdf(y, (w @ y - w * y) / precision, np.sqrt(1 + 1 / precision))
    for score in (post.loo(), post.cv(folds=60)):
        assert_allclose(score.pointwise, truth, atol=0.02)
        assert score.elpd == pytest.approx(w @ truth, abs=0.1)
        deviations = truth - np.average(truth, weights=w)
        assert score.se == pytest.approx(np.linalg.norm(w * deviations), rel=0.02)


def test_sampling_weights_are_not_read_in_batches(tmp_path):
    SURVEY.to_csv(tmp_path / "survey.csv")
    with pytest.raises(po.ModelError, match="sampling weights"):
        po.fit("y ~ 1", tmp_path / "survey.csv", sampling_weights="w", batch_rows=10)
