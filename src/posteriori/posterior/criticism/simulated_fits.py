"""Simulation-based calibration: a true value drawn from the prior ranks uniformly among the draws.

Talts, Betancourt, Simpson, Vehtari and Gelman (2018), arXiv:1804.06788. The log likelihood is
ranked too, since a method that ignores the data passes otherwise (Modrák et al., 2023).
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from posteriori.data import Table
from posteriori.distributions.correlated.gaps import with_gaps_of
from posteriori.errors import ModelError
from posteriori.graph import evaluate_draws
from posteriori.inference.cluster import columns_read, each_result
from posteriori.inference.pipeline import solve
from posteriori.inference.settings import Settings, as_seed
from posteriori.inference.solution import Draws, by_symbol
from posteriori.model import Model, Recipe
from posteriori.model.coordinates import add_up
from posteriori.model.names import scalar_names
from posteriori.posterior.criticism.ancestral import prior_draws
from posteriori.posterior.criticism.findings import Findings, require_count
from posteriori.posterior.criticism.outcomes import is_seen_in_part, uses_other_outcomes
from posteriori.posterior.criticism.pointwise import count_of, thinned
from posteriori.posterior.prediction.targets import simulate
from posteriori.progress import progress_bar
from posteriori.reductions.reduction import Values

if TYPE_CHECKING:
    from distributed import Client

# Draws are thinned to this many, so that they are nearly independent.
_RANKED_DRAWS = 100
# Elements of each array that are ranked
_RANKED_ELEMENTS = 10
# With fewer simulations the test of uniformity has no power.
_FEWEST_SIMULATIONS = 20
# The chance that a right method is flagged, over all quantities together
_FALSE_ALARMS = 0.01
# The share of failed fits beyond which the others are a biased sample
_MOST_FAILED = 0.1
# What a large positive, or negative, Legendre component of the ranks says of the posteriors.
_PATTERNS = [("too low", "too high"), ("too narrow", "too wide")] + [("misshapen",) * 2] * 2


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Findings):
    """`ranks` has a row per fit and a column per quantity, scaled to be uniform on 0 to 1.

    `methods` counts the fits by the method that ran.
    """

    ranks: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    methods: dict[str, int] = field(default_factory=dict)


def calibrate(
    recipe: Recipe, table: Table, settings: Settings, simulations: int, client: Client | None = None
) -> Calibration:
    """Fit data simulated from the prior, and test the ranks of the truths for uniformity."""
    require_count("simulations", simulations, _FEWEST_SIMULATIONS)
    progress, settings = settings.progress, replace(settings, progress=False)
    rng = settings.generator("predict")
    stated = recipe.build(table)
    truths = prior_draws(stated, simulations, rng, "sbc()")
    _require_plain_outcomes(stated, table)
    ranks, failures, methods = [], [], Counter[str]()
    job = partial(_simulated_fit, stated, settings)
    if client is not None:  # a worker builds the model again, since graphs do not travel
        job = partial(_rebuilt_fit, recipe, columns_read(stated, table), settings)
    numbered_truths = (
        (
            simulation,
            {
                unknown.name: truths[unknown.symbol][simulation : simulation + 1]
                for unknown in stated.unknowns
            },
        )
        for simulation in range(simulations)
    )
    with progress_bar("Calibrating", progress) as report:
        for done, found in enumerate(each_result(job, numbered_truths, client), 1):
            if isinstance(found, str):
                failures.append(found)
            else:
                method, fit_ranks = found
                methods[method] += 1
                ranks.append(fit_ranks)
            report(done / simulations)
    if len(ranks) < _FEWEST_SIMULATIONS / 2:
        raise ModelError(
            f"{len(failures)} of the {simulations} simulated data sets could not be fitted, as "
            f"when priors allow absurd data. The first said: {failures[0]}"
        )
    return _judged(stated, np.array(ranks), failures, dict(methods))


def _simulated_fit(
    stated: Model, settings: Settings, simulation: tuple[int, Draws]
) -> tuple[str, np.ndarray] | str:
    """The method and the ranks of one simulation, or why it could not be fitted."""
    number, true_values = simulation
    rng, truth = settings.generator("predict", number), by_symbol(stated, true_values)
    try:
        simulated = _with_simulated_data(stated, truth, rng)
        solution = solve(simulated, replace(settings, seed=as_seed(rng)))
    except ValueError as error:  # extreme draws of a wide prior can overflow
        return str(error)
    # An automatic fit would have raised; a named method returns whatever it found.
    if solution.problems and settings.method == "auto":
        return str(solution.problems[0])
    fitted = thinned(by_symbol(simulated, solution.draws()), _RANKED_DRAWS)
    ranks = _ranks(simulated, truth, fitted, rng)
    if solution.copies > 1:  # the draws keep to one order of the components, and the truth to none
        ranks[:-1] = np.nan
    return solution.method, ranks


def _rebuilt_fit(
    recipe: Recipe, table: Table, settings: Settings, simulation: tuple[int, Draws]
) -> tuple[str, np.ndarray] | str:
    return _simulated_fit(recipe.build(table), settings, simulation)


def _require_plain_outcomes(model: Model, table: Table) -> None:
    for observation in model.observations:
        if observation.weights is not None or is_seen_in_part(observation):
            raise ModelError(
                f"sbc() cannot simulate the weights or the censoring of {observation.name!r}, "
                "which the model does not describe. Calibrate the model without them."
            )
    if uses_other_outcomes(model, table):
        raise ModelError(
            "sbc() simulates all rows at once, but an observed column also serves as a predictor, "
            "as a lag does. Give the lag as a column of its own."
        )


def _with_simulated_data(model: Model, truth: Values, rng: np.random.Generator) -> Model:
    simulated = [
        replace(x, values=with_gaps_of(x.values, simulate(x, truth, 1, rng))[0, ...])
        for x in model.observations
    ]
    for observation in simulated:
        observation.distribution.check_values(observation.name, observation.values)
    return replace(model, observations=tuple(simulated))


def _elements(size: int) -> np.ndarray:
    return np.unique(np.linspace(0, size - 1, _RANKED_ELEMENTS, dtype=int))


def _ranks(model: Model, truth: Values, draws: Values, rng: np.random.Generator) -> np.ndarray:
    """The share of the draws below the truth, spread at random over its ties."""
    count = count_of(draws)
    both = {symbol: np.concatenate([truth[symbol], draws[symbol]]) for symbol in truth}
    likelihood = add_up([observation.log_likelihood() for observation in model.observations])
    found = evaluate_draws([*model.recorded.values(), likelihood], both)
    table = np.hstack([x.reshape(count + 1, -1)[:, _elements(x[0].size)] for x in found])
    below, tied = np.sum(table < table[0], axis=0), np.sum(table == table[0], axis=0)
    return (below + tied * rng.random(len(below))) / (count + 1)


def _judged(
    model: Model, ranks: np.ndarray, failures: list[str], methods: dict[str, int]
) -> Calibration:
    """Neyman's smooth test: four Legendre components of uniform ranks are standard normal."""
    names = []
    for name, node in model.recorded.items():
        every = scalar_names(name, node.shape, node.labels)
        names += [every[k] for k in _elements(node.size)]
    names.append("log likelihood")
    if unordered := np.isnan(ranks).any():
        names, ranks = names[-1:], ranks[:, -1:]
    polynomials = np.polynomial.legendre.legvander(2 * ranks - 1, 4)[..., 1:]
    components = polynomials.sum(0) * np.sqrt(np.array([3, 5, 7, 9]) / len(ranks))
    half = np.sum(components**2, axis=1) / 2
    p_values = np.exp(-half) * (1 + half)  # the tail of χ² with 4 degrees of freedom
    problems = []
    for k in np.argsort(p_values)[: np.sum(p_values < _FALSE_ALARMS / len(names))]:
        largest = np.abs(components[k]).argmax()
        pattern = _PATTERNS[largest][int(components[k, largest] < 0)]
        problems.append(
            f"The posteriors of {names[k]!r} are {pattern} (p = {p_values[k]:.1g}). Leave method= "
            "out, or check any distribution of your own."
        )
    notes = [] if problems else ["No sign of a wrong posterior; more simulations see finer errors."]
    if unordered:
        notes.append(
            "Only the log likelihood was ranked, since the components of the mixture can trade "
            "places. Put them in order with po.Ordered to rank the unknowns too."
        )
    if failures:
        total = len(ranks) + len(failures)
        text = f"{len(failures)} of {total} fits failed and were left out; the first: {failures[0]}"
        (problems if len(failures) > _MOST_FAILED * total else notes).append(text)
    columns = {
        "mean_rank": ranks.mean(0),
        "in_50": np.mean(np.abs(ranks - 0.5) < 0.25, axis=0),
        "in_90": np.mean(np.abs(ranks - 0.5) < 0.45, axis=0),
        "p_value": p_values,
    }
    title = f"Simulation-based calibration of {len(ranks)} fits ({', '.join(methods)})"
    return Calibration(title, "quantity", names, columns, problems, notes, ranks, methods)
