"""Files that the first release saved still open, and give the figures that it gave.

The data are simulated. To add a later release's files, run this module with that release imported.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po

FOLDER = Path(__file__).parents[1] / "storage" / "released"


def rows(start, stop, labels=("001", "1", "Åre", "b", "c")):
    rng, count = np.random.default_rng(start), stop - start
    g, x = rng.integers(len(labels), size=count), rng.normal(size=count)
    return {
        "day": np.datetime64("2024-01-01") + np.arange(start, stop),
        "g": np.array(labels, object)[g],
        "f": np.resize(["a", "b", "c"], count),
        "x": x,
        "y": 1 + 0.5 * x + 0.5 * g + rng.normal(size=count),
        "k": rng.poisson(np.exp(1 + 0.3 * x + 0.2 * g)),
    }


def counts(m, g, x, k):
    m.a, m.b, m.tau = po.Normal(0, 2), po.Normal(0, 1), po.HalfNormal(1)
    m.u = po.Normal(m.a, m.tau).per(g)
    m.ratio = np.exp(m.b)
    m.observe(k, po.Poisson(np.exp(m.u[g] + m.b * (x - x.mean()))))


def walk(m, day, y):
    m.sd, m.noise = po.HalfNormal(0.3), po.HalfNormal(2)
    m.level = po.RandomWalk(m.sd, start=po.Normal(0, 9)).over(day)
    m.observe(y, po.Normal(m.level[day], m.noise))


CASES = {
    "exact": ("y ~ scale(x) + f", 40, {"priors": {"sigma": 1}}),
    "regression": ("y ~ x * f", 40, {}),
    "hierarchy": ("y ~ x + f + (1 | g)", 60, {}),
    "classes": ("f ~ x", 60, {"family": "categorical"}),
    "counts": (counts, 60, {}),
    "series": (walk, 14, {}),
}


def answers(post, count):
    new, more = rows(count, count + 4, ("1", "b")), rows(count, count + 6, ("001", "later"))
    found = {"summary": post, "update": post.update(more)}
    found |= {"predict": post.predict(new), "expected": post.predict(new, noise=False)}
    return {key: each.summary()[["mean", "sd"]] for key, each in found.items()}


def opened(name):
    model, count, _ = CASES[name]
    post = po.load(FOLDER / f"{name}.posteriori", model=model if callable(model) else None)
    return answers(post, count)


@pytest.mark.parametrize("name", CASES)
def test_a_released_file_gives_its_recorded_figures(name):
    recorded = json.loads((FOLDER / "figures.json").read_text())[name]
    for key, found in opened(name).items():
        mean, sd = np.transpose(recorded[key]["data"])
        if key in ("summary", "update"):
            assert list(found.index) == recorded[key]["index"]
        is_redrawn = key == "update" or (key == "predict" and name in ("classes", "counts"))
        if name == "exact" or not is_redrawn:
            assert_allclose(found, recorded[key]["data"], rtol=1e-9, atol=1e-12)
        else:  # these are drawn anew: two runs of 200 effective draws differ by 0.1 sd
            assert_allclose((found["mean"] - mean) / sd, 0, atol=0.45)
            assert_allclose(found["sd"], sd, rtol=0.35)


if __name__ == "__main__":
    figures = {}
    for name, (model, count, options) in CASES.items():
        post = po.fit(model, rows(0, count), seed=1, chains=2, draws=100, **options)
        post.save(FOLDER / f"{name}.posteriori")
        figures[name] = {key: each.to_dict("split") for key, each in opened(name).items()}
    (FOLDER / "figures.json").write_text(json.dumps(figures) + "\n")
