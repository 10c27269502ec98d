"""Bayesian estimators with scikit-learn's interface."""

try:
    import sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "posteriori.estimators needs scikit-learn: pip install 'posteriori[sklearn]'.",
        name="sklearn",
    ) from error

from posteriori.estimators.gaussian_process.estimator import GaussianProcessRegressor
from posteriori.estimators.linear.regression import BayesianLinearRegression
from posteriori.estimators.naive_bayes.estimator import NaiveBayes
from posteriori.estimators.naive_bayes.generative import GenerativeClassifier

__all__ = [
    "BayesianLinearRegression",
    "GaussianProcessRegressor",
    "GenerativeClassifier",
    "NaiveBayes",
]
