"""Sensitivity to the prior: how the posterior moves as prior or likelihood is raised to a power.

Kallioinen, Paananen, Bürkner and Vehtari (2024), Statistics and Computing 34(57). Their finite
difference is replaced by its limit at the power 1, which needs no importance weights.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from posteriori.errors import ModelError, listed, suggest
from posteriori.graph import evaluate_draws, symbols_in
from posteriori.inference.checks.priors.conflicts import scaled_by_unknowns
from posteriori.inference.fit import Fit
from posteriori.inference.solution import by_symbol
from posteriori.model import Model, Unknown
from posteriori.model.coordinates import add_up
from posteriori.posterior.criticism.findings import Findings
from posteriori.posterior.criticism.pointwise import count_of
from posteriori.posterior.prediction.parameters import parameter

# The cumulative Jensen-Shannon distance, per doubling of a power, that counts as sensitive
_SENSITIVE = 0.05
# Parameters × draws that are sorted at once (2 MB)
_BLOCK_NUMBERS = 1 << 18
_CONFLICT = "prior and data disagree"
_WEAK = "the prior decides"
_ADVICE = {
    _CONFLICT: "Prior and data pull different ways on {}. Check the priors' units, or widen them.",
    _WEAK: "The data say little about {}, so the prior decides. Make sure that you believe it.",
}


def sensitivity(fit: Fit, priors: Sequence[str] | str | None = None) -> Findings:
    """How much each parameter depends on the prior, and how much on the data, without a new fit.

    `prior` and `likelihood` count from 0.05. `shift` is the mean's move, in posterior sds, per
    doubling of the prior's weight. `priors` names the unknowns whose priors are varied; by default
    all at the top of the hierarchy.
    """
    fit.require_outcomes()
    fit.require_rows("sensitivity()")
    model, varied = fit.model, _varied(fit.model, priors)
    values = by_symbol(model, fit.solution.draws())
    data = [*(observation.log_likelihood() for observation in model.observations), *model.factors]
    totals = [add_up([unknown.log_prior() for unknown in varied]), add_up(data)]
    if not symbols_in(totals) <= values.keys():
        raise ModelError("sensitivity() needs a formula or a model function, not a LogDensity.")
    log_densities = np.array(evaluate_draws(totals, values))
    log_densities -= log_densities.mean(1, keepdims=True)

    names, parts, block = [], [], max(1, _BLOCK_NUMBERS // count_of(values))
    for name in fit.model.recorded:
        draws = parameter(fit, name).draws.reshape(count_of(values), -1)
        names += parameter(fit, name).scalar_names()
        parts += [
            _sensitivities(draws[:, k : k + block].T, log_densities)
            for k in range(0, draws.shape[1], block)
        ]
    prior, likelihood, shift = np.concatenate(parts, axis=1)
    verdict = np.where(prior < _SENSITIVE, "", np.where(likelihood < _SENSITIVE, _WEAK, _CONFLICT))
    problems = [
        advice.format(listed(repr(names[k]) for k in found[np.argsort(-prior[found])]))
        for kind, advice in _ADVICE.items()
        if (found := np.flatnonzero(verdict == kind)).size
    ]
    notes = [] if problems else ["No parameter is sensitive to the prior."]
    columns = {"prior": prior, "likelihood": likelihood, "shift": shift, "verdict": verdict}
    title = f"Sensitivity to the prior of {listed(unknown.name for unknown in varied)}"
    return Findings(title, "parameter", names, columns, problems, notes)


def _varied(model: Model, names: Sequence[str] | str | None) -> list[Unknown]:
    known = {unknown.name.lstrip("_"): unknown for unknown in model.unknowns}
    if names is None:
        scaled = scaled_by_unknowns(model)
        found = [x for x in model.unknowns if not symbols_in(x.prior.leaves()) and x not in scaled]
    else:
        names = [names] if isinstance(names, str) else names
        if wrong := [name for name in names if name not in known]:
            raise ModelError(f"There is no prior of {wrong[0]!r}. {suggest(wrong[0], known)}")
        found = [known[name] for name in names]
    if not found:
        raise ModelError("sensitivity() needs a prior to vary. Name an unknown in priors=.")
    return found


@np.errstate(all="ignore")
def _sensitivities(draws: np.ndarray, log_densities: np.ndarray) -> np.ndarray:
    """The cumulative Jensen-Shannon distance per doubling of each power, and the mean's shift.

    With the distribution function F moving at the rate D, the squared distance is
    ∫ D² / (4 F log 2) / (2 ∫ F). The larger of those for F and 1 - F counts.
    """
    count, order = draws.shape[1], draws.argsort(axis=1)
    gaps = np.diff(np.take_along_axis(draws, order, axis=1), axis=1)
    cdf = np.arange(1, count) / count
    rates = gaps * (log_densities[:, order].cumsum(-1)[..., :-1] / count) ** 2
    squares = np.maximum(*(rates @ (1 / x) / (gaps @ x) for x in (cdf, 1 - cdf)))
    shift = (draws - draws.mean(1, keepdims=True)) @ log_densities[0] / count / draws.std(1)
    found = np.vstack([np.sqrt(squares * math.log(2) / 8), shift * math.log(2)])
    return np.where(gaps.any(1), np.nan_to_num(found), 0.0)
