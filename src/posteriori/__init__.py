"""Fast, checked Bayesian inference from a formula or a plain function."""

from importlib import import_module
from typing import TYPE_CHECKING

from posteriori import distributions
from posteriori.distributions import *  # noqa: F403
from posteriori.errors import DataError, ModelError, UnreliableError, UnreliableWarning
from posteriori.graph import scan, solve_triangular
from posteriori.graph.special import expit, logit, logsumexp, softmax
from posteriori.version import __version__ as __version__

if TYPE_CHECKING:
    from posteriori import calibration as calibration
    from posteriori import conjugate as conjugate
    from posteriori import data as data
    from posteriori import diagnostics as diagnostics
    from posteriori import estimators as estimators
    from posteriori import inverse as inverse
    from posteriori import kernels as kernels
    from posteriori import neural as neural
    from posteriori.conjugate import Hypotheses
    from posteriori.distributions.markov import MarkovChain
    from posteriori.distributions.series import AR, LocalTrend, RandomWalk, Seasonal
    from posteriori.model.log_density import LogDensity
    from posteriori.model.ode import ode
    from posteriori.model.shrinkage import R2D2, Horseshoe
    from posteriori.posterior.assessment import compare, sbc
    from posteriori.posterior.fitting import fit, load, prior
    from posteriori.posterior.marginals.marginal import Marginal
    from posteriori.posterior.posterior import Posterior


# Imported on first use, to keep `import posteriori` quick.
_HOMES = {
    "Hypotheses": "conjugate",
    "Marginal": "posterior.marginals.marginal",
    "Posterior": "posterior.posterior",
    "fit": "posterior.fitting",
    "compare": "posterior.assessment",
    "sbc": "posterior.assessment",
    "LogDensity": "model.log_density",
    "Horseshoe": "model.shrinkage",
    "R2D2": "model.shrinkage",
    "ode": "model.ode",
    "load": "posterior.fitting",
    "prior": "posterior.fitting",
    "MarkovChain": "distributions.markov",
    "AR": "distributions.series",
    "LocalTrend": "distributions.series",
    "RandomWalk": "distributions.series",
    "Seasonal": "distributions.series",
}
_SUBPACKAGES = (
    "calibration",
    "conjugate",
    "data",
    "diagnostics",
    "estimators",
    "inverse",
    "kernels",
    "neural",
)

__all__ = [
    "AR",
    "R2D2",
    "DataError",
    "Horseshoe",
    "Hypotheses",
    "LocalTrend",
    "LogDensity",
    "Marginal",
    "MarkovChain",
    "ModelError",
    "Posterior",
    "RandomWalk",
    "Seasonal",
    "UnreliableError",
    "UnreliableWarning",
    "compare",
    "expit",
    "fit",
    "load",
    "logit",
    "logsumexp",
    "ode",
    "prior",
    "sbc",
    "scan",
    "softmax",
    "solve_triangular",
]
__all__ += distributions.__all__


# Hidden from type checkers, which would take it to mean that every name exists.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBPACKAGES:
            return import_module(f"posteriori.{name}")
        if name in _HOMES:
            return getattr(import_module(f"posteriori.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'posteriori' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
