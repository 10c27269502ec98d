"""Fast, checked Bayesian inference from a formula or a plain function."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from posteriori import distributions
from posteriori.distributions import *  # noqa: F403
from posteriori.errors import DataError, ModelError, UnreliableError, UnreliableWarning
from posteriori.graph import scan, solve_triangular
from posteriori.graph.special import expit, logit, logsumexp, softmax

if TYPE_CHECKING:
    from posteriori.conjugate import Hypotheses
    from posteriori.distributions.markov import MarkovChain
    from posteriori.distributions.series import AR, LocalTrend, RandomWalk, Seasonal
    from posteriori.inference.black_box import LogDensity
    from posteriori.posterior.assessment import compare, sbc
    from posteriori.posterior.fitting import fit, load, prior
    from posteriori.posterior.marginals.marginal import Marginal
    from posteriori.posterior.posterior import Posterior

__version__ = "0.1.0"

# Imported on first use, to keep `import posteriori` quick.
_HOMES = {
    "Hypotheses": "conjugate",
    "Marginal": "posterior.marginals.marginal",
    "Posterior": "posterior.posterior",
    "fit": "posterior.fitting",
    **dict.fromkeys(("compare", "sbc"), "posterior.assessment"),
    "LogDensity": "inference.black_box",
    "load": "posterior.fitting",
    "prior": "posterior.fitting",
    "MarkovChain": "distributions.markov",
    **dict.fromkeys(("AR", "LocalTrend", "RandomWalk", "Seasonal"), "distributions.series"),
}
_SUBPACKAGES = (
    "calibration",
    "conjugate",
    "diagnostics",
    "estimators",
    "inverse",
    "kernels",
    "neural",
)

__all__ = [
    "AR",
    "DataError",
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
    "prior",
    "sbc",
    "scan",
    "softmax",
    "solve_triangular",
]
__all__ += distributions.__all__


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return import_module(f"posteriori.{name}")
    if name in _HOMES:
        return getattr(import_module(f"posteriori.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'posteriori' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
