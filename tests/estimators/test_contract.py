"""What every estimator owes to scikit-learn's tools."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import is_classifier
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import posteriori as po
from benchmarks.estimators import quality
from posteriori import estimators
from posteriori.kernels import RBF, Matern

GRIDS = {
    "BayesianLinearRegression": {"prior_precision": [None, 1e9]},
    "GaussianProcessRegressor": {"kernel": [Matern(), RBF(1e-3)]},
    "GenerativeClassifier": {"priors": [None, [1, 0, 0]]},
    "NaiveBayes": {"priors": [None, [1, 0, 0]]},
}
# The peer's loss and the paired standard error, from `quality.compare` with scikit-learn 1.9, for
# the contests in which its fits take seconds.
SLOW_PEERS = {
    "diabetes, Gaussian process": (5.4084040, 7.6e-7),
    "Mauna Loa, Gaussian process": (0.1715228, 7.7e-5),
}


def assert_no_worse(title, losses, x, y, ours, peer):
    if title in SLOW_PEERS:
        own, (other, error) = losses(ours, x, y).mean(), SLOW_PEERS[title]
    else:
        own, other, error = quality.compare(losses, x, y, ours, peer)
    assert own < other + 2 * error + 1e-4, title


@parametrize_with_checks([getattr(estimators, name)() for name in estimators.__all__])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", estimators.__all__)
def test_grid_search_over_a_pipeline_finds_the_sensible_setting(name):
    x, y = load_iris(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    model = getattr(estimators, name)()
    ((setting, values),) = GRIDS[name].items()
    grid = {f"{name.lower()}__{setting}": values[::-1]}
    search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=3)
    search.fit(x[order], y[order] if is_classifier(model) else y[order] * 1.0)
    assert search.best_index_ == 1
    assert search.best_score_ > 0.9


@pytest.mark.parametrize("name", estimators.__all__)
def test_rows_are_copied_and_survive_pickling_while_they_wait(name):
    x, y = load_iris(return_X_y=True)
    reused, fresh = (getattr(estimators, name)().fit(x[::2], y[::2]) for _ in range(2))
    row = np.empty((1, 4))
    for k in range(1, 150, 10):
        row[0] = x[k]
        reused.partial_fit(row, y[k : k + 1])
    row[:] = 0
    fresh.partial_fit(x[1::10], y[1::10])
    verb = "predict_proba" if is_classifier(fresh) else "predict"
    loaded = pickle.loads(pickle.dumps(reused))
    assert_allclose(getattr(loaded, verb)(x), getattr(fresh, verb)(x), atol=1e-7)


@pytest.mark.parametrize("name", estimators.__all__)
def test_a_bad_cell_is_named_and_leaves_the_model_as_it_was(name):
    x, y = load_iris(return_X_y=True, as_frame=True)
    model = getattr(estimators, name)().fit(x, y)
    before, bad = model.predict(x), x.copy()
    bad.iloc[7, 2] = np.inf
    with pytest.raises(po.DataError, match="inf in row 7 of column 'petal length"):
        model.partial_fit(bad, y)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(x.iloc[:, ::-1])
    assert_allclose(model.predict(x), before)


@pytest.mark.parametrize("contest", list(quality.bundled()), ids=lambda contest: contest[0])
def test_held_out_loss_is_no_worse_on_bundled_data(contest):
    assert_no_worse(*contest)


def test_held_out_loss_is_no_worse_on_the_reference_tables(reference):
    for contest in quality.tables(reference / "tables"):
        assert_no_worse(*contest)


def test_a_missing_scikit_learn_is_explained():
    code = "import sys; sys.modules['sklearn'] = None; import posteriori.estimators"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'posteriori[sklearn]'" in result.stderr


@pytest.mark.parametrize("rows", [3, 60])
@pytest.mark.parametrize("name", estimators.__all__)
def test_values_whose_squares_overflow_are_refused_by_their_place(name, rows):
    x, y = np.random.default_rng(0).normal(size=(rows, 2)), np.arange(rows) % 2
    model = getattr(estimators, name)().fit(x, y)
    x[2, 1] = -1e200
    with pytest.raises(po.DataError, match=r"-1e\+200 in row 0 of column 1"):
        model.partial_fit(x[2:3], y[2:3])
    with pytest.raises(po.DataError, match=r"-1e\+200 in row 2 of column 1"):
        model.fit(x, y)


@pytest.mark.parametrize("name", estimators.__all__)
def test_masked_cells_are_missing_and_not_read(name):
    x, y = np.random.default_rng(0).normal(size=(20, 2)), np.arange(20) % 2
    model, gaps = getattr(estimators, name)(), x.copy()
    x[3, 1], gaps[3, 1] = -999, np.nan
    if name == "NaiveBayes":
        found = model.fit(np.ma.masked_less(x, -9), y).predict_proba(gaps)
        assert_allclose(found, model.fit(gaps, y).predict_proba(gaps))
    else:
        with pytest.raises(po.DataError, match="nan in row 3 of column 1"):
            model.fit(np.ma.masked_less(x, -9), y)
    with pytest.raises(po.DataError, match="y is NaN or inf in row 1"):
        model.fit(x, np.ma.masked_equal(y, 1))
