"""Which way of elimination a regression gets. The ways' own tests check their integrals."""

import numpy as np
import pytest

import posteriori as po
from posteriori.reductions.analysis.linear import linear_gaussian
from posteriori.reductions.gaussian.crossed import has_several_large_factors
from posteriori.reductions.gaussian.elimination import Way, eliminate
from tests.reductions.hierarchies import build

ROWS = 600
rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS, 30))
CLASSES, RATERS = np.arange(ROWS) % 100, rng.permutation(ROWS) % 90
SINES = np.sin(np.outer(rng.uniform(9, 11, ROWS), np.arange(1, 61) / 8))
Y = rng.normal(size=ROWS)

# Each term's design, and its sds in terms of the one unknown scale
TERMS = {
    "known": (X, lambda scale: 1.0),
    "one sd": (X, lambda scale: scale),
    "own sds": (X, lambda scale: scale * np.linspace(1, 2, 30)),
    "sines": (SINES, lambda scale: scale * np.linspace(1, 2, 60)),
}
FACTORS = {"classes": CLASSES, "schools": CLASSES % 20, "raters": RATERS, "few": CLASSES % 4}


def regression(names):
    def model(m, y):
        m.scale, m.sigma = po.HalfNormal(1), po.HalfNormal(1)
        mean = 0.0
        for k, name in enumerate(names):
            if name in TERMS:
                design, sds = TERMS[name]
                setattr(m, f"b{k}", po.Normal(0, sds(m.scale)).per(design.shape[1]))
                mean = mean + design @ getattr(m, f"b{k}")
            else:
                setattr(m, f"b{k}", po.Normal(0, m.scale).per(int(FACTORS[name].max()) + 1))
                mean = mean + getattr(m, f"b{k}")[FACTORS[name]]
        m.observe(y, po.Normal(mean, m.sigma))

    return build(model, {"y": Y})


@pytest.mark.parametrize(
    ("names", "way"),
    [
        (["known"], Way.DENSE),
        (["own sds"], Way.DENSE),
        (["one sd"], Way.RIDGE),
        (["sines"], Way.LOW_RANK),
        (["sines", "classes"], Way.LOW_RANK),
        (["known", "classes"], Way.BY_GROUP),
        (["raters", "few"], Way.BY_GROUP),
        (["schools", "classes"], Way.BY_GROUP),
        (["classes", "raters"], None),
    ],
    ids=str,
)
def test_each_kind_of_regression_gets_its_way(names, way):
    model = regression(names)
    elimination = eliminate(linear_gaussian(model))
    assert (elimination and elimination.way) is way
    assert has_several_large_factors(model) == (way is None)


def test_a_few_groups_join_the_low_rank_effects():
    few, many = (eliminate(linear_gaussian(regression(["sines", x]))) for x in ("few", "classes"))
    assert few.way is Way.LOW_RANK and few.system.groups is None
    assert many.system.groups is not None
