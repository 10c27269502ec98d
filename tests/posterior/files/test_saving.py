"""Saved posteriors come back whole, hold rows only where needed, and are checked on the way in."""

import gc
import json
import subprocess
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import posteriori as po
from posteriori import conjugate, storage
from posteriori.inference.fitting import fitted
from posteriori.inference.recipes import recipe_for
from posteriori.inference.settings import Settings
from posteriori.reductions.conjugacy import Exact


def rows(count, seed=0, labels=("001", "1", "Åre")):
    rng = np.random.default_rng(seed)
    g, x = rng.integers(len(labels), size=count), rng.normal(3, 2, count)
    return {
        "g": np.array(labels, object)[g],
        "f": rng.choice(["a", "b", "c"], count),
        "x": x,
        "t": rng.uniform(1, 2, count),
        "u": g / 7,
        "y": 1 + 0.5 * x + g + rng.normal(size=count),
        "k": rng.binomial(9, 0.4, count),
        "n": rng.integers(9, 12, count),
        "c": rng.integers(3, size=count),
        "v": rng.normal(size=(count, 2)),
    }


def data_for(model, count):
    return rows(count) | ({"chances": [0.36, 0.361]} if model in (cases, change_point) else {})


def proportions(m, g, k, n):
    m.p = po.Beta(2, 2).per(g)
    m.observe(k, po.Binomial(n, m.p[g]))


def rate(m, k, t):
    m.rate = po.Gamma(2, rate=1)
    m.wait = 1 / m.rate
    m.observe(k, po.Poisson(m.rate * t))


def line(m, x, y):
    m.variance = po.InverseGamma(2, scale=1)
    m.a = po.Normal(0, 5 * np.sqrt(m.variance))
    m.b = po.Normal(0, 5 * np.sqrt(m.variance))
    m.observe(y, po.Normal(m.a + m.b * (x - x.mean()), np.sqrt(m.variance)))


def shares(m, c):
    m.p = po.Dirichlet([1, 1, 1])
    m.observe(c, po.Categorical(m.p))


def vectors(m, v):
    m.cov = po.InverseWishart(4, scale=np.eye(2))
    m.mu = po.MultivariateNormal(np.zeros(2), cov=m.cov)
    m.observe(v, po.MultivariateNormal(m.mu, cov=m.cov))


def cases(m, k, n, chances):
    m._which = po.Categorical([0.5, 0.5])
    m.p = chances[m._which]
    m.observe(k, po.Binomial(n, m.p))


def hierarchy(m, g, u, x, y):
    m.slope = po.Normal(0, 5)
    m.tau = po.HalfNormal(2)
    m.a = po.Normal(m.slope * u, m.tau).per(g)
    m.b = po.Normal(0, 5)
    m.ratio = np.exp(m.b)
    m.observe(y, po.Normal(m.a[g] + m.b * x / x.std(), 1))


KNOWN_SCALES = ("y ~ scale(x) + f + (1 | g)", {"priors": {"sigma": 1, "sd": 2}})
EXACT = [*((f, {}) for f in (proportions, rate, line, shares, vectors, cases)), KNOWN_SCALES]
SAMPLED = [(hierarchy, {}), ("y ~ scale(x) + f + offset(log(t)) + (1 | g) + (1 | c)", {})]


def name_of(case):
    return getattr(case, "__name__", None)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.posteriori"


def again(post, path, model, **options):
    post.save(path, **options)
    return po.load(path, model=None if isinstance(model, str) else model)


def assert_same(ours, theirs, new=None):
    assert_frame_equal(ours.summary(), theirs.summary(), check_exact=True)
    assert (repr(ours), ours.explain(), ours.rows) == (repr(theirs), theirs.explain(), theirs.rows)
    for name in theirs:
        assert ours[name].labels == theirs[name].labels
        assert_array_equal(ours[name].draws, theirs[name].draws)
    if new is not None:
        assert_array_equal(ours.predict(new).draws, theirs.predict(new).draws)
        assert_allclose(ours.predict(new).sd, theirs.predict(new).sd, rtol=1e-12)


def holds(path, values):
    content = path.read_bytes()
    return any(each.tobytes() in content for each in np.ravel(values))


NEW, MORE = rows(5, 1, ("1", "new")), rows(30, 2, ("001", "later"))


@pytest.mark.parametrize(("model", "options"), EXACT + SAMPLED, ids=name_of)
def test_a_fit_comes_back_whole(model, options, path):
    post = po.fit(model, data_for(model, 60), seed=1, draws=200, **options)
    loaded = again(post, path, model)
    assert_same(loaded, post, NEW)
    assert_array_equal(loaded.predict().draws, post.predict().draws)
    updated = loaded.update(MORE)
    expected = post.update(MORE).summary()
    assert_allclose(updated.summary()["mean"], expected["mean"], atol=0.3 * expected["sd"].max())
    assert_same(again(updated, path, model), updated, NEW)


@pytest.mark.parametrize(("model", "options"), EXACT, ids=name_of)
def test_a_long_closed_form_is_saved_small_and_still_updates(model, options, path):
    data = data_for(model, 20_000)
    post = po.fit(model, data, seed=1, draws=100, **options)
    loaded = again(post, path, model)
    assert path.stat().st_size < 50_000
    assert not holds(path, [data[name][:200] for name in "xyt"]) and not holds(path, data["v"][:99])
    assert_same(loaded, post, NEW)
    assert str(loaded.map) == str(post.map)
    updated, expected = loaded.update(MORE), post.update(MORE)
    assert updated.rows == 20_030
    assert_frame_equal(updated.summary(), expected.summary(), rtol=1e-9)
    assert_same(again(updated, path, model), updated, NEW)
    if not options:
        assert_allclose(updated.log_evidence, expected.log_evidence, rtol=1e-12)
    with pytest.raises(po.ModelError, match="rows=True"):
        loaded.predict()
    assert again(post, path, model, rows=True).predict().shape == post.predict().shape


@pytest.mark.parametrize(("model", "options"), EXACT + SAMPLED, ids=name_of)
def test_rows_can_be_left_out(model, options, path):
    data = data_for(model, 60)
    post = po.fit(model, data, seed=1, draws=200, **options)
    loaded = again(post, path, model, rows=False)
    assert not holds(path, [data[name] for name in "xyt"]) and not holds(path, data["v"])
    assert_same(loaded, post, NEW)
    if post.method == "exact":
        assert_frame_equal(loaded.update(MORE).summary(), post.update(MORE).summary(), rtol=1e-9)
    else:
        with pytest.raises(po.ModelError, match=r"update\(\) needs the fitted rows"):
            loaded.update(MORE)


def test_rows_that_are_each_a_group_are_left_out_too(path):
    data = {"study": list("abcdef"), "y": np.random.default_rng(0).normal(size=6), "se": [0.7] * 6}
    post = po.fit("y ~ (1 | study)", data, se="se", seed=1, draws=200)
    loaded = again(post, path, "", rows=False)
    assert not holds(path, data["y"])
    assert_same(loaded, post, {"study": ["a", "z"]})
    assert "sd(1|study)" in loaded.report()


def test_columns_outside_the_model_are_never_saved(path):
    data = rows(60)
    po.fit("y ~ x", data, seed=1).save(path)
    assert holds(path, data["x"]) and not holds(path, data["t"])


@pytest.mark.parametrize(("model", "options"), [*EXACT[:-1], SAMPLED[0]], ids=name_of)
def test_a_function_fit_is_summarised_without_the_function(model, options, path):
    post = po.fit(model, data_for(model, 60), seed=1, draws=200)
    post.save(path)
    loaded = po.load(path)
    assert_same(loaded, post)
    for use in (loaded.predict, loaded.update):
        with pytest.raises(po.ModelError, match="model=function"):
            use(NEW)
    before = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == before


def test_a_single_count_is_saved_and_updated(path):
    def coin(m, k, n):
        m.p = po.Beta(1, 1)
        m.observe(k, po.Binomial(n, m.p))

    post = po.fit(coin, {"k": 7, "n": 10})
    for _ in range(2):
        post = again(post, path, coin).update({"k": 1, "n": 4})
    assert_allclose(post["p"].mean, 10 / 20)
    assert_allclose(again(post, path, coin).predict({"n": 6}).mean, 3)
    assert_allclose(again(post, path, coin, rows=False)["p"].mean, 0.5)


def variant(prior=5, scale=1, centre=np.mean, name="b"):
    def model(m, x, y):
        setattr(m, name, po.Normal(0, prior))
        m.observe(y, po.Normal(getattr(m, name) * (x - centre(x)), scale))

    return model


@pytest.mark.parametrize("keep", [None, False])
@pytest.mark.parametrize(
    ("other", "message"),
    [
        (variant(prior=5.01), "the prior of 'b' differs"),
        (variant(scale=1.01), "the likelihood of 'y' differs"),
        (variant(centre=np.median), "other steps"),
        (variant(centre=lambda x: np.mean(2 * x)), "summaries"),
        (variant(name="c"), "'c'"),
        (rate, "saved columns"),
        ("y ~ x", "function"),
    ],
)
def test_another_function_is_refused(other, message, keep, path):
    po.fit(variant(), rows(60)).save(path, rows=keep)
    assert po.load(path, model=variant()).method == "exact"
    with pytest.raises(po.ModelError, match=f"is not the model that .*fit.posteriori.*{message}"):
        po.load(path, model=other)


def test_a_fit_outlives_its_process_and_its_data_file(path, tmp_path):
    """Case C34."""
    frame = pd.DataFrame({name: x for name, x in rows(90).items() if name != "v"})
    frame.loc[4, "x"] = np.nan
    first, rest = tmp_path / "first.csv", tmp_path / "rest.csv"
    frame[:60].to_csv(first, index=False)
    frame[60:].to_csv(rest, index=False)
    formula = "y ~ scale(x) + f + offset(log(t)) + (1 | g)"
    post = po.fit(formula, first, priors={"scale(x)": po.Normal(1, 0.3)}, seed=1)
    post.save(path)
    first.unlink()
    figures = (
        "[post.summary().to_csv(), post['1|g'].labels, post.problems, post.explain(), "
        "post.predict(rest, seed=3).draws[0, :9].tolist(), post.update(rest).summary().to_csv()]"
    )
    code = (
        "import json, sys, posteriori as po; post, rest = po.load(sys.argv[1]), sys.argv[2];"
        f"print(json.dumps({figures}))"
    )
    found = json.loads(subprocess.check_output([sys.executable, "-c", code, path, rest]))
    assert found == eval(figures)
    assert sorted(found[1]) == ["001", "1", "Åre"]
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(po.DataError, match=r"fit.posteriori' is cut off"):
        po.load(path)


def test_dates_categories_and_failures_are_kept(path):
    frame = pd.DataFrame({name: x for name, x in rows(60).items() if name != "v"})
    frame["f"] = pd.Categorical(frame["f"], ["c", "a", "b"])
    frame["day"] = pd.date_range("2024-01-01", periods=60)
    post = po.fit("y ~ days(day) + f + (1 | u)", frame, draws=50, seed=1)
    post = po.Posterior(
        replace(post.fit, solution=replace(post.solution, problems=("'f' mixes too slowly.",)))
    )
    for keep in (None, False):
        loaded = again(post, path, "", rows=keep)
        assert loaded.problems == post.problems and not loaded.ok
        assert_same(loaded, post, frame[:3])


def walk(m, day, y):
    m.sd = po.HalfNormal(1)
    m.level = po.RandomWalk(m.sd, start=po.Normal(0, 9)).over(day)
    m.observe(y, po.Normal(m.level[day], 1))


def lagged(m, y):
    m.phi = po.Normal(0, 1)
    m.observe(y[1:], po.Normal(m.phi * y[:-1], 1))


@pytest.mark.parametrize("keep", [None, False])
def test_a_series_continues_after_loading(keep, path):
    days, y = np.datetime64("2024-01-01") + 7 * np.arange(40), rows(40)["y"]
    post = po.fit(walk, {"day": days[:30], "y": y[:30]}, seed=1, draws=200)
    assert_same(again(post, path, walk, rows=keep), post, {"day": days[33:]})
    assert holds(path, y) == (keep is None)
    post = post.update({"day": days[30:35], "y": y[30:35]})
    assert_same(again(post, path, walk, rows=keep), post, {"day": days[36:]})


def test_a_long_series_is_stored_once(path):
    def trend(m, t, y):
        m.drift = po.Normal(0, 1)
        m.level = po.RandomWalk(0.3, start=po.Normal(0, 9), drift=m.drift).over(t)
        m.gap, m.size = m.level - 2, np.exp(m.level)
        m.observe(y, po.Normal(m.level[t], 1))

    post = po.fit(trend, {"t": np.arange(100) + 1900, "y": np.sin(np.arange(100))}, seed=1)
    post.save(path)
    assert path.stat().st_size < 2.2 * post["level"].draws.nbytes
    loaded = po.load(path)
    assert_frame_equal(loaded.summary(), post.summary(), check_exact=True)
    assert_array_equal(loaded["level"][1950].draws, post["level"][1950].draws)

    def moved(_, arrays):
        for each in (x for x in arrays.values() if x.shape == (100,) and x.dtype.kind == "i"):
            each += 100

    rewritten(path, moved)
    with pytest.raises(po.DataError, match="a term names elements"):
        po.load(path)


def test_a_closed_form_whose_rows_depend_on_each_other_keeps_them(path):
    y = rows(3000)["y"]
    post = po.fit(lagged, {"y": y[:2500]}, seed=1)
    whole = po.fit(lagged, {"y": y})["phi"].mean
    assert_allclose(again(post, path, lagged).update({"y": y[2500:]})["phi"].mean, whole)
    loaded = again(post, path, lagged, rows=False)
    assert not holds(path, y[:300]) and loaded["phi"].mean == post["phi"].mean
    with pytest.raises(po.ModelError, match="needs the fitted rows"):
        loaded.update({"y": y[2500:]})


def test_questions_are_answered_without_the_function(path):
    post = po.fit(proportions, rows(60), seed=1)
    post.save(path)
    question = "p[Åre] > p[001]"
    assert_allclose(po.load(path).prob(question), post.prob(question), atol=0.03)


def test_added_draws_and_a_bare_density_are_kept(path):
    post = po.fit(rate, rows(60), seed=1, draws=50).extend(30)
    assert_same(again(post, path, rate), post, NEW)
    post = po.fit(po.LogDensity(lambda x: -(x**2) / 2, start={"x": 0.0}), seed=1, draws=300)
    assert_same(again(post, path, ""), post)


@pytest.mark.parametrize(
    ("model", "options"), [SAMPLED[1], KNOWN_SCALES, ("k ~ x", {"family": "poisson"}), (rate, {})]
)
def test_a_fit_made_in_batches_is_kept_and_never_updated_from_few_rows(model, options, path):
    frame = pd.DataFrame({name: x for name, x in rows(3000).items() if name != "v"})
    frame.to_csv(source := path.with_suffix(".csv"), index=False)
    post = po.Posterior(
        fitted(recipe_for(model, options), source, Settings("auto", 1, 4, 200), batch_rows=1000)
    )
    loaded = again(post, path, model)
    assert_same(loaded, post, NEW)
    if isinstance(post.solution.closed_form, Exact):
        assert_allclose(loaded.update(MORE).summary()["mean"], post.update(MORE).summary()["mean"])
    else:
        with pytest.raises(po.ModelError, match="needs the fitted rows"):
            loaded.update(MORE)


def test_a_belief_loads_too(path):
    conjugate.BetaBinomial(2, 2).update(7, 10).save(path)
    assert_allclose(po.load(path).mean, 9 / 14)
    storage.save(path, "other", {}, {})
    with pytest.raises(po.DataError, match="holds a 'other'"):
        po.load(path)


def test_files_of_format_1_still_load():
    folder = Path(__file__).parents[2] / "storage"
    post = po.load(folder / "formula-1.posteriori")
    assert (post.rows, post["1|g"].labels) == (40, ["001", "1", "Åre"])
    fresh = po.fit("y ~ scale(x) + f + (1 | g)", rows(40), seed=2)
    assert_allclose(post.predict(NEW).mean, fresh.predict(NEW).mean, atol=0.6)
    assert post.update(MORE).rows == 70
    post, data = po.load(folder / "function-1.posteriori", model=rate), rows(5000)
    mean = (2 + data["k"].sum() + MORE["k"].sum()) / (1 + data["t"].sum() + MORE["t"].sum())
    assert_allclose(post.update(MORE)["rate"].mean, mean, rtol=1e-12)


def rewritten(path, change):
    """The file after a change, under a right checksum."""
    saved = storage.load(path)
    change(saved.metadata, saved.arrays)
    storage.save(path, saved.kind, saved.metadata, saved.arrays)


def test_a_formula_in_a_file_runs_no_code(path, tmp_path):
    po.fit("y ~ x", rows(30), seed=1).save(path)
    text = f"y ~ I(open('{tmp_path}/ran', 'w').write('x'))"
    rewritten(path, lambda metadata, _: metadata["formula"].update(formula=text))
    with pytest.raises(po.DataError, match="not laid out"):
        po.load(path)
    assert not (tmp_path / "ran").exists()


def change_point(m, y, chances):
    m.which = po.Categorical([0.5, 0.5])
    m.sd = po.HalfNormal(3)
    m.observe(y, po.Normal(chances[m.which], m.sd))


@pytest.mark.parametrize("value", [2, -1, 0.5, np.nan, 1e18])
def test_a_position_that_does_not_exist_is_refused(value, path):
    po.fit(change_point, data_for(change_point, 30), seed=1, draws=100).save(path)

    def change(metadata, arrays):
        key = metadata["draws"]["mapping"]["which"]["array"]
        arrays[key] = np.append(arrays[key][1:], value)

    rewritten(path, change)
    with pytest.raises(po.DataError, match="'which' have values that it cannot take"):
        po.load(path, model=change_point)


@pytest.mark.parametrize(("model", "options"), [KNOWN_SCALES, ("y ~ f + (1 | g)", {})])
def test_every_array_cut_short_is_refused(model, options, path):
    po.fit(model, rows(30), seed=1, draws=100, **options).save(path)
    whole, cut = path.read_bytes(), 0
    for key, array in storage.load(path).arrays.items():
        if array.ndim and len(array) > 1:
            rewritten(path, lambda _, arrays, key=key: arrays.update({key: arrays[key][:-1]}))
            with pytest.raises(po.DataError, match=r"fit.posteriori"):
                po.load(path)
            path.write_bytes(whole)
            cut += 1
    assert cut > 5


@pytest.mark.parametrize("model", ["y ~ x + (1 | g)", hierarchy])
def test_draws_are_freed_with_their_fit(model, path):
    po.fit(model, rows(40), seed=1).save(path)
    gc.disable()
    try:
        post = po.load(path, model=model)
        post.summary(), post.predict().summary()
        draws = [weakref.ref(each) for each in post.solution.draws().values()]
        del post
        assert not any(each() is not None for each in draws)
    finally:
        gc.enable()
