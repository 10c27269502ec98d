"""Files that the first release saved still open, and give the figures that it gave.

The data are simulated. To add a case, run this module with that release imported.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import posteriori as po
from posteriori.diagnostics import mcse_sd

FOLDER = Path(__file__).parents[2] / "storage" / "released"


def rows(start, stop, labels=("001", "1", "Åre", "b", "c")):
    rng, count = np.random.default_rng(start), stop - start
    g, x = rng.integers(len(labels), size=count), rng.normal(size=count)
    found = {
        "day": np.datetime64("2024-01-01") + np.arange(start, stop),
        "g": np.array(labels, object)[g],
        "f": np.resize(["a", "b", "c"], count),
        "x": x,
        "y": 1 + 0.5 * x + 0.5 * g + rng.normal(size=count),
        "k": rng.poisson(np.exp(1 + 0.3 * x + 0.2 * g)),
    }
    found |= {"pi": rng.normal(size=count), "year": 2000 + np.arange(start, stop) % 9}
    found |= {
        "v": np.resize(["1", "1.0", "b"], count),
        "percent": 100 * rng.integers(2, size=count),
    }
    return found


def counts(m, g, x, k):
    m.a, m.b, m.tau = po.Normal(0, 2), po.Normal(0, 1), po.HalfNormal(1)
    m.u = po.Normal(m.a, m.tau).per(g)
    m.ratio = np.exp(m.b)
    m.observe(k, po.Poisson(np.exp(m.u[g] + m.b * (x - x.mean()))))


def walk(m, day, y):
    m.sd, m.noise = po.HalfNormal(0.3), po.HalfNormal(2)
    m.level = po.RandomWalk(m.sd, start=po.Normal(0, 9)).over(day)
    m.observe(y, po.Normal(m.level[day], m.noise))


FIXED = {"priors": {"sigma": 1}}
CASES = {
    "exact": ("y ~ scale(x) + f", 40, FIXED),
    "regression": ("y ~ x * f", 40, {}),
    "hierarchy": ("y ~ x + f + (1 | g)", 60, {}),
    "classes": ("f ~ x", 60, {"family": "categorical"}),
    "counts": (counts, 60, {}),
    "series": (walk, 14, {}),
    # Each term of these is now read otherwise, or refused.
    "terms": ("y ~ (x - 1) + (k - 1) * `pi` + ifelse(log(x) > 0, pi, 0) + I(v == '1')", 20, FIXED),
    "sum": ("y ~ x + k > 4", 20, FIXED),
    "ratio": ("percent/100 ~ 1", 20, {"family": "binomial", "weights": "k"}),
    "years": ("y ~ year + (year | f)", 30, FIXED),
    "curves": ("y ~ s(x, k=4) + gp(year)", 20, {"priors": {"sigma": 1, "sd": 1, "length": 3}}),
}


def answers(post, count):
    new, more = rows(count, count + 4, ("1", "b")), rows(count, count + 6, ("001", "later"))
    found = {"summary": post, "update": post.update(more)}
    found |= {"predict": post.predict(new), "expected": post.predict(new, noise=False)}
    return {key: figures_of(answer) for key, answer in found.items()}


def figures_of(answer):
    """Means and sds. `sd_error` is large where the tails are heavy, as with three groups."""
    marginals = [answer[name] for name in answer] if isinstance(answer, po.Posterior) else [answer]
    errors = [np.ravel(mcse_sd(marginal.draws)) for marginal in marginals]
    return answer.summary()[["mean", "sd"]].assign(sd_error=np.nan_to_num(np.concatenate(errors)))


def opened(name):
    model, count, _ = CASES[name]
    post = po.load(FOLDER / f"{name}.posteriori", model=model if callable(model) else None)
    return answers(post, count)


@pytest.mark.parametrize("name", CASES)
def test_a_released_file_gives_its_recorded_figures(name):
    recorded = json.loads((FOLDER / "figures.json").read_text())[name]
    for key, found in opened(name).items():
        sd_error = found.pop("sd_error")
        mean, sd = np.transpose(recorded[key]["data"])
        if key in ("summary", "update"):
            assert list(found.index) == recorded[key]["index"]
        is_discrete = name in ("classes", "counts", "ratio")
        is_redrawn = key == "update" or (key == "predict" and is_discrete)
        if name in ("exact", "terms", "sum", "curves") or not is_redrawn:
            assert_allclose(found, recorded[key]["data"], rtol=1e-9, atol=1e-12)
        else:  # these are drawn anew: two runs of 200 effective draws differ by 0.1 sd
            assert (np.abs(found["mean"] - mean) <= 0.45 * sd).all()
            assert (np.abs(found["sd"] - sd) <= np.maximum(0.35 * sd, 3 * sd_error)).all()


@pytest.mark.parametrize("name", ["terms", "sum", "ratio", "years"])
def test_a_released_formula_keeps_its_meaning_when_updated_and_saved_again(name, tmp_path):
    post = po.load(FOLDER / f"{name}.posteriori").update(new := rows(50, 56))
    post.save(tmp_path / "again.fit")
    again = po.load(tmp_path / "again.fit")
    assert_allclose(*(each.predict(new, noise=False).mean for each in (post, again)))


if __name__ == "__main__":
    figures = json.loads((FOLDER / "figures.json").read_text())
    for name in sorted(CASES.keys() - figures.keys()):
        model, count, options = CASES[name]
        post = po.fit(model, rows(0, count), seed=1, chains=2, draws=100, **options)
        post.save(FOLDER / f"{name}.posteriori")
        figures[name] = {key: x[["mean", "sd"]].to_dict("split") for key, x in opened(name).items()}
    (FOLDER / "figures.json").write_text(json.dumps(figures) + "\n")
