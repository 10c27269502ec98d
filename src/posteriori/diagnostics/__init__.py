"""How far draws can be trusted, on plain arrays shaped (chain, draw, ...)."""

from posteriori.diagnostics.chains import stuck_chains
from posteriori.diagnostics.convergence import Diagnosis, diagnose
from posteriori.diagnostics.intervals import hdi
from posteriori.diagnostics.mcse import ess_mean, mcse_mean, mcse_quantile, mcse_sd
from posteriori.diagnostics.pareto import pareto_smooth

__all__ = [
    "Diagnosis",
    "diagnose",
    "ess_mean",
    "hdi",
    "mcse_mean",
    "mcse_quantile",
    "mcse_sd",
    "pareto_smooth",
    "stuck_chains",
]
