"""The operations in posteriori. Each starts from a posterior that has worked out nothing yet."""

from dataclasses import replace
from functools import partial

import numpy as np

import posteriori as po

from .cases import FITS, tables


def operations(fit, rows, folder):
    (formula, family), (fitted, more, new) = FITS[fit], tables(fit, rows)
    post = po.fit(formula, fitted, family=family, seed=1)
    np.savez(folder / f"{fit}-{rows}.npz", **{name: post[name].draws for name in post})
    post.save(path := folder / "fit.posteriori")

    def update():
        after = _afresh(post).update(more)
        return {name: after[name].draws for name in after}, after.solution.effective

    def load():
        loaded = po.load(path)
        return [loaded[name].draws for name in loaded]

    def means(groups):
        return _figures(_afresh(post).means(groups=groups))

    def effect(groups):
        return _figures(_afresh(post).effect("x1", [0, 1], groups=groups))

    # Bambi keeps each row's own group. Our default, their population, is more work under a link.
    kinds = {"": "known"} | ({"population": None} if family != "gaussian" else {})
    return {
        "predict": {"": lambda: _afresh(post).predict(new).summary()},
        "update": {"": update},
        "summary": {"": lambda: _afresh(post).summary()},
        "loo": {"": lambda: _afresh(post).loo().elpd},
        "report": {"": lambda: _afresh(post).report(folder / "report.html")},
        "save": {"": lambda: _afresh(post).save(path)},
        "load": {"": load},
        "means": {name: partial(means, groups) for name, groups in kinds.items()},
        "effect": {name: partial(effect, groups) for name, groups in kinds.items()},
    }


def _afresh(post: po.Posterior) -> po.Posterior:
    """The same posterior, without the marginals that an earlier repeat has computed."""
    return po.Posterior(replace(post.fit))


def _figures(answer: po.Marginal) -> float:
    """The mean, once the interval has been worked out too."""
    answer.interval()
    return answer.mean
