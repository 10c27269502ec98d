"""A fit keeps the model that it was made with, whatever happens to the function's surroundings."""

import pickle
import sys
from functools import partial
from types import ModuleType, SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po

X = np.random.default_rng(0).uniform(1, 3, 50)
DATA = {"x": X, "y": 2 * X + np.random.default_rng(1).normal(0, 0.1, 50)}
POWER = 1


def helper(x):
    return x**POWER


def of_a_global(m, x, y):
    m.b = po.Normal(0, 10)
    m.observe(y, po.Normal(m.b * helper(x) * POWER, 0.1))


def line(curve):
    def model(m, x, y):
        m.b = po.Normal(0, 10)
        m.observe(y, po.Normal(m.b * curve(x), 0.1))

    return model


class Curve:
    def __init__(self):
        self.power = 1

    def __call__(self, x):
        return x**self.power


def assert_is_the_straight_line(post):
    precision = 1 / 100 + X @ X / 0.01
    slope = X @ DATA["y"] / 0.01 / precision
    assert_allclose(post.predict({"x": [3.0]}, noise=False).mean, [3 * slope])
    assert_allclose(post.predict(noise=False).mean, slope * X)
    assert_allclose(post.effect("x").mean, slope, atol=0.002)
    after = post.update({"x": [2.0], "y": [4.0]})["b"].mean
    assert_allclose(after, (slope * precision + 8 / 0.01) / (precision + 4 / 0.01))


def test_a_loop_variable_keeps_its_value():
    fits = {}
    for power in (1, 2, 3):
        fits[power] = po.fit(line(lambda x: x**power), DATA, seed=1)  # noqa: B023
    assert_is_the_straight_line(fits[1])


def test_the_globals_of_a_function_and_its_helper_keep_theirs(monkeypatch, tmp_path):
    post = po.fit(of_a_global, DATA, seed=1)
    monkeypatch.setitem(globals(), "POWER", 3)
    assert_is_the_straight_line(post)
    post.save(tmp_path / "a.fit", rows=False)
    with pytest.raises(po.ModelError, match="the likelihood of 'y' differs"):
        po.load(tmp_path / "a.fit", model=of_a_global)
    monkeypatch.undo()
    loaded = po.load(tmp_path / "a.fit", model=of_a_global)
    assert_allclose(loaded.predict({"x": [3.0]}).mean, post.predict({"x": [3.0]}).mean)


@pytest.mark.parametrize(
    ("make", "curve", "change"),
    [
        (lambda: [1], lambda held, x: x ** held[0], lambda held: held.insert(0, 3)),
        (lambda: {"p": [1]}, lambda held, x: x ** held["p"][0], lambda held: held.update(p=[3])),
        (lambda: np.ones(1), lambda held, x: x**held, lambda held: held.fill(3)),
        (lambda: SimpleNamespace(p=1), lambda held, x: x**held.p, lambda held: vars(held).clear()),
        (Curve, lambda held, x: held(x), lambda held: setattr(held, "power", 3)),
    ],
)
def test_objects_keep_their_contents(make, curve, change):
    held = make()
    functions = partial(curve, held), lambda x, default=held: curve(default, x)
    fits = [po.fit(line(function), DATA, seed=1) for function in functions]
    change(held)
    for post in fits:
        assert_is_the_straight_line(post)


def test_an_array_that_is_changed_in_place_reaches_neither_graph_nor_prior():
    scale, centre = np.ones(1), np.zeros(1)

    def model(m, x, y):
        m.v = po.Normal(centre, 10)
        m.b = m.v[0]
        m.observe(y, po.Normal(m.v * scale * x, 0.1))

    post = po.fit(model, DATA, seed=1)
    scale[:], centre[:] = 5, 100
    assert_is_the_straight_line(post)


def test_a_generator_gives_the_same_numbers_again():
    rng = np.random.default_rng(0)
    post = po.fit(line(lambda x: np.sin(rng.normal() * x)), DATA, seed=1)
    for _ in range(2):
        assert_allclose(post.predict({"x": X[:3]}).mean, post.predict().mean[:3])


def test_numpys_global_generator_is_refused_by_name():
    post = po.fit(line(lambda x: x * np.random.uniform(1, 2)), DATA, seed=1)  # noqa: NPY002
    with pytest.raises(po.ModelError, match=r"no longer gives.*likelihood of 'y'.*'random'"):
        post.predict({"x": [1.0]})


def test_what_cannot_be_held_is_confirmed_before_every_use(monkeypatch):
    settings = ModuleType("settings")
    settings.limit = 10.0
    monkeypatch.setitem(sys.modules, "settings", settings)
    post = po.fit(line(lambda x: np.minimum(x, settings.limit)), DATA, seed=1)
    settings.limit = 20.0  # which changes no fitted row
    with pytest.raises(po.ModelError, match="would treat other rows otherwise"):
        post.predict({"x": [15.0]})
    settings.limit = 10.0
    assert_is_the_straight_line(post)
    settings.limit = np.sort(X)[-2]  # which changes a single row
    for use in (lambda: post.predict(DATA), lambda: post.effect("x"), lambda: post.update(DATA)):
        with pytest.raises(po.ModelError, match="It reads 'settings'"):
            use()
    settings.limit = 10.0
    assert_is_the_straight_line(post)


def of_one_global(m, x, y):
    m.b = po.Normal(0, 10)
    m.observe(y, po.Normal(m.b * x**POWER, 0.1))


def test_a_pickle_carries_plain_values_and_refuses_a_changed_helper(monkeypatch):
    plain, with_helper = (
        pickle.dumps(po.fit(f, DATA, seed=1)) for f in (of_one_global, of_a_global)
    )
    monkeypatch.setitem(globals(), "POWER", 3)
    assert_is_the_straight_line(pickle.loads(plain))
    with pytest.raises(po.ModelError, match="no longer gives"):
        pickle.loads(with_helper).predict({"x": [1.0]})


def test_a_distribution_class_that_has_changed_is_refused():
    shift = 0

    class Shifted(po.Distribution):
        support = po.REAL
        domains: ClassVar = {"loc": po.REAL}

        def log_density(self, x):
            return po.Normal(self.loc + shift, 0.1).log_density(x)

    def model(m, x, y):
        m.b = po.Normal(0, 10)
        m.observe(y, Shifted(m.b * x))

    post = po.fit(model, DATA, seed=1)
    shift = 3
    for use in (post.predict, partial(post.predict, {"x": [1]}), partial(post.update, DATA)):
        with pytest.raises(po.ModelError, match="'y' is no longer the one that was fitted"):
            use()
    shift = 0
    assert_allclose(post.update(DATA)["b"].mean, X @ DATA["y"] / (X @ X), atol=1e-3)
