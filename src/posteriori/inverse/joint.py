"""Problems that need a general sampler, stated as a model for `fit`.

Columns of A that look alike give x a long thin posterior, which the usual log transform would bend.
So x is a straight function of the coordinates except near a bound, and a pilot fit with A fixed
whitens them. The pilot affects the speed only.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from posteriori.distributions import Flat, Normal
from posteriori.errors import UnreliableError
from posteriori.graph import Operand
from posteriori.graph.special import softplus
from posteriori.inference.settings import Settings
from posteriori.inverse.priors import SumToOne
from posteriori.inverse.problem import Problem, Scale
from posteriori.inverse.reconstruction import Found
from posteriori.posterior.fitting import fit

# Shares are amounts over their total, whose log has this sd and no other meaning.
_TOTAL_SD = 0.02
_MOST_WHITENED = 100  # unknowns in a problem; more are only scaled


def by_joint_model(
    problem: Problem, settings: Settings, simpler: Callable[[Problem, Settings], Found]
) -> Found:
    """All problems in one model, since they share what is unknown about A.

    `simpler` solves the problem with A known and even shares.
    """
    prior, centre = problem.prior, problem.prior.centre(problem.size)
    pilot = _pilot(problem, settings, simpler)
    if isinstance(prior, SumToOne):
        pilot = pilot * settings.generator("search").lognormal(0, _TOTAL_SD, (*pilot.shape[:2], 1))
    width = pilot.std(0)
    pilot = pilot / width
    if prior.nonnegative:
        pilot = pilot + np.log(-np.expm1(-np.maximum(pilot, 1e-8)))  # undoes softplus
    origin = pilot.mean(0)
    spread = np.moveaxis(pilot - origin, 0, 1)

    def model(m: Any) -> None:
        for name, scale in problem.learned.items():
            setattr(m, name, scale.prior())
        m.x_whitened = Flat().per(origin.size)
        z = m.x_whitened.reshape(origin.shape)
        if problem.size <= _MOST_WHITENED:
            frame = np.linalg.cholesky(spread.mT @ spread / len(pilot) + 1e-9 * np.eye(z.shape[1]))
            z = np.sum(frame * z[:, None, :], axis=2)
        x = origin + z
        if prior.nonnegative:
            m.factor(-softplus(-x))  # the Jacobian
            x = softplus(x)
        x = width * x
        if isinstance(prior, SumToOne):
            total = np.sum(x, axis=1)
            x = x / total[:, None]
            m.factor((prior.concentrations(problem.size) - 1) * np.log(x))
            m.factor(Normal(0, _TOTAL_SD).log_density(np.log(total)) - problem.size * np.log(total))
        else:
            squares = np.sum(((x - centre) @ problem.root.toarray().T) ** 2, axis=1)
            rank = problem.size - problem.flat_count
            m.factor(_normal_terms(squares, rank, m.prior_sd if problem.sd.spread else None))
        m.x, A = x, problem.matrix
        if problem.A_sd is not None:
            uncertain = problem.A_sd > 0
            m.A_error = Normal(0, 1).per(int(uncertain.sum()))
            position = np.maximum(np.cumsum(uncertain) - 1, 0)
            m.A = A = A + problem.A_sd * m.A_error[position].reshape(A.shape)
        y = problem.y + problem.matrix @ centre
        squares = np.sum((problem.weights * (y - x @ A.T)) ** 2, axis=1)
        noise = m.noise_sd if problem.noise.spread else None
        m.factor(_normal_terms(squares, problem.measured, noise))

    options = ("seed", "chains", "draws", "threads", "progress")
    try:
        post = fit(model, **{name: getattr(settings, name) for name in options})
    except UnreliableError as error:
        post = error.posterior
    return Found(post.method, lambda name: post[name].draws, post.solution.steps, post.problems)


def _pilot(
    problem: Problem, settings: Settings, simpler: Callable[[Problem, Settings], Found]
) -> np.ndarray:
    """Draws of x shaped (draw, problem, element), with the errors of A counted as noise."""
    settings = replace(settings, chains=2, draws=500, progress=False)
    if isinstance(problem.prior, SumToOne):
        problem = replace(problem, prior=SumToOne(1.0))
    found = simpler(problem, settings)
    if problem.A_sd is not None:
        noise = np.median(found.draws("noise_sd"), (0, 1))[:, None] if problem.noise.spread else 1
        added = np.mean(found.draws("x") ** 2, axis=(0, 1)) @ problem.A_sd.T**2
        weights = problem.weights / np.sqrt(noise**2 + added * problem.weights**2)
        known = Scale(np.zeros(problem.count), 0.0)
        found = simpler(replace(problem, weights=weights, noise=known), settings)
    return found.draws("x").reshape(-1, problem.count, problem.size)


def _normal_terms(squares: Operand, count: int | np.ndarray, sd: Operand | None) -> Operand:
    """The log density of `count` normal values from their sum of squares; None is an sd of 1."""
    return -squares / 2 if sd is None else -squares / (2 * sd**2) - count * np.log(sd)
