"""Sampling weights beside group effects pass only where they do their work."""

import numpy as np
import pandas as pd
import pytest

import posteriori as po


def survey(effects, weights, size, **columns):
    village = np.repeat(np.arange(len(effects)), size)
    noise = np.random.default_rng(1).normal(0, 0.5, len(village))
    rows = pd.DataFrame({"y": effects, "w": weights, **columns}).iloc[village]
    return rows.assign(village=village, y=rows["y"] + noise)


def test_weights_that_the_group_effects_absorb_fail_the_fit():
    effects = np.random.default_rng(0).normal(size=200)
    rows = survey(effects, np.where(effects > 0, 1, 3), 10)
    with pytest.raises(po.UnreliableError, match="'village' that have large sampling weights"):
        po.fit("y ~ (1 | village)", rows, sampling_weights="w", seed=1)


def test_so_do_weights_for_treatment_whose_shifts_cancel_in_the_mean():
    rng = np.random.default_rng(0)
    confounder = rng.normal(size=400)
    chance = po.expit(confounder)
    treated = rng.random(400) < chance
    rows = survey(confounder, 1 / np.where(treated, chance, 1 - chance), 10, treated=treated)
    with pytest.raises(po.UnreliableError, match="large sampling weights"):
        po.fit("y ~ treated + (1 | village)", rows, sampling_weights="w", seed=1)


@pytest.mark.parametrize("seed", range(3))
def test_weights_that_say_nothing_of_the_effects_pass(seed):
    rng = np.random.default_rng(seed)
    rows = survey(rng.normal(size=200), rng.choice([0, 1, 3], 200), 10, x=rng.normal(size=200))
    assert po.fit("y ~ x + (1 | village)", rows, sampling_weights="w", seed=1).ok


def test_unequal_weights_of_pairs_would_inflate_the_noise():
    rng = np.random.default_rng(0)
    rows = survey(rng.normal(size=300), rng.choice([1, 5], 300), 2)
    with pytest.raises(po.UnreliableError, match="too few rows") as caught:
        po.fit("y ~ (1 | village)", rows, sampling_weights="w", seed=1)
    assert caught.value.posterior["sigma"].interval()[0] > 0.5
    assert po.fit("y ~ (1 | village)", rows.assign(w=7), sampling_weights="w", seed=1).ok


def test_each_outcome_is_judged():
    effects = np.random.default_rng(0).normal(size=200)
    rows = survey(effects, np.where(effects > 0, 1, 3), 10, v=effects[::-1]).reset_index()
    rows.loc[:25, "y"] = np.nan
    with pytest.raises(po.UnreliableError, match="large sampling weights"):
        po.fit("v ~ 1; y ~ (1 | village)", rows, sampling_weights="w", rescor=False, seed=1)


def test_weights_that_differ_by_subgroup_say_how_far_its_intervals_are_off():
    is_heavy = np.arange(1000) < 50
    rows = {"y": np.random.default_rng(0).normal(size=1000), "heavy": is_heavy}
    post = po.fit("y ~ heavy", rows | {"w": 1 + 19 * is_heavy}, sampling_weights="w", seed=1)
    # A subgroup of equal weights has the error σ / √rows.
    light, heavy = post.means("heavy").sd / (post["sigma"].mean / np.sqrt([950, 50]))
    assert (1 / heavy, light) == pytest.approx((1.4, 3.3), rel=0.06)
    assert "1.4 times too narrow or 3.3 times too wide" in post.remarks[0]
    unrelated = rows | {"w": 1 + np.arange(1000) % 5}
    assert not po.fit("y ~ heavy", unrelated, sampling_weights="w", seed=1).remarks
