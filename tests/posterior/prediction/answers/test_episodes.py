"""Splitting follow-up into episodes changes no average over subjects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.errors import DataError

FORMULA = "Surv(start, stop, event) ~ 0 + x"


def subjects_and_episodes(has_delayed_entry):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    start = rng.uniform(0, 1, 60) * has_delayed_entry
    stop = start + np.minimum(rng.exponential(np.exp(x)), 3)
    subjects = pd.DataFrame({"x": x, "start": start, "stop": stop, "event": stop < start + 2.99})
    parts = subjects.loc[subjects.index.repeat(np.ceil((stop - start) / 0.31))]
    begins = parts["start"] + 0.31 * parts.groupby(level=0).cumcount()
    ends = np.minimum(begins + 0.31, parts["stop"])
    is_event = parts["event"] & (ends == parts["stop"])
    return subjects, parts.assign(start=begins, stop=ends, event=is_event)


@pytest.mark.parametrize("has_delayed_entry", [False, True])
def test_each_subject_counts_once(has_delayed_entry):
    subjects, episodes = subjects_and_episodes(has_delayed_entry)
    shuffled = episodes if has_delayed_entry else episodes.sample(frac=1, random_state=1)
    for rows in (subjects, shuffled):
        post = po.fit(FORMULA, rows, family="exponential", seed=1)
        means = np.exp(post["x"].draws[..., None] * subjects["x"].to_numpy())
        assert_allclose(post.survival(2).mean, np.exp(-2 / means).mean())
        assert_allclose(post.means().mean, means.mean())
    if not has_delayed_entry:
        times, alive = post.plot("survival").axes[0].lines[-1].get_data()  # drawn last: the model
        assert_allclose(alive, post.survival(times).mean, atol=0.01)


def test_subjects_that_cannot_be_told_apart_are_asked_for():
    subjects, episodes = subjects_and_episodes(has_delayed_entry=True)
    post = po.fit(FORMULA, episodes.sample(frac=1, random_state=1), family="exponential", seed=1)
    with pytest.raises(DataError, match="one row a subject as data="):
        post.survival(2)
    assert post.survival(2, data=subjects).about.rows == 60


def test_so_does_one_whose_events_recur():
    rows = {"x": [1, 1, 1, -1], "start": [0, 1, 2, 0], "stop": [1, 2, 3, 3], "event": [1, 1, 0, 0]}
    post = po.fit(FORMULA, rows, family="exponential", seed=1)
    assert_allclose(post.means().draws, np.cosh(post["x"].draws))
