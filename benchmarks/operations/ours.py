"""The operations in posteriori. Each starts from a posterior that has worked out nothing yet."""

from dataclasses import replace

import numpy as np

import posteriori as po

from .cases import FITS, tables


def operations(fit, rows, folder):
    (formula, family), (fitted, more, new) = FITS[fit], tables(fit, rows)
    post = po.fit(formula, fitted, family=family, seed=1)
    np.savez(folder / f"{fit}-{rows}.npz", **{name: post[name].draws for name in post})
    post.save(path := folder / "fit.posteriori")

    def update():
        after = replace(post).update(more)
        return {name: after[name].draws for name in after}, after.solution.effective

    def load():
        loaded = po.load(path)
        return [loaded[name].draws for name in loaded]

    return {
        "predict": {"": lambda: replace(post).predict(new).summary()},
        "update": {"": update},
        "summary": {"": lambda: replace(post).summary()},
        "loo": {"": lambda: replace(post).loo().elpd},
        "report": {"": lambda: replace(post).report(folder / "report.html")},
        "save": {"": lambda: replace(post).save(path)},
        "load": {"": load},
    }
