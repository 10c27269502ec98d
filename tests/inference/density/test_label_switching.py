"""Mixtures whose components can trade places."""

import numpy as np
import pytest
from pytest import approx

import posteriori as po


def unordered(m, y):
    m.mu = po.Normal(0, 5).per(2)
    m.sd = po.LogNormal(0, 0.5).per(2)
    m.w = po.Beta(2, 2)
    m.observe(y, po.Mixture([m.w, 1 - m.w], po.Normal(m.mu, m.sd)))


def means_only(m, y):
    m.mu = po.Normal(0, 5).per(2)
    m.observe(y, po.Mixture([0.5, 0.5], po.Normal(m.mu, 1)))


def by_hand(m, y):
    m.mu, m.w = po.Normal(0, 5).per(2), po.Dirichlet([1, 1])
    m.factor(po.logsumexp(np.log(m.w) + po.Normal(m.mu, 1).log_density(y[:, None]), axis=1))


def separate_names(m, y):
    m.a, m.b, m.w, m.sd = po.Normal(0, 5), po.Normal(0, 5), po.Uniform(0, 1), po.HalfNormal(2)
    m.mu = np.stack([m.a, m.b])
    m.observe(y, po.Mixture([m.w, 1 - m.w], [po.Normal(m.a, m.sd), po.Normal(m.b, m.sd)]))


def beside_other_pairs(m, y):
    m.mu, m.w = po.Normal(0, 5).per(2), po.Dirichlet([1, 1])
    m.other = po.Normal([1, 9], 1)
    m.observe(y, po.Mixture(m.w, po.Normal(m.mu, 1)))


Y = np.random.default_rng(0).normal(np.repeat([-3, 3], [30, 70]))


@pytest.mark.parametrize(
    "model", [unordered, means_only, by_hand, separate_names, beside_other_pairs]
)
def test_label_switching_is_named_and_undone(model):
    for seed in range(3):
        post = po.fit(model, {"y": Y}, seed=seed)
        assert post.solution.copies > 1 and "Label switching" in post.explain()
        assert post["mu"].mean == approx([Y[:30].mean(), Y[30:].mean()], abs=0.1)
        assert "other" not in post or post["other"].mean == approx([1, 9], abs=0.15)
        assert "w" not in post or np.ravel(post["w"].mean)[0] == approx(0.305, abs=0.02)


def test_evidence_counts_every_labelling():
    whole = po.fit(means_only, {"y": Y}, method="grid", seed=1).log_evidence
    assert po.fit(means_only, {"y": Y}, seed=1).log_evidence == approx(whole, abs=0.05)


@pytest.mark.parametrize("gap", [0.6, 0.8, 1.0])
def test_overlapping_components_give_what_the_grid_gives_for_any_order(gap, tmp_path):
    y = np.random.default_rng(2).normal(np.repeat([-gap, gap], 20))
    grid, post = (po.fit(means_only, {"y": y}, method=x, seed=1) for x in ("grid", "auto"))
    lower = [np.sort(each["mu"].draws).mean((0, 1)) for each in (post, grid)]
    assert lower[0] == approx(lower[1], abs=0.04)
    post.save(tmp_path / "fit")
    for each in (post, po.load(tmp_path / "fit", model=means_only)):
        assert each.log_evidence == approx(grid.log_evidence, abs=0.06)


def five(m, y, ordered=False):
    m.w, m.sd = po.Dirichlet(np.ones(5)), po.LogNormal(0, 0.5).per(5)
    m.mu = po.Ordered(po.Normal(0, 10), 5) if ordered else po.Normal(0, 10).per(5)
    m.observe(y, po.Mixture(m.w, po.Normal(m.mu, m.sd)))


@pytest.mark.parametrize("seed", range(3))
def test_five_components_agree_with_the_ordered_model(seed):
    clusters = np.random.default_rng(0).normal([-12, -6, 0, 6, 14], 0.8, (40, 5))
    data = {"y": clusters.ravel()}
    free, fixed = (po.fit(five, data | {"ordered": x}, seed=seed) for x in (False, True))
    for post in (free, fixed):
        assert post["mu"].mean == approx(clusters.mean(0), abs=0.03)
    assert fixed.solution.copies == 1
    assert free.log_evidence == approx(fixed.log_evidence, abs=0.15)


def classes(m, y):
    m.w, m.p = po.Dirichlet(np.ones(3)), po.Beta(1, 1).per((3, 6))
    m.z = po.Categorical(m.w).per(len(y))
    m.observe(y, po.Bernoulli(m.p[m.z]))


def test_labels_and_later_draws_keep_the_order(tmp_path):
    """No one trait tells all three classes apart, so a fresh fit might order them otherwise."""
    patterns, truth = np.repeat(np.eye(3), 2, axis=1), np.arange(90) % 3
    y = 1 * (np.random.default_rng(0).random((90, 6)) < 0.04 + 0.92 * patterns[truth])
    post = po.fit(classes, {"y": y}, seed=1)
    typical = np.median(post["z"].draws, axis=(0, 1)).astype(int)
    assert np.mean(post["p"].mean[typical].round() == patterns[truth]) > 0.95
    post.save(tmp_path / "fit")
    for later in (post.extend(500), po.load(tmp_path / "fit", model=classes).extend(500)):
        assert later["p"].mean == approx(post["p"].mean, abs=0.02)


def test_both_axes_of_a_transition_matrix_follow_the_order():
    def regimes(m, y):
        m.moves, m.mu = po.Dirichlet([1, 1]).per(2), po.Normal(0, 5).per(2)
        m.state = po.MarkovChain(m.moves, len(y), start=[0.5, 0.5])
        m.observe(y, po.Normal(m.mu[m.state], 1))

    y = np.random.default_rng(0).normal(np.tile([-4.0] * 2 + [4.0] * 8, 20))
    for seed in range(3):
        post = po.fit(regimes, {"y": y}, seed=seed)
        assert np.diagonal(post["moves"].mean) == approx([21 / 42, 141 / 161], abs=0.02)


def test_unlike_priors_make_modes_that_are_weighed():
    def leaning(m, y):
        m.mu, m.sd = po.Normal([-1, 1], 5), po.HalfNormal(2).per(2)
        m.observe(y, po.Mixture([0.5, 0.5], po.Normal(m.mu, m.sd)))

    post = po.fit(leaning, {"y": Y}, seed=1)
    odds = np.exp(2 * (Y[30:].mean() - Y[:30].mean()) / 25)
    assert (post["mu"].draws[..., 0] < 0).mean() == approx(odds / (1 + odds), abs=0.04)


def test_shares_that_are_alike_by_chance_are_not_put_in_order():
    def alike(m):
        m.w, m.x = po.Dirichlet(np.ones(4)), po.StudentT(5, 0, 1)
        m.factor(-np.sum(m.w**2) * (1 + m.x**2))

    post = po.fit(alike, seed=1)
    assert post.solution.copies == 1
    assert post["w"].mean == approx(0.25, abs=0.02)


def test_a_named_method_says_that_its_chains_differ_in_order():
    with pytest.warns(po.UnreliableWarning, match="Label switching.*po.Ordered"):
        po.fit(unordered, {"y": Y}, method="nuts", chains=8, draws=200, seed=1)


@pytest.mark.parametrize("seed", range(4))
def test_far_data_do_not_hide_what_tells_components_apart(seed):
    """At a start near 0 these priors are lost in the rounding of the likelihood."""

    def incomes(m, y, counts):
        m.mu, m.w = po.Normal(1e6, 1e5).per(2), po.Dirichlet(counts)
        m.sd, m.other = po.HalfNormal(1e5), po.Normal([1, 3], 1)
        m.observe(y, po.Mixture(m.w, po.Normal(m.mu, m.sd)))

    for counts, first in (([1, 1], 31 / 102), ([30, 10], 100 / 140)):
        post = po.fit(incomes, {"y": 1e6 + 1e4 * Y, "counts": np.array(counts)}, seed=seed)
        assert post["w"].mean[0] == approx(first, abs=0.01)
        assert post["other"].mean == approx([1, 3], abs=0.15)


def test_a_symmetry_of_no_mixture_keeps_all_its_modes():
    def corners(m):
        m.w, m.x = po.Dirichlet(np.ones(3)), po.StudentT(5, 0, 1).per(2)
        m.factor(30 * np.sum(m.w**2))

    def beside_shares(m):
        m.w, m.x = po.Dirichlet([2, 5]), po.Normal(0, 3).per(2)
        m.y = po.StudentT(5, 0, 1)
        m.factor(m.w[0] ** 2 - ((m.x[0] - m.x[1]) ** 2 - 16) ** 2)

    assert po.fit(corners, seed=1)["w"].mean == approx(1 / 3, abs=0.04)
    assert po.fit(beside_shares, seed=1)["x"].mean == approx(0, abs=0.25)


@pytest.mark.parametrize("centres", [[-3, 3], [-6, 0, 6]])
def test_each_of_two_mixtures_gets_its_own_order(centres):
    def one(m, z):
        m.v, m.nu = po.Dirichlet(np.ones(len(centres))), po.Normal(0, 5).per(len(centres))
        m.observe(z, po.Mixture(m.v, po.Normal(m.nu, 1)))

    def both(m, y, z):
        unordered(m, y)
        one(m, z)

    z = np.random.default_rng(1).normal(centres, 1, (50, len(centres)))
    data = {"y": Y, "z": z.ravel()}
    post = po.fit(both, data, seed=1)
    assert post["mu"].mean == approx([Y[:30].mean(), Y[30:].mean()], abs=0.1)
    assert post["nu"].mean == approx(z.mean(0), abs=0.1)
    apart = sum(po.fit(each, data, seed=1).log_evidence for each in (unordered, one))
    assert post.log_evidence == approx(apart, abs=0.1)


def test_a_share_that_rounds_to_zero_is_put_in_order():
    def sparse(m, y):
        m.mu, m.w = po.Normal(0, 5).per(3), po.Dirichlet(np.full(3, 0.005))
        m.observe(y, po.Mixture(m.w, po.Normal(m.mu, 1)))

    w = po.fit(sparse, {"y": Y}, seed=2)["w"]
    assert w.draws.min() == 0 and np.sort(w.mean) == approx([0, 0.3, 0.7], abs=0.02)


@pytest.mark.parametrize("labels", [False, True])
def test_recentring_leaves_the_components_free_to_trade_places(labels):
    def pooled(m, y):
        m.tau, m.spread, m.w = po.HalfNormal(5), po.HalfNormal(0.3), po.Dirichlet([1, 1])
        m.mu, m.u = po.Normal(0, m.tau).per(2), po.Normal(0, m.spread).per(10)
        u = m.u[np.arange(len(y)) % 10]
        if labels:
            m.z = po.Categorical(m.w).per(len(y))
        mixture = po.Mixture(m.w, po.Normal(m.mu + u[:, None], 1))
        m.observe(y, po.Normal(m.mu[m.z] + u, 1) if labels else mixture)

    post = po.fit(pooled, {"y": Y}, seed=1)
    assert "centring" in post.solution.plan.reparameterisations
    assert post["mu"].mean == approx([Y[:30].mean(), Y[30:].mean()], abs=0.1)


def test_calibration_ranks_only_what_is_the_same_in_every_order():
    found = po.sbc(means_only, {"y": Y[:20]}, simulations=40, seed=1)
    assert not found.problems and found.ranks.shape[1] == 1
    assert "po.Ordered" in str(found)
