"""The likelihood of an outcome of categories, ordered or not."""

from itertools import pairwise

import numpy as np

from posteriori.distributions import Distribution, OrderedLogistic
from posteriori.distributions.regression.ordinal import OrderedCloglog, OrderedProbit
from posteriori.formula.outcomes.parts import Likelihood, OutcomeParts
from posteriori.formula.outcomes.ratings import Rated
from posteriori.formula.outcomes.reading import are_numbers
from posteriori.formula.outcomes.residuals import latent_residuals
from posteriori.formula.outcomes.stated import LOCATION
from posteriori.formula.terms.predictor import ordinal_predictor
from posteriori.graph import as_node
from posteriori.graph.labels import with_labels
from posteriori.graph.special import softmax
from posteriori.model import Labels

_ORDERED: dict[str, type[Distribution]] = {
    "logit": OrderedLogistic,
    "probit": OrderedProbit,
    "cloglog": OrderedCloglog,
}


def of_ordered(parts: OutcomeParts) -> Likelihood:
    """The values are positions, or the categories themselves if those are numbers."""
    levels, places = list(parts.outcome.levels), parts.outcome.values
    between = np.array([f"{low}|{high}" for low, high in pairwise(levels)], object)
    context = parts.context(parts.response(), parts.scale.scale)
    eta, cutpoints = ordinal_predictor(parts.sides[LOCATION], Labels("cutpoints", between), context)
    eta = eta + latent_residuals(parts)
    distribution = _with_probabilities(parts, _ORDERED[parts.family.link](eta, cutpoints))
    if not are_numbers(levels) or levels == list(range(len(levels))):
        return Likelihood(distribution, places)
    ratings = tuple(level for level in levels if not isinstance(level, str))
    return Likelihood(Rated(distribution, ratings), np.array(ratings, float)[places.astype(int)])


def of_classes(parts: OutcomeParts) -> Likelihood:
    """The values have a column per class, so that a prediction's mean is the probabilities."""
    levels, places = parts.outcome.levels, parts.outcome.values
    parts.rows.require_room(len(levels), parts.outcome.name)
    log_odds = [np.zeros(parts.rows.count), *map(parts.location, levels[1:])]
    distribution = _with_probabilities(parts, parts.family.make(softmax(np.stack(log_odds, -1))))
    return Likelihood(distribution, np.eye(len(levels))[places.astype(int)])


def _with_probabilities(parts: OutcomeParts, distribution: Distribution) -> Distribution:
    if parts.predicting:
        axes = [None, Labels(parts.outcome.name, np.array(parts.outcome.levels, object))]
        name = f"{parts.response().prefix}probabilities"
        parts.priors.builder.record(name, with_labels(as_node(distribution.p), axes))
    return distribution
