"""Held-out log loss beside scikit-learn's, row by row, with the paired standard error."""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets, gaussian_process, linear_model, naive_bayes
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.gaussian_process import kernels as theirs
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, scale

import posteriori as po
from posteriori.estimators import (
    BayesianLinearRegression,
    GaussianProcessRegressor,
    GenerativeClassifier,
    NaiveBayes,
)
from posteriori.kernels import RBF, Matern, Periodic

FOLDS = KFold(5, shuffle=True, random_state=0)


def class_losses(model, x, y):
    probabilities = cross_val_predict(model, x, y, cv=FOLDS, method="predict_proba")
    chosen = probabilities[np.arange(len(y)), np.unique(y, return_inverse=True)[1]]
    return -np.log(np.maximum(chosen, np.finfo(float).eps))  # clipped as in sklearn's log_loss


def number_losses(model, x, y):
    losses = np.empty(len(y))
    for train, test in FOLDS.split(x):
        with warnings.catch_warnings(action="ignore"):  # the peer's bounds
            model.fit(x[train], y[train])
        if hasattr(model, "predictive"):
            losses[test] = -model.predictive(x[test]).log_density(y[test])
        else:
            losses[test] = -po.Normal(*model.predict(x[test], return_std=True)).log_density(y[test])
    return losses


def their_process(kernel):
    kernel = kernel + theirs.WhiteKernel(0.1)
    return gaussian_process.GaussianProcessRegressor(kernel, normalize_y=True)


def bundled():
    """Titles, the loss, the data, our model and its counterpart."""
    for name in ("iris", "wine", "breast_cancer", "digits"):
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        yield f"{name}, naive Bayes", class_losses, x, y, NaiveBayes(), naive_bayes.GaussianNB()
        # Without shrinkage the peer refuses the last two, whose covariances are nearly singular.
        peer = QuadraticDiscriminantAnalysis(reg_param=0.1 * (x.shape[1] > 20))
        yield f"{name}, full covariance", class_losses, scale(x), y, GenerativeClassifier(), peer
    x, y = datasets.load_diabetes(return_X_y=True)
    yield from regressions("diabetes", x, y)
    x, y = datasets.load_linnerud(return_X_y=True)
    yield from regressions("linnerud", x, y[:, 1])


def regressions(name, x, y):
    models = BayesianLinearRegression(), linear_model.BayesianRidge()
    yield f"{name}, regression", number_losses, x, y, *models
    models = GaussianProcessRegressor(), their_process(1.0 * theirs.RBF())
    yield f"{name}, Gaussian process", number_losses, scale(x), y, *models


def tables(folder):
    penguins = pd.read_csv(folder / "penguins.csv")
    labels, x = ["island", "sex"], penguins.drop(columns="species")
    prepare = make_column_transformer((OneHotEncoder(), labels), remainder=SimpleImputer())
    peer = make_pipeline(prepare, naive_bayes.GaussianNB())
    yield "penguins, naive Bayes", class_losses, x, penguins.species, NaiveBayes(), peer
    sizes = penguins.iloc[:, 2:6].dropna().to_numpy()
    yield from regressions("penguins", sizes[:, :3], sizes[:, 3])
    foods = pd.read_csv(folder / "fine_foods.csv")
    x, y = CountVectorizer().fit_transform(foods.review), foods.score
    yield "fine foods, naive Bayes", class_losses, x, y, NaiveBayes(), naive_bayes.MultinomialNB()
    co2 = pd.read_csv(folder / "mauna_loa_co2.csv").dropna()
    x, y = co2.index.to_numpy()[:, None] / 12, co2.co2_ppm.to_numpy()
    ours = GaussianProcessRegressor(RBF() + Periodic(1) + Matern())
    yearly = theirs.ExpSineSquared(periodicity_bounds="fixed")
    peer = their_process(1.0 * theirs.RBF(10) + 0.1 * yearly + 0.01 * theirs.Matern())
    yield "Mauna Loa, Gaussian process", number_losses, x, y, ours, peer


def compare(losses, x, y, ours, peer):
    """Both mean losses, and the standard error of their difference."""
    own, other = losses(ours, x, y), losses(peer, x, y)
    return own.mean(), other.mean(), (own - other).std(ddof=1) / len(y) ** 0.5


def report():
    folder = os.environ.get("REFERENCE")
    for title, *contest in [*bundled(), *(tables(Path(folder) / "tables") if folder else ())]:
        ours, peer, error = compare(*contest)
        print(f"{title:34}{ours:8.4f}, peer {peer:8.4f}, standard error {error:.4f}", flush=True)
