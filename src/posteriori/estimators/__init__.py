"""Bayesian estimators with scikit-learn's interface."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "posteriori.estimators needs scikit-learn: pip install 'posteriori[sklearn]'.",
        name="sklearn",
    ) from error

from posteriori.estimators.gaussian_process import GaussianProcessRegressor
from posteriori.estimators.generative import GenerativeClassifier
from posteriori.estimators.naive_bayes import NaiveBayes
from posteriori.estimators.regression import BayesianLinearRegression

__all__ = [
    "BayesianLinearRegression",
    "GaussianProcessRegressor",
    "GenerativeClassifier",
    "NaiveBayes",
]
