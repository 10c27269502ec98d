"""Approximate posteriors over the weights of a PyTorch network, and their predictions."""

from importlib.util import find_spec

if find_spec("torch") is None:
    raise ImportError("posteriori.neural needs PyTorch: install posteriori's 'neural' extra.")
if find_spec("psutil") is None:
    raise ImportError("posteriori.neural needs psutil: install posteriori's 'neural' extra.")

from posteriori.neural.ensemble import ensemble
from posteriori.neural.laplace import laplace
from posteriori.neural.posterior import NetworkPosterior, load
from posteriori.neural.predictive.likelihoods import MeanAndSd, Uncertainty
from posteriori.neural.sgld import sgld
from posteriori.neural.swag import swag

__all__ = [
    "MeanAndSd",
    "NetworkPosterior",
    "Uncertainty",
    "ensemble",
    "laplace",
    "load",
    "sgld",
    "swag",
]
