import copy
import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import posteriori as po
from tests.plans import by_gibbs, changes_of, without_mixed
from tests.posterior import portable_models as models

rng = np.random.default_rng(0)
X, GROUP = rng.normal(size=60), np.tile(list("abcdef"), 10)
DATA = {"x": X, "g": GROUP, "h": GROUP, "y": 1 + X + rng.normal(size=60)}
DATA["k"] = rng.poisson(np.exp(X / 2))
MORE = {name: column[:6] for name, column in DATA.items()}
ARMS = {"arm": ["A", "B"], "k": [30, 41], "n": [100, 100]}


def again(value):
    return pickle.loads(pickle.dumps(value))


def loaded(post, folder, model=None, **options):
    post.save(folder / "a.fit", **options)
    return po.load(folder / "a.fit", model)


def from_file(folder, copies, **options):
    pd.concat([pd.DataFrame(DATA)] * copies).to_csv(folder / "a.csv", index=False)
    return po.fit("y ~ x", folder / "a.csv", seed=1, **options)


def counts():
    return po.fit("k ~ x", DATA, family="poisson", seed=1)


def crossed(changes):
    rng = np.random.default_rng(1)
    g, h = rng.integers(0, 130, 1200), rng.integers(0, 85, 1200)
    y = rng.normal(size=130)[g] + rng.normal(size=85)[h] + rng.normal(size=1200)
    data = {"g": g.astype(str), "h": h.astype(str), "y": y}
    post = po.fit("y ~ (1 | g) + (1 | h)", data, seed=1, draws=500)
    assert changes_of(post) == changes
    return post


FITS = {
    "closed form": lambda _: po.fit("y ~ x + g", DATA, seed=1),
    "extended": lambda _: po.fit("y ~ x", DATA, seed=1).extend(50),
    "function": lambda _: po.fit(models.line, DATA, seed=1),
    "grid": lambda _: counts(),
    "nuts": lambda _: po.fit("k ~ x + (1 | g)", DATA, family="poisson", seed=1),
    "gibbs": by_gibbs()(lambda _: crossed([])),
    "sparse": without_mixed()(lambda _: crossed(["many effects"])),
    "mixed": lambda _: po.fit("y ~ (1 | g)", DATA, seed=1),
    "own family": lambda _: po.fit(models.robust, DATA, seed=1),
    "density": lambda _: po.fit(po.LogDensity(models.bell, {"a": 0.0}), seed=1),
    "file": lambda folder: from_file(folder, 1),
    "batches": lambda folder: from_file(folder, 50, batch_rows=1000),
    "updated": lambda _: counts().update(MORE),
    "prior": lambda _: po.prior(models.line, DATA, seed=1),
    "loaded": lambda folder: loaded(po.fit("y ~ x", DATA, seed=1), folder),
    "loaded without rows": lambda folder: loaded(counts(), folder, rows=False),
    "loaded without function": lambda folder: loaded(po.fit(models.line, DATA, seed=1), folder),
}
USES = {
    "summary": lambda post: post.summary().to_numpy(),
    "draws": lambda post: post[next(iter(post))].draws,
    "predict": lambda post: post.predict(MORE).draws,
    "update": lambda post: post.update(MORE).summary().to_numpy(),
    "loo": lambda post: post.loo().pointwise,
}


@pytest.mark.parametrize("kind", FITS)
def test_an_unpickled_posterior_answers_as_the_original(kind, tmp_path):
    post = FITS[kind](tmp_path)
    other = again(again(post))
    assert (repr(other), other.explain()) == (repr(post), post.explain())
    for name, use in USES.items():
        try:
            expected = use(post)
        except po.ModelError as refusal:
            with pytest.raises(po.ModelError) as caught:
                use(other)
            assert str(caught.value) == str(refusal)
        else:
            assert_allclose(use(other), expected, rtol=1e-9, atol=1e-12, err_msg=name)


def test_chains_are_extended_by_a_second_run():
    post = po.fit(models.robust, DATA, method="nuts", seed=1)
    longer = again(post).extend(500)["a"].draws
    assert longer.shape == (4, 1500)
    assert_array_equal(longer[:, :1000], post["a"].draws)
    assert copy.copy(post).solution is post.solution


def test_a_closed_form_travels_without_its_draws():
    post = po.fit(models.arms, ARMS, seed=1, draws=100_000)
    assert post["p"].draws.nbytes > 100 * len(pickle.dumps(post))


def test_a_deep_graph_passes_no_recursion_limit():
    post = po.prior(models.long_chain, seed=1, draws=10)
    assert_array_equal(again(post)["end"].draws, post["end"].draws)
    assert_array_equal(again(post["end"]).draws, post["end"].draws)


def test_cloudpickle_takes_local_functions_and_families():
    class Local(po.Distribution):
        support = po.REAL

        def log_density(self, y):
            return -np.abs(y - self.centre) - np.log(2)

    def model(m, y):
        m.a = po.Normal(0, 5)
        m.observe(y, Local(centre=m.a))

    post = po.fit(model, DATA, seed=1)
    other = pickle.loads(cloudpickle.dumps(post))
    assert_frame_equal(other.update(MORE).summary(), post.update(MORE).summary())


def test_marginals_keep_their_closed_forms_and_stay_joint():
    post = po.fit(models.arms, ARMS, seed=1)
    a, b = post["p"]
    first, second = again((a, b))
    assert (second > first).mean == post.prob(b > a)
    assert_array_equal((again(b) - again(post)["p"]["A"]).draws, (b - a).draws)
    assert_frame_equal(again(post.predict()).summary(), post.predict().summary())
    with pytest.raises(po.ModelError, match="two fits with the seed 1"):
        again(a) - po.fit(models.arms, ARMS, seed=1)["p"]["A"]


def test_posteriors_and_failures_come_back_from_a_process_pool():
    post = po.fit(models.arms, ARMS, seed=1)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        updated = pool.submit(post.update, ARMS).result()
        with pytest.raises(po.UnreliableError, match="cannot be trusted") as caught:
            pool.submit(models.fail, post).result()
    assert_frame_equal(updated.summary(), post.update(ARMS).summary())
    assert caught.value.posterior.problems == ["It is stuck."]
    assert_array_equal(caught.value.posterior["p"].draws, post["p"].draws)
