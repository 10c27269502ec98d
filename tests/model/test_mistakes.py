"""Habits from other libraries get an error with a remedy, and never a wrong answer."""

import numpy as np
import pytest
from scipy import stats

import posteriori as po

DATA = {"g": [0, 1, 1], "x": [1.0, 2.0, 3.0], "y": [1.0, 2.0, 4.0]}


def assigned_data(m, y):
    m.mu = po.Normal(0, 1)
    m.y = po.Normal(m.mu, 1)


def local_in_arithmetic(m, x, y):
    slope = po.Normal(0, 1)
    m.observe(y, po.Normal(slope * x, 1))


def local_in_a_function(m, y):
    rate = po.Normal(0, 1)
    m.observe(y, po.Poisson(np.exp(rate)))


def local_per_group(m, g, y):
    level = po.Normal(0, 1).per(g)
    m.observe(y, po.Normal(level[g], 1))


def named(m):
    m.mu = po.Normal("mu", 0, 1)


def observed_keyword(m, y):
    m.fit = po.Gamma(2, rate=1, observed=y)


def from_scipy(m):
    m.mu = stats.norm(0, 1)


def whole_table(m, data):
    m.mu = po.Normal(data.x, 1)


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (assigned_data, "m.observe(y, distribution)"),
        (local_in_arithmetic, "`m.slope = ...`"),
        (local_in_a_function, "`m.rate = ...`"),
        (local_per_group, "`m.level = ...`"),
        (named, "Normal(mean, sd)"),
        (observed_keyword, "Gamma(shape, rate=, scale=)"),
        (from_scipy, "SciPy's"),
        (whole_table, "names one column"),
    ],
)
def test_a_mistake_names_its_remedy(function, remedy):
    with pytest.raises((po.ModelError, po.DataError)) as caught:
        po.fit(function, DATA)
    assert remedy in str(caught.value)


def test_an_unknown_may_share_the_name_of_data_that_are_used():
    def model(m, g, x, y):
        m.g, m.x = po.Normal(0, 1).per(g), po.Normal(0, 1)
        m.observe(y, po.Normal(m.g[g] + (lambda: m.x * x)(), 1))

    design = np.array([[1, 0, 1], [0, 1, 2], [0, 1, 3]])
    exact = np.linalg.solve(design.T @ design + np.eye(3), design.T @ DATA["y"])
    assert po.fit(model, DATA)["x"].mean == pytest.approx(exact[2])


def test_other_errors_stay_as_they_are():
    def model(m):
        prior = po.Normal(0, 1)
        m.mu = prior
        len(3)

    with pytest.raises(TypeError, match="len"):
        po.fit(model)


def test_numbers_with_a_stray_word_are_groups_or_an_error(tmp_path):
    def grouped(m, grade, y):
        m.a = po.Flat().per(grade)
        m.observe(y, po.Normal(m.a[grade], 1))

    def compared(m, grade, y):
        m.a = po.Normal(0, 1)
        m.observe(y, po.Normal(m.a * (grade == 9), 1))

    def multiplied(m, grade, y):
        m.a = po.Normal(0, 1)
        m.observe(y, po.Normal(m.a * grade, 1))

    path = tmp_path / "pupils.csv"
    path.write_text("grade,y\n" + "9,1\n10,2\n" * 50 + "other,7\n")
    post = po.fit(grouped, path)
    assert post.predict({"grade": [9, "other"]}).mean == pytest.approx([1, 7])
    for function in (compared, multiplied):
        with pytest.raises(po.DataError, match="'other' in row 100"):
            po.fit(function, path)


def test_an_endless_python_loop_is_refused_with_the_remedy():
    def model(m, y):
        m.rate = po.Normal(0, 1)
        level = m.rate
        while True:
            level = level + m.rate

    with pytest.raises(po.ModelError, match=r"500,000 separate operations.*po\.scan"):
        po.fit(model, {"y": [1.0]})
