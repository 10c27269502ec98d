"""Files of format 2 open with the statistics that their release gave.

The data are simulated. Running this module with that release imported writes the files. They are
small, so the size from which it chose format 2 is set to zero.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori import storage

FOLDER = Path(__file__).parents[2] / "storage" / "format-2"


def rows(count, seed):
    rng = np.random.default_rng(seed)
    return {
        "g": np.resize(["a", "b", "c"], count),
        "day": np.datetime64("2024-01-01") + rng.integers(99, size=count),
        "y": rng.normal(size=count),
        "t": rng.exponential(size=count),
        "k": rng.integers(3, size=count),
        "v": rng.normal(size=(count, 2)),
    }


def every_block(m, g, y, t, k, v):
    m.p = po.Beta(2, 2).per(g)
    m.observe(k, po.Binomial(2, m.p[g]))
    m.rate = po.Gamma(2, rate=1)
    m.observe(k + 1, po.Poisson(m.rate))
    m.wait = po.InverseGamma(3, scale=1)
    m.observe(t, po.Exponential(scale=m.wait))
    m.shares = po.Dirichlet([1, 1, 1])
    m.observe(2 - k, po.Categorical(m.shares))
    m.which = po.Bernoulli(0.5)
    m.observe(2 * y, po.Normal(0.1 * m.which, 2))
    m.mean = po.Normal(0, 5).per(g)
    m.observe(y, po.Normal(m.mean[g], 1))
    m.cov = po.InverseWishart(6, scale=np.eye(2))
    m.centre = po.MultivariateNormal(np.zeros(2), cov=m.cov)
    m.observe(v, po.MultivariateNormal(m.centre, cov=m.cov))


CASES = {
    "blocks": (every_block, {}, None),
    "no-rows": ("y ~ days(day) + (1 | g)", {"priors": {"sigma": 1, "sd": 2}}, False),
    "draws": ("k ~ scale(y) + (1 | g)", {"family": "poisson"}, None),
}


def statistics(path, model):
    post = po.load(path, model=model)
    results = {"summary": post}
    if isinstance(model, str):
        results["expected"] = post.predict(rows(3, 1), noise=False)
    if post.method == "exact":
        results["update"] = post.update(rows(6, 2))
    tables = {key: result.summary()[["mean", "sd"]] for key, result in results.items()}
    # Only a covariance matrix has no exact summary, and an update draws it anew.
    return {
        key: table[~table.index.astype(str).str.startswith("cov")].to_numpy().tolist()
        for key, table in tables.items()
    }


@pytest.mark.parametrize("name", CASES)
def test_a_file_of_format_2_gives_its_statistics_also_when_saved_again(name, tmp_path):
    path, model = FOLDER / f"{name}.posteriori", CASES[name][0]
    recorded = json.loads((FOLDER / "statistics.json").read_text())[name]
    po.load(path).save(again := tmp_path / "again")
    assert (storage.load(path).version, storage.load(again).version) == (2, 3)
    for found in (statistics(path, model), statistics(again, model)):
        for key, expected in recorded.items():
            assert_allclose(found[key], expected, rtol=1e-9, atol=1e-12)


if __name__ == "__main__":
    storage._MOST_IN_FORMAT_1 = 0
    found = {}
    for name, (model, options, keep) in CASES.items():
        post = po.fit(model, rows(24, 0), seed=1, chains=2, draws=100, **options)
        post.save(FOLDER / f"{name}.posteriori", rows=keep)
        found[name] = statistics(FOLDER / f"{name}.posteriori", model)
    (FOLDER / "statistics.json").write_text(json.dumps(found) + "\n")
